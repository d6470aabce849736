//! Why a trial cannot go on: whose fault it is, and how far that reaches. Every failure is sorted here.

use crate::error::{Error, Kind};
use crate::record::{Exception, Fault};

#[derive(Debug)]
pub enum Halt {
    /// The machine's fault, or nobody knows whose. It may pass, so the trial is taken up again.
    Machine(Error),
    /// It will not pass by itself, and is no verdict. This trial waits for a `resume`.
    Hold(Error),
    /// Every trial would meet it. The job waits for a `resume`.
    Park(Error),
    /// The verdict on an attempt. It takes evidence, so no conversion leads here.
    Fault(Fault, Error),
}

impl Halt {
    /// `fault`, if the error shows that the task or the agent is at fault.
    pub fn blame(fault: Fault, error: Error) -> Self {
        if error.kind == Kind::Rejected { Self::Fault(fault, error) } else { error.into() }
    }

    pub fn into_error(self) -> Error {
        let (Self::Machine(error) | Self::Hold(error) | Self::Park(error) | Self::Fault(_, error)) = self;
        error
    }

    /// A verdict as a record. Anything else is passed on.
    pub fn into_exception(self) -> Result<Exception, Self> {
        let Self::Fault(fault, error) = self else { return Err(self) };
        let hint = error.hint.as_ref().map(|hint| format!(" (hint: {hint})")).unwrap_or_default();
        Ok(Exception::new(fault, format!("{error}{hint}")))
    }
}

pub trait Blame<T> {
    /// See [`Halt::blame`].
    fn blame(self, fault: Fault) -> Result<T, Halt>;
}

impl<T> Blame<T> for Result<T, Error> {
    fn blame(self, fault: Fault) -> Result<T, Halt> {
        self.map_err(|error| Halt::blame(fault, error))
    }
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        let error = error.into();
        match error.kind {
            Kind::DiskFull => Self::Park(error),
            Kind::Input | Kind::Rejected => Self::Hold(error),
            Kind::Failed | Kind::EngineLost | Kind::NotFound | Kind::PoolsExhausted => Self::Machine(error),
        }
    }
}
