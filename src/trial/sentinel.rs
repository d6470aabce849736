//! While the runner is suspended, as by Ctrl-Z, no request is answered. So the agent is frozen, and its clock stands.

use std::time::Duration;

use tokio::time::MissedTickBehavior;

use crate::agent::Workplace;
use crate::error::{Error, Kind, Result};
use crate::record::Stopwatch;
use crate::sandbox::{Halt, Process};
use crate::task::MAIN_SERVICE;
use crate::warden::{Control, Op, Reply};

const PULSE: Duration = Duration::from_secs(1);

pub struct Sentinel<'a> {
    work: Workplace<'a>,
    /// Absent if the agent calls no model, and so can work without a runner, or has killed it.
    warden: Option<Box<dyn Process>>,
}

impl<'a> Sentinel<'a> {
    pub async fn post(work: Workplace<'a>) -> Result<Self> {
        let warden = match work.model {
            Some(_) => work.sandbox.attend(MAIN_SERVICE, Op::Sentinel { spare: work.spare.clone() }).await?,
            None => None,
        };
        Ok(Self { work, warden })
    }

    /// `phase` does not go on during a thaw, so that none of its own freezes can cross one.
    pub async fn watch<T>(
        &mut self,
        stopwatch: &Stopwatch,
        phase: impl Future<Output = Result<T, Halt>>,
    ) -> Result<T, Halt> {
        let mut phase = std::pin::pin!(phase);
        let mut pulse = tokio::time::interval(PULSE);
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_frozen = false;
        while let Some(warden) = &mut self.warden {
            tokio::select! {
                biased;
                _ = pulse.tick() => warden.send(Control::Pulse).await,
                reply = warden.next() => is_frozen |= self.hear(reply)?,
                outcome = &mut phase => return outcome,
            }
            if is_frozen && !stopwatch.is_paused() {
                let _pause = self.work.journal.pause_clock();
                self.work.sandbox.thaw().await?;
                is_frozen = false;
            }
        }
        phase.await
    }

    /// Returns once it can freeze no more, which would end the tests.
    pub async fn dismiss(mut self) {
        let Some(warden) = &mut self.warden else { return };
        warden.send(Control::Stop).await;
        while let Some(warden) = &mut self.warden {
            let reply = warden.next().await;
            // One whose stream is lost ends by itself.
            if self.hear(reply).is_err() {
                return;
            }
        }
    }

    /// Returns whether it has frozen the agent.
    fn hear(&mut self, reply: Result<Reply>) -> Result<bool, Error> {
        let journal = self.work.journal;
        match reply {
            Ok(Reply::Stood { ms }) => {
                journal.observe_suspension(Duration::from_millis(ms));
                return Ok(true);
            }
            Ok(Reply::Pressure { stalled_us, measured_us }) => journal.observe_cpu_pressure(stalled_us, measured_us),
            Err(error) if error.kind != Kind::Rejected => return Err(error),
            _ => self.warden = None,
        }
        Ok(false)
    }
}
