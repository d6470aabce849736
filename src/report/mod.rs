//! What people see of a job: its progress, its results, and how its arms compare.

pub mod checkpoints;
pub mod compare;
pub mod export;
mod format;
mod harbor;
pub mod html;
mod job;
mod read;
mod rules;
mod score;
pub mod text;
mod trial;
pub mod watch;

pub use format::{bytes, count, printable, some};
pub use job::Job;

use crate::error::Result;
use crate::record::JobDir;

/// What a run prints at its end. It ends with a newline.
pub fn summary(dir: &JobDir) -> Result<String> {
    Ok(text::summary(&Job::read(dir)?))
}
