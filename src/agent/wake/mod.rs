//! Wakes: runs of an agent's program, each with its own token, its files on the host, and a receipt.

mod admission;
mod course;
mod program;
mod spec;
mod stop;
mod wakes;

pub use spec::{AskAdmission, Monitor, Running, WakeRules, WakeSpec};
pub use stop::Stop;
pub use wakes::{EndedWake, Wakes};
