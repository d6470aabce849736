//! The healthcheck of `task.toml`. Some tasks start their daemon with it, so what it starts lives on, unmarked.

use tokio::time::{Instant, sleep};

use super::{Blame, Halt, Sandbox};
use crate::record::ExceptionType;
use crate::task::Healthcheck;

impl dyn Sandbox {
    /// Awaits each of `checks`. A failure is returned in words: the work is still worth grading.
    pub async fn first_unhealthy(&self, checks: &[&Healthcheck]) -> Result<Option<String>, Halt> {
        for check in checks {
            match self.await_health(check).await {
                Err(Halt::Verdict(_, error)) => return Ok(Some(error.to_string())),
                outcome => outcome?,
            }
        }
        Ok(None)
    }

    /// Returns at the first success. Failures during the start period are free.
    pub async fn await_health(&self, check: &Healthcheck) -> Result<(), Halt> {
        let grace_ends = Instant::now() + check.start_period;
        let mut failures = 0;
        loop {
            let in_grace = Instant::now() < grace_ends;
            let command = self.command(["bash", "-c", &check.command], check.timeout);
            let probe = self.run(None, Vec::new(), command).await.blame(ExceptionType::Healthcheck)?;
            if probe.succeeded() {
                return Ok(());
            }
            failures += u32::from(!in_grace);
            if !in_grace && failures >= check.retries {
                let error = probe.failure().context(format!("the healthcheck `{}` did not pass", check.command));
                return Err(Halt::Verdict(ExceptionType::Healthcheck, error));
            }
            sleep(if in_grace { check.start_interval } else { check.interval }).await;
        }
    }
}
