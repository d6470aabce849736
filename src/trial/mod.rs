//! One trial's life, from its sandbox's start to its result, across retries and runners.
//!
//! `next.rs` says from the record alone what is due, and `run.rs` does that until the result is on disk.

mod adoption;
mod attempt;
mod blame;
mod conclusion;
mod context;
mod feedback;
mod finish;
mod grading;
mod harbor_files;
mod inherit;
mod labs;
mod next;
mod overrule;
mod phase;
mod prepare;
mod recovery;
mod regrade;
mod restore;
mod rollback;
mod run;
mod score;
mod start;
mod subject;

pub use context::{JobContext, ModelService};
pub use harbor_files::TrialFiles;
pub use inherit::{ParentTrial, seed_fork, seed_regrade};
pub use overrule::overrule;
pub use subject::{Trial, new_record};
