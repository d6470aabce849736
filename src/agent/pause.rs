//! Pauses in the middle of an agent's work, in which it is frozen and its clock stands.

use std::time::Duration;

use tokio::time::Instant;

use super::boundary::OpenWake;
use super::clock::UNLIMITED;
use super::{Clock, Workplace};
use crate::checkpoint::{PAUSE_LIMIT, Point, due_by_time};
use crate::error::Result;
use crate::record::Stage;
use crate::sandbox::Process;
use crate::warden::Control;

/// With less time left, the command may end before its deadline has been moved. Its end has a checkpoint too.
const LEAST_TIME_LEFT: Duration = Duration::from_secs(1);

pub fn point_by_time(work: Workplace, clock: &Clock) -> Option<Point> {
    let name = work.journal.read(|record| due_by_time(record, &work.checkpoints.policy.times))?;
    (clock.left() > LEAST_TIME_LEFT).then(|| Point { limit: PAUSE_LIMIT, ..Point::named(name) })
}

/// Waits for the provider's return, until `wait` is over.
pub async fn back_off(work: Workplace<'_>, wait: impl Future<Output = ()>) -> Result<()> {
    let journal = work.journal;
    let began = Instant::now();
    let _pause = journal.pause_clock();
    work.sandbox.try_to_freeze(work.spare.clone()).await?;
    journal.enter_stage(Stage::Waiting);
    wait.await;
    journal.enter_stage(Stage::Agent);
    journal.observe_backoff(began.elapsed());
    work.sandbox.thaw().await
}

/// Once it returns, nothing of the process's is half begun, so that a freeze reaches all of it.
pub async fn set_limit(process: &mut dyn Process, left: Duration) {
    process.send(Control::SetLimit { ms: left.as_micros().div_ceil(1000) as u64 }).await;
}

/// For a process whose warden keeps its deadline, which is the end of `clock`.
pub async fn pass_boundary_beside(process: &mut dyn Process, clock: &Clock) {
    process.wait_for_start().await;
    set_limit(process, UNLIMITED).await;
    clock.pass_boundary(OpenWake::default()).await;
    set_limit(process, clock.left()).await;
}
