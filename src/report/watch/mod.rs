//! Watching a job: the live display, `status`, and the agent's transcript.

mod board;
mod display;
mod jobs;
mod lines;
mod table;
mod text;
mod time_left;
mod transcript;

pub use board::Board;
pub use display::follow;
pub use jobs::job_list;
pub use table::status_lines;
pub use transcript::{Transcript, print_harbors};
