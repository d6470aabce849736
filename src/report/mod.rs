//! What people see of a job: its progress, its results, and how its arms compare.

pub mod amendments;
mod breakdown;
mod chart;
pub mod checkpoints;
pub mod compare;
mod evidence;
pub mod export;
pub mod figures;
pub mod forecast;
mod format;
mod grader;
mod harbor;
pub mod html;
mod job;
mod lines;
pub mod paper;
mod pilot;
mod progress;
mod read;
mod rules;
mod score;
mod sheet;
pub mod show;
mod standings;
mod statistics;
mod table;
pub mod text;
mod trial;
pub mod watch;

pub use breakdown::{Breakdown, NamedArm};
pub use format::{bytes, count, printable, some};
pub use job::Job;

use crate::error::Result;
use crate::record::JobDir;

/// What a run prints at its end. It ends with a newline.
pub fn summary(dir: &JobDir) -> Result<String> {
    Ok(text::summary(&Job::read(dir)?))
}
