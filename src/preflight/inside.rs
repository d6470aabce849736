//! What only a container can tell: whether limits hold, how full the engine's disk is, and which files it sees.

use super::{Finding, Preflight, Status};
use crate::engine::{Engine, Limits, ToolContainer};
use crate::error::{Error, Result};
use crate::record::{check_disk, require_room};
use crate::runtime::Warden;
use crate::sandbox::docker::conditions::unenforced;
use crate::warden::Measures;

const TRIED: Limits = Limits { nano_cpus: 500_000_000, memory_bytes: 64 << 20, pids: 0 };
const MEND_ROOTLESS: &str = "a rootless engine needs cgroup v2 and systemd, with `Delegate=cpu cpuset io memory pids` in \
                             /etc/systemd/system/user@.service.d/delegate.conf; or pass --cpus ignore --memory ignore";
const MEND: &str =
    "turn on the kernel's cpu and memory cgroups, which `docker info` warns of; or pass --cpus ignore --memory ignore";

impl Preflight {
    /// `warden` is `None` before anything has been prepared.
    pub(super) async fn look_inside(&self, engine: &Engine, warden: Option<&Warden>) -> Vec<Finding> {
        let Some(warden) = warden else {
            let reason = "they are checked from inside a container, once `lhtb-docker prepare` has run";
            return vec![Finding::new("limits", Status::Skipped, reason), self.disk(None)];
        };
        let limits = self.limits_in_use();
        let (measures, binds) = tokio::join!(
            warden.measure(engine, ToolContainer { limits, ..ToolContainer::default() }),
            self.request.check_binds(engine, warden),
        );
        let verdict = measures.clone().and_then(|found| judge(&limits, &found, engine.info.is_rootless));
        let mut findings =
            vec![Finding::of("limits", verdict), self.disk(measures.ok().and_then(|it| it.free_disk_bytes))];
        findings.extend(binds.err().map(|error| Finding::failed("mounts", error)));
        findings
    }

    /// One of each kind that a task of the job has.
    fn limits_in_use(&self) -> Limits {
        let services =
            self.projects.iter().flatten().flatten().flat_map(|project| project.definition().services.values());
        let all = Vec::from_iter(services.map(Limits::of));
        let if_used = |limit: fn(&Limits) -> i64| if all.iter().any(|it| limit(it) > 0) { limit(&TRIED) } else { 0 };
        Limits { nano_cpus: if_used(|it| it.nano_cpus), memory_bytes: if_used(|it| it.memory_bytes), pids: 0 }
    }

    fn disk(&self, free_in_engine: Option<u64>) -> Finding {
        let least = self.request.schedule.min_free_disk_mb;
        let in_engine = require_room("Docker's containers and volumes", free_in_engine.map(|bytes| bytes >> 20), least);
        let places = if free_in_engine.is_some() { "the job and for Docker" } else { "the job" };
        let enough = check_disk(&[&self.request.dir.0], least).and(in_engine);
        Finding::of("disk", enough.map(|()| format!("at least {least} MiB free for {places}")))
    }
}

fn judge(promised: &Limits, found: &Measures, is_rootless: bool) -> Result<String> {
    let broken = unenforced(promised, found);
    if !broken.is_empty() {
        let message = format!("the engine accepts a limit on {} and does not enforce it", broken.join(" or "));
        return Err(Error::failed(message).hint(if is_rootless { MEND_ROOTLESS } else { MEND }));
    }
    let files = found.open_files.map(|(soft, _)| format!("; a process may open {soft} files")).unwrap_or_default();
    Ok(format!("those of the tasks hold inside a container{files}"))
}
