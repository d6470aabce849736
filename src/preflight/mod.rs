//! Finds what would go wrong in a job before it starts, by calling the code that the job calls.

mod codex;
mod finding;
mod inside;
mod loopx;
mod machine;
mod rehearsal;
mod settings;

pub use finding::{Finding, Status};
pub use machine::check_engine;
pub use rehearsal::rehearse;

use crate::compose::CheckedProject;
use crate::config::Loaded;
use crate::error::Result;
use crate::job::Request;
use crate::record::Shard;

pub struct Preflight {
    pub request: Request,
    shape: Result<()>,
    /// Of each of the request's tasks, in order.
    projects: Vec<Result<Vec<CheckedProject>>>,
}

impl Preflight {
    pub fn new(loaded: Loaded, shard: Option<Shard>) -> Result<Self> {
        let shape = loaded.check_shape();
        let request = Request::new(loaded).narrowed_to(shard)?;
        let projects = request.tasks.iter().map(|task| request.projects(task)).collect();
        Ok(Self { request, shape, projects })
    }
}
