//! What an agent and its model said to each other, in ATIF: one step for each call, after what that call brought.

mod atif;
mod file;
mod of_log;
mod steps;

pub use atif::{Source, Step, ToolCall};
pub use file::{read_file, write_files};
pub use of_log::prompt_of_wake;
pub use steps::Trajectories;
