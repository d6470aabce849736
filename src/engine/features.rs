//! What a service may ask for that only some engines have.

use std::collections::BTreeSet;

use crate::compose::Service;
use crate::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Features {
    pub runtimes: BTreeSet<String>,
    pub has_cdi: bool,
}

impl Features {
    /// Fails if the service `name` asks for one that is missing.
    pub fn check(&self, name: &str, service: &Service) -> Result<()> {
        if let Some(runtime) = service.runtime.as_ref().filter(|runtime| !self.runtimes.contains(*runtime)) {
            let present = Vec::from_iter(self.runtimes.iter().map(String::as_str)).join(", ");
            return Err(Error::input(format!(
                "`services.{name}.runtime` is {runtime}, and the engine has only {present}"
            ))
            .hint("add it to `runtimes` in Docker's daemon.json, or remove the key"));
        }
        if let Some((key, device)) = service.cdi_devices().next()
            && !self.has_cdi
        {
            return Err(Error::input(format!("`services.{name}.{key}` names {device}, and the engine has no CDI"))
                .hint(
                    "use Docker 25 or later with `features.cdi` on in its daemon.json, or ask for GPUs with `gpus`",
                ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_missing_is_refused() {
        let plain = Features { runtimes: ["runc".to_owned()].into(), has_cdi: false };
        let equipped = Features { runtimes: ["nvidia".to_owned()].into(), has_cdi: true };
        for (service, expected) in [
            ("runtime: nvidia", "`services.db.runtime` is nvidia, and the engine has only runc"),
            ("devices: [{source: a.test/gpu=0}]", "`services.db.devices` names a.test/gpu=0"),
            ("gpus: [{driver: cdi, device_ids: [a.test/gpu=0]}]", "`services.db.gpus` names a.test/gpu=0"),
        ] {
            let service = serde_yaml::from_str(service).unwrap();
            assert!(plain.check("db", &service).unwrap_err().message.starts_with(expected));
            equipped.check("db", &service).unwrap();
        }
        let ordinary = "{runtime: runc, devices: [{source: /dev/fuse}], gpus: [{driver: nvidia}]}";
        plain.check("db", &serde_yaml::from_str(ordinary).unwrap()).unwrap();
    }
}
