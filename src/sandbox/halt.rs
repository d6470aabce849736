//! Why a trial cannot go on, and finding out from the engine what an error really was.

use std::time::Duration;

use super::Sandbox;
use crate::error::{Error, Kind};
use crate::record::{Exception, Fault};

#[derive(Debug)]
pub enum Halt {
    /// Every trial would meet this, and it is no result: the job waits for a `resume`.
    Park(Error),
    Fault(Fault, Error),
}

impl Halt {
    /// A lost engine and a full disk park the job. Any other error is `fault`.
    pub fn blame(fault: Fault, error: Error) -> Self {
        match error.kind {
            Kind::EngineLost | Kind::DiskFull => Self::Park(error),
            _ => Self::Fault(fault, error),
        }
    }

    pub fn into_error(self) -> Error {
        let (Self::Park(error) | Self::Fault(_, error)) = self;
        error
    }

    /// The fault as a record, or else the parking, which is passed on.
    pub fn into_exception(self) -> Result<Exception, Self> {
        let Self::Fault(fault, error) = self else { return Err(self) };
        let hint = error.hint.as_ref().map(|hint| format!(" (hint: {hint})")).unwrap_or_default();
        Ok(Exception::new(fault, format!("{error}{hint}")))
    }
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::blame(Fault::Infrastructure, error.into())
    }
}

impl Sandbox {
    /// Whether the main container still runs commands. If it does not, the error says what became of it.
    pub async fn check_alive(&self) -> Result<(), Halt> {
        let Err(error) = self.housekeep(Vec::new()).await else { return Ok(()) };
        let (engine, id) = (&self.site.engine, self.project.main());
        // The engine takes a moment to notice a death, and `docker rm -f` kills before it removes.
        for patience in (0..10).rev() {
            let state = match engine.container_state(id).await? {
                Some(state) if !state.being_removed => state,
                _ => return Err(Halt::Fault(Fault::ContainerRemoved, Error::failed("the container was removed"))),
            };
            if !state.running && patience < 7 {
                let memory = if state.oom_killed { ", out of memory" } else { "" };
                let mut death = Error::failed(format!("the container stopped with status {}{memory}", state.exit_code));
                let log = engine.log_tail(id, 10).await.unwrap_or_default();
                death.causes.extend((!log.trim().is_empty()).then(|| format!("its last output: {:.2000}", log.trim())));
                return Err(Halt::Fault(Fault::ContainerDied, death));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        // A live container whose agent kills every warden is for the check before grading to find.
        if error.kind == Kind::EngineLost { Err(Halt::Park(error)) } else { Ok(()) }
    }
}
