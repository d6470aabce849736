//! What the runner makes of a command's exit.

use super::protocol::{Exit, ExitReport};

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status { code } => write!(f, "exited with status {code}"),
            Self::Signal { number } => write!(f, "was killed by signal {number}"),
            Self::TimedOut => f.write_str("ran out of time"),
            Self::Stopped => f.write_str("was stopped"),
            Self::NotStarted { reason } => f.write_str(reason),
            Self::WardenLost => f.write_str("lost its warden"),
        }
    }
}

impl ExitReport {
    /// An end that no warden reported, and so comes without counters.
    pub fn of(exit: Exit) -> Self {
        Self { exit, oom_kills: 0, peak_memory_bytes: None, cpu_ms: None }
    }
}

impl Exit {
    /// As a shell would give it.
    pub fn status(&self) -> Option<i32> {
        match self {
            Self::Status { code } => Some(*code as i32),
            Self::Signal { number } => Some(128 + *number as i32),
            _ => None,
        }
    }
}
