//! What a task and a job's settings ask of the containers, as a checked Compose project.

use crate::compose::CheckedProject;
use crate::config::{Experiment, Host, Templates};
use crate::error::{Error, Result};
use crate::task::{Step, Task};

#[derive(Clone, Debug)]
pub struct Blueprint {
    pub project: CheckedProject,
}

impl Blueprint {
    pub fn agent(_: &Task, _: &Experiment, _: &Host, _calls_model: bool, _: Templates) -> Result<Self> {
        Err(Error::failed("Compose files are not merged yet"))
    }

    pub fn verifier(_: &Task, _: &Step, _: &Experiment, _: &Host, _: Templates) -> Result<Self> {
        Err(Error::failed("Compose files are not merged yet"))
    }
}
