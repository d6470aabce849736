//! A job: planning its trials, taking it up again, and running them here, in shards or on Slurm.

mod amend;
mod audit;
mod capacity;
mod claim;
mod clean;
mod derived;
mod dispatch;
mod forecast;
mod fork;
mod harbor_files;
mod held;
mod inputs;
mod ledger;
mod merge;
mod open;
mod plan;
mod provider;
mod queue;
mod regrade;
mod reopen;
mod request;
mod requirements;
mod review;
mod secrets;
mod services;
mod shell;
#[cfg(test)]
mod simulation;
pub mod slurm;
mod stored;
mod tally;
mod variables;
mod work;

pub use amend::{Amending, Overruling, RulingRequest, Wishes};
pub use clean::{JobObjects, JobState};
pub use forecast::Forecast;
pub use fork::Fork;
pub use merge::merge;
pub use open::Job;
pub use queue::has_in_queue;
pub use regrade::Regrade;
pub use request::Request;
pub use review::Review;
pub use shell::Throwaway;
pub use stored::StoredJob;
pub use work::Work;
