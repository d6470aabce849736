//! A job: its plan, the dispatch of its trials, and resuming it.

mod harbor_files;

pub use harbor_files::{JobTally, write_job_files};
