//! Why a trial cannot go on: whose fault it is, and how far that reaches. Every failure is sorted here.

use crate::error::{Error, Kind};
use crate::record::{Exception, ExceptionType};

#[derive(Clone, Debug)]
pub enum Halt {
    /// The user asked the runner to stop.
    Interrupted,
    /// The machine's fault, or nobody knows whose. It may pass, so the trial is taken up again.
    Machine(Error),
    /// It will not pass by itself, and is no verdict. This trial waits for a `resume`.
    ParkTrial(Error),
    /// Every trial of these arms would meet it. They wait for a `resume`, and the other arms go on.
    ParkArms(Vec<String>, Error),
    /// Every trial would meet it. The job waits for a `resume`.
    ParkJob(Error),
    /// The end of an attempt. It takes evidence, so no conversion leads here.
    Verdict(ExceptionType, Error),
}

impl Halt {
    /// A verdict of `kind`, if the error shows that the task or the agent is at fault.
    pub fn blame(kind: ExceptionType, error: Error) -> Self {
        if error.kind == Kind::Rejected { Self::Verdict(kind, error) } else { error.into() }
    }

    pub fn map_error(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Verdict(kind, error) => Self::Verdict(kind, change(error)),
            Self::Machine(error) => Self::Machine(change(error)),
            Self::ParkTrial(error) => Self::ParkTrial(change(error)),
            Self::ParkArms(arms, error) => Self::ParkArms(arms, change(error)),
            Self::ParkJob(error) => Self::ParkJob(change(error)),
            Self::Interrupted => Self::Interrupted,
        }
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Interrupted => Error::failed("interrupted"),
            Self::Machine(error) | Self::ParkTrial(error) | Self::ParkJob(error) => error,
            Self::ParkArms(_, error) | Self::Verdict(_, error) => error,
        }
    }

    /// A verdict as a record. Anything else is passed on.
    pub fn into_exception(self) -> Result<Exception, Self> {
        let Self::Verdict(kind, error) = self else { return Err(self) };
        let hint = error.hint.as_ref().map(|hint| format!(" (hint: {hint})")).unwrap_or_default();
        Ok(Exception::new(kind, format!("{error}{hint}")))
    }
}

pub trait Blame<T> {
    /// See [`Halt::blame`].
    fn blame(self, kind: ExceptionType) -> Result<T, Halt>;
}

impl<T> Blame<T> for Result<T, Error> {
    fn blame(self, kind: ExceptionType) -> Result<T, Halt> {
        self.map_err(|error| Halt::blame(kind, error))
    }
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        let error = error.into();
        match error.kind {
            Kind::DiskFull => Self::ParkJob(error),
            Kind::Input | Kind::Rejected => Self::ParkTrial(error),
            Kind::Failed | Kind::EngineLost | Kind::NotFound | Kind::PoolsExhausted => Self::Machine(error),
        }
    }
}
