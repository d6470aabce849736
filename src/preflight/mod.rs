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
use crate::error::Result;
use crate::job::Request;

pub struct Preflight {
    pub request: Request,
    shape: Result<()>,
    /// Of each of the request's tasks, in order.
    projects: Vec<Result<Vec<CheckedProject>>>,
}

impl Preflight {
    /// `shape` says whether the checkout is the one that the job expects.
    pub fn new(request: Request, shape: Result<()>) -> Self {
        let projects = request.tasks.iter().map(|task| request.projects(task)).collect();
        Self { request, shape, projects }
    }
}
