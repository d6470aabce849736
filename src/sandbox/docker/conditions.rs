//! Sets what a container was promised beside what holds inside it.

use crate::engine::{EngineInfo, Limits};
use crate::record::Conditions;
use crate::warden::Measures;

pub fn of(engine: &EngineInfo, promised: &Limits, found: &Measures) -> Conditions {
    Conditions {
        engine: engine.version.clone(),
        store: engine.store.clone(),
        rootless: engine.is_rootless,
        open_files: found.open_files,
        unenforced_limits: unenforced(promised, found),
    }
}

/// The kernel rounds both limits down.
pub fn unenforced(promised: &Limits, found: &Measures) -> Vec<String> {
    let limits = [("cpus", promised.nano_cpus, found.nano_cpus), ("memory", promised.memory_bytes, found.memory_bytes)];
    let is_broken =
        |promised: i64, found: Option<u64>| promised > 0 && found.is_none_or(|it| it > promised.unsigned_abs());
    limits
        .into_iter()
        .filter(|(_, promised, found)| is_broken(*promised, *found))
        .map(|(name, ..)| name.to_owned())
        .collect()
}
