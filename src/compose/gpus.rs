//! Gives `main` the GPUs of its task, and under Slurm only those of its allocation.

use super::{Device, DeviceRequest, Service, cdi};

/// The runtime that gives out the GPUs which `VISIBLE_DEVICES` names.
pub const NVIDIA_RUNTIME: &str = "nvidia";
const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// Asks for `count` GPUs, unless the Compose file has its own request.
pub fn request(main: &mut Service, count: u32) {
    let has_own = main.device_requests().next().is_some() || main.cdi_devices().any(|(_, name)| cdi::is_gpu(name));
    if count > 0 && !has_own {
        main.gpus.push(DeviceRequest {
            driver: Some("nvidia".to_owned()),
            count: Some(count.into()),
            capabilities: vec!["gpu".to_owned()],
            ..DeviceRequest::default()
        });
    }
}

/// Docker runs outside Slurm's control groups, and would give out the node's first GPUs.
pub fn confine(main: &mut Service, allocated: &[String]) {
    if allocated.is_empty() {
        return;
    }
    for request in main.gpus.iter_mut().chain(&mut main.deploy.resources.reservations.devices) {
        if request.is_cdi() {
            request.device_ids = with_allocated_gpus(&request.device_ids, allocated);
        } else {
            let wanted = request.count.take().and_then(|count| usize::try_from(count).ok()).unwrap_or(usize::MAX);
            request.device_ids = allocated.iter().take(wanted).cloned().collect();
        }
    }
    let listed = main.devices.extract_if(.., |device| cdi::is_gpu(&device.source));
    let names = Vec::from_iter(listed.map(|device| device.source));
    for source in with_allocated_gpus(&names, allocated) {
        main.devices.push(Device { source, ..Device::default() });
    }
    if main.runtime.as_deref() == Some(NVIDIA_RUNTIME) {
        main.environment.insert(VISIBLE_DEVICES.to_owned(), allocated.join(","));
    }
}

/// Replaces the GPUs among these CDI names by as many of the allocated ones.
fn with_allocated_gpus(names: &[String], allocated: &[String]) -> Vec<String> {
    let (gpus, mut confined): (Vec<_>, Vec<_>) = names.iter().cloned().partition(|name| cdi::is_gpu(name));
    if let Some((vendor, class, _)) = gpus.first().and_then(|name| cdi::parts(name)) {
        let wanted = if gpus.iter().any(|name| name.ends_with("=all")) { usize::MAX } else { gpus.len() };
        confined.extend(allocated.iter().take(wanted).map(|id| format!("{vendor}/{class}={id}")));
    }
    confined
}
