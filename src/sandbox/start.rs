//! Starting a sandbox within the task's limit, on an engine that may have no subnet to give.

use std::sync::Arc;
use std::time::Duration;

use super::{Halt, Role, Sandbox, SandboxSpec, Sandboxes};
use crate::error::{Context, Error, Kind};
use crate::record::ExceptionType;

const NETWORK_PAUSE: Duration = Duration::from_secs(2);
/// How runc, crun and the engine say that an image lacks its own program or user.
const OF_THE_IMAGE: [&str; 3] = ["exec: \"", "executable file", "unable to find user"];
/// What a sandbox says of a service that did not come up.
const OF_A_SERVICE: [(&str, ExceptionType); 3] = [
    ("exited with status", ExceptionType::ContainerDied),
    ("is unhealthy", ExceptionType::Healthcheck),
    ("has no healthcheck", ExceptionType::Healthcheck),
];

/// A name that no earlier start has used: a dead runner's last request may still be creating a container.
pub fn unique_name(trial: &str, role: Role) -> String {
    let plain = trial.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("lhtb-{plain}-{}-{:06x}", role.name(), fastrand::u32(..1 << 24))
}

/// Calls `on_wait` each time that it has to wait for a subnet. A failure leaves its containers to the caller.
pub async fn start_in_time(
    sandboxes: &dyn Sandboxes,
    spec: &SandboxSpec<'_>,
    limit: Duration,
    on_wait: &(dyn Fn() + Sync),
) -> Result<Arc<dyn Sandbox>, Halt> {
    loop {
        let Ok(started) = tokio::time::timeout(limit, sandboxes.start(spec)).await else {
            let error = Error::failed(format!("the containers were not up within {} s", limit.as_secs_f64()));
            return Err(Halt::Verdict(ExceptionType::EnvironmentStartTimeout, error));
        };
        if !started.as_ref().is_err_and(|error| error.kind == Kind::PoolsExhausted) {
            return started.context(|| "cannot start the task's containers").map_err(blame);
        }
        on_wait();
        // Holding on to one network while waiting for a second could deadlock the trials.
        sandboxes.remove(spec.trial, Some(spec.purpose.role())).await?;
        tokio::time::sleep(NETWORK_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
    }
}

/// Newer engines answer with status 500 when the image is at fault, so only the words tell.
fn blame(error: Error) -> Halt {
    let message = error.to_string();
    if OF_THE_IMAGE.iter().any(|words| message.contains(words)) {
        return Halt::Verdict(ExceptionType::ContainerDied, error);
    }
    let mut of_service =
        error.causes.iter().filter_map(|cause| Some(cause.strip_prefix("the service ")?.split_once(' ')?.1));
    let class = |fault: &str| OF_A_SERVICE.into_iter().find(|(start, _)| fault.starts_with(start));
    let kind = of_service.find_map(class).map_or(ExceptionType::Infrastructure, |(_, kind)| kind);
    Halt::blame(kind, error)
}
