//! What people see of a job: its progress, its results, and how its arms compare.

pub mod amendments;
pub mod audit;
mod breakdown;
pub mod calls;
mod chart;
pub mod checkpoints;
mod choice;
pub mod compare;
mod cost;
mod curve;
mod edition;
mod evidence;
pub mod export;
pub mod figures;
mod flawed;
mod follow_up;
pub mod forecast;
mod format;
mod grader;
mod harbor;
pub mod html;
mod job;
mod lines;
mod moment;
pub mod paper;
mod pilot;
mod progress;
mod read;
mod reading;
mod regraded;
mod rewind;
mod rules;
mod score;
pub mod search;
mod sheet;
pub mod show;
pub mod side_by_side;
mod standings;
mod statistics;
mod story;
pub mod submission;
mod table;
pub mod text;
mod trial;
pub mod watch;

pub use breakdown::Breakdown;
pub use choice::{ArmChoice, choose_arms};
pub use format::{bytes, count, printable, printable_lines, quoted, some};
pub use job::{Job, NamedArm};
pub use moment::Moment;
pub use pilot::likely_sec;
pub use reading::Reading;
pub use regraded::Regraded;

use crate::error::Result;
use crate::record::JobDir;

/// What a run prints at its end. It ends with a newline.
pub fn summary(dir: &JobDir) -> Result<String> {
    Ok(text::summary(&Job::read(dir)?))
}
