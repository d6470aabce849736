//! Follows LoopX's scheduler between wakes, and bears with LoopX's passing errors.

use super::command::{LoopxRunner, should_run};
use super::replan;
use super::scheduler::{Move, Scheduler};
use crate::agent::pacing::{MAX_FAILURES, backoff};
use crate::agent::wake::Stop;
use crate::error::Error;
use crate::record::{Cause, End, WaitReason};

#[derive(Default)]
pub struct Polling {
    scheduler: Scheduler,
    errors: u32,
}

impl Polling {
    /// Returns when LoopX wants a wake. Its stop ends the phase.
    pub async fn until_wake(&mut self, loopx: &LoopxRunner<'_>) -> Result<(), Stop> {
        loop {
            let packet = should_run(&loopx.wakes().shell, &loopx.wakes().clock).await;
            match packet.and_then(|packet| Ok((self.scheduler.decide(&packet)?, packet))) {
                Ok((Move::Wake, packet)) => return Ok(replan::before_wake(loopx.wakes(), &packet).await?),
                Ok((Move::Stop(end), _)) => return Err(Stop::End(end)),
                Ok((Move::Sleep(length), _)) => {
                    self.succeeded();
                    loopx.wakes().wait(length, WaitReason::Scheduler).await?;
                    loopx.wakes().require_time(None)?;
                }
                Err(error) => self.failed(loopx, error).await?,
            }
        }
    }

    pub fn succeeded(&mut self) {
        self.errors = 0;
    }

    /// Backs off, or ends the phase when the error has lasted.
    pub async fn failed(&mut self, loopx: &LoopxRunner<'_>, error: Error) -> Result<(), Stop> {
        let error = loopx.own_error(error)?;
        self.errors += 1;
        if self.errors >= MAX_FAILURES {
            return Err(Stop::End(End::new(Cause::AgentFailed, error.to_string()).called("scheduler_error")));
        }
        loopx.wakes().wait(backoff(self.errors), WaitReason::Error).await
    }
}
