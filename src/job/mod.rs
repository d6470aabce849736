//! A job: planning its trials, taking it up again, and running them here, in shards or on Slurm.

mod admission;
mod clean;
mod dispatch;
mod harbor_files;
mod ledger;
mod merge;
mod open;
mod plan;
mod provider;
mod request;
pub mod slurm;

pub use admission::check_disk;
pub use clean::{Holdings, Standing};
pub use dispatch::Ending;
pub use merge::merge;
pub use open::Job;
pub use provider::request_models;
pub use request::{Request, Review};
