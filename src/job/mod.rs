//! A job: planning its trials, taking it up again, and running them here, in shards or on Slurm.

mod capacity;
mod claim;
mod clean;
mod dispatch;
mod harbor_files;
mod ledger;
mod merge;
mod open;
mod plan;
mod provider;
mod queue;
mod request;
mod services;
#[cfg(test)]
mod simulation;
pub mod slurm;

pub use capacity::check_disk;
pub use clean::{Holdings, Standing};
pub use merge::merge;
pub use open::Job;
pub use queue::has_in_queue;
pub use request::{Request, Review};
