//! Whether a project's containers are still the ones that were started, and what became of one that is not.

use crate::compose::MAIN;
use crate::engine::{ContainerState, Engine};
use crate::error::Result;
use crate::sandbox::docker::crash::describe_death;
use crate::sandbox::{Loss, LossKind};

/// What the engine reports after SIGKILL, after SIGTERM, and for a container that it lost in its own restart.
const STATUSES_OF_A_STOP: [i64; 3] = [137, 143, 255];

/// A container as it was when its project was ready.
pub(super) struct Started<'a> {
    pub service: &'a str,
    pub id: &'a str,
    pub started_at: &'a str,
    /// It had done its work by then, or the engine restarts it whenever it ends.
    pub may_end: bool,
}

impl Started<'_> {
    /// A sidecar that has ended by itself is no loss: that is part of the task, and is not made good by a new start.
    pub async fn loss(&self, engine: &Engine) -> Result<Option<Loss>> {
        let kind = match engine.container_state(self.id).await? {
            None | Some(ContainerState { being_removed: true, .. }) => LossKind::Removed,
            Some(_) if self.may_end => return Ok(None),
            Some(state) if state.running && state.started_at == self.started_at => return Ok(None),
            Some(state) if state.running || engine.was_signalled(self.id, self.started_at).await? => LossKind::Stopped,
            Some(state) if self.service == MAIN => LossKind::Died(describe_death(engine, self.id, &state).await),
            Some(state) if looks_stopped(state.exit_code) && !state.oom_killed => LossKind::Stopped,
            Some(_) => return Ok(None),
        };
        Ok(Some(Loss { service: self.service.to_owned(), kind }))
    }
}

pub(super) fn looks_stopped(exit_status: i64) -> bool {
    STATUSES_OF_A_STOP.contains(&exit_status)
}
