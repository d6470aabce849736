//! A checkpoint in the middle of one of the agent's commands. The command's deadline waits with the agent's clock.

use std::time::Duration;

use tokio::time::Instant;

use super::{Clock, Workplace};
use crate::checkpoint::{PAUSE_LIMIT, Point, due_by_time};
use crate::error::Result;
use crate::gateway::Lease;
use crate::sandbox::Process;
use crate::warden::Control;

/// For freezing and thawing, which a capture's limit leaves out.
const MARGIN: Duration = Duration::from_secs(300);
/// With less time left, the command may end before its deadline has been moved. Its end has a checkpoint too.
const LEAST_TIME_LEFT: Duration = Duration::from_secs(1);

pub fn point_by_time(work: Workplace, clock: &Clock) -> Option<Point> {
    let name = work.journal.read(|record| due_by_time(record, &work.checkpoints.policy.times))?;
    (clock.left() > LEAST_TIME_LEFT).then(|| Point { limit: PAUSE_LIMIT, ..Point::named(name) })
}

/// `clock` is the command's own.
pub async fn checkpoint_within(
    work: Workplace<'_>,
    clock: &Clock,
    process: &mut dyn Process,
    lease: Option<&Lease>,
    point: Point,
) -> Result<()> {
    set_deadline(process, lease, clock.left() + point.limit + MARGIN).await;
    work.checkpoints.take_in_a_pause(point).await?;
    set_deadline(process, lease, clock.left()).await;
    Ok(())
}

pub async fn set_deadline(process: &mut dyn Process, lease: Option<&Lease>, left: Duration) {
    if let Some(lease) = lease {
        lease.set_deadline(Instant::now() + left);
    }
    process.send(Control::SetLimit { ms: left.as_micros().div_ceil(1000) as u64 }).await;
}
