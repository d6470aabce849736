//! A job: its plan, the dispatch of its trials, and resuming it.

mod clean;
mod harbor_files;

pub use clean::{Holdings, Standing};
pub use harbor_files::{JobTally, write_job_files};
