//! One trial's life, from its sandbox's start to its result, across retries and runners.
//!
//! `next.rs` says from the record alone what is due, and `run.rs` does that until the result is on disk.

mod adoption;
mod attempt;
mod audit;
mod blame;
mod conclusion;
mod context;
mod feedback;
mod finish;
mod first_tests;
mod grading;
mod harbor_files;
mod hearing;
mod inherit;
mod interim;
mod judging;
mod labs;
mod leak;
mod next;
mod overrule;
mod phase;
mod prepare;
mod proof;
mod recovery;
mod regrade;
mod restore;
mod rollback;
mod run;
mod sampler;
mod score;
mod sentinel;
mod start;
mod subject;
mod timed;
mod verdict;

pub use context::{JobContext, ModelService};
pub use harbor_files::TrialFiles;
pub use inherit::{ParentTrial, seed_fork, seed_regrade};
pub use overrule::overrule;
pub use score::fill_in;
pub use subject::{Trial, new_record};
