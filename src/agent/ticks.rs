//! Follows LoopX's scheduler between wakes, and bears with LoopX's passing errors.

use super::driver::{Break, Driver};
use super::loopx::probe_words;
use super::pacing::{MAX_FAILURES, backoff};
use super::scheduler::{Move, Scheduler};
use crate::error::Error;
use crate::record::{Cause, End, WaitReason};

#[derive(Default)]
pub struct Ticks {
    scheduler: Scheduler,
    errors: u32,
}

impl Ticks {
    /// Returns when LoopX wants a wake. Its stop ends the phase.
    pub async fn until_wake(&mut self, driver: &Driver<'_>) -> Result<(), Break> {
        loop {
            let packet = driver.shell.ask_loopx(Vec::new(), &probe_words(), &[], driver.clock.left()).await;
            match packet.and_then(|packet| self.scheduler.decide(&packet)) {
                Ok(Move::Wake) => return Ok(()),
                Ok(Move::Stop(end)) => return Err(Break::End(end)),
                Ok(Move::Sleep(length)) => {
                    self.succeeded();
                    driver.wait(length, WaitReason::Scheduler).await?;
                    driver.require_time(None)?;
                }
                Err(error) => self.failed(driver, error).await?,
            }
        }
    }

    pub fn succeeded(&mut self) {
        self.errors = 0;
    }

    /// Backs off, or ends the phase when the error has lasted.
    pub async fn failed(&mut self, driver: &Driver<'_>, error: Error) -> Result<(), Break> {
        let error = driver.sift(error)?;
        self.errors += 1;
        if self.errors >= MAX_FAILURES {
            return Err(Break::End(End::new(Cause::SchedulerError, error.to_string())));
        }
        driver.wait(backoff(self.errors), WaitReason::Error).await
    }
}
