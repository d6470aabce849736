//! The ways out of a phase.

use crate::record::End;
use crate::sandbox::Halt;

/// Leaves a phase through `?`: with its end, or with a reason why the trial cannot go on.
pub enum Stop {
    End(End),
    Halt(Halt),
}

impl<E: Into<Halt>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Halt(error.into())
    }
}

impl Stop {
    pub fn into_end(self) -> Result<End, Halt> {
        match self {
            Self::End(end) => Ok(end),
            Self::Halt(halt) => Err(halt),
        }
    }
}
