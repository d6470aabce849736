//! What became of a container that is no longer as it was started.

use std::fmt;

use crate::error::Error;
use crate::task::MAIN_SERVICE;

#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub service: String,
    pub kind: LossKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LossKind {
    Removed,
    /// Stopped or restarted from outside. Its files are still there.
    Stopped,
    /// The main container ended with no sign that anyone stopped it. The text says how.
    Died(String),
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.service.as_str() {
            MAIN_SERVICE => f.write_str("the container")?,
            sidecar => write!(f, "the sidecar {sidecar}")?,
        }
        match &self.kind {
            LossKind::Removed => f.write_str(" was removed"),
            LossKind::Stopped => f.write_str(" was stopped from outside"),
            LossKind::Died(how) => write!(f, " stopped {how}"),
        }
    }
}

impl Loss {
    pub fn to_error(&self) -> Error {
        Error::failed(self.to_string())
    }
}
