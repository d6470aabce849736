//! Starting a sandbox within the task's limit, on an engine that may have no subnet to give.

use std::sync::Arc;
use std::time::Duration;

use super::{Blame, Halt, Role, Sandbox, SandboxSpec, Sandboxes};
use crate::error::{Context, Error, Kind};
use crate::record::ExceptionType;

const NETWORK_PAUSE: Duration = Duration::from_secs(2);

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
            return started.context(|| "cannot start the task's containers").blame(ExceptionType::Infrastructure);
        }
        on_wait();
        // Holding on to one network while waiting for a second could deadlock the trials.
        sandboxes.remove(spec.trial, Some(spec.purpose.role())).await?;
        tokio::time::sleep(NETWORK_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
    }
}
