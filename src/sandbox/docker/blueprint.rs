//! What a task and a job's settings ask of the containers, as a checked Compose project.

use std::path::PathBuf;

use crate::compose::{self, CheckedProject, Request};
use crate::config::{Experiment, Host, Templates};
use crate::error::{Error, Result};
use crate::task::{Environment, Step, Task};

#[derive(Clone, Debug)]
pub struct Blueprint {
    pub project: CheckedProject,
}

impl Blueprint {
    /// The project that the agent works in, and that a shared verifier grades.
    pub fn agent(
        task: &Task,
        experiment: &Experiment,
        host: &Host,
        calls_model: bool,
        templates: Templates,
    ) -> Result<Self> {
        let request = Request {
            phases: experiment.networks_of_agent(task),
            extra_files: &experiment.environment.extra_docker_compose,
            mounts: &experiment.environment.mounts,
            calls_model,
            ..request(task, &task.environment, experiment, host, templates)?
        };
        Ok(Self { project: CheckedProject::assemble(&request)? })
    }

    /// The project of a step's separate verifier: its own image, or else a fresh copy of the agent's environment.
    pub fn verifier(
        task: &Task,
        step: &Step,
        experiment: &Experiment,
        host: &Host,
        templates: Templates,
    ) -> Result<Self> {
        let separate = step.verifier.separate.as_ref();
        let separate = separate.ok_or_else(|| Error::input(format!("{} has no separate verifier", task.dir_name)))?;
        let mut request = request(task, &separate.environment, experiment, host, templates)?;
        request.phases = experiment.networks_of_verifier(task, step);
        let image = separate.environment.docker_image.as_deref().filter(|_| separate.declared);
        let has_recipe = |dir: &&PathBuf| ["Dockerfile", compose::FILE_NAME].iter().any(|it| dir.join(it).is_file());
        let recipe_dir = step.tests_dirs.iter().rev().find(has_recipe);
        if image.is_some() || recipe_dir.is_some() {
            request.image = image;
            request.dir = recipe_dir.cloned().unwrap_or_else(|| task.dir.join("tests"));
        }
        Ok(Self { project: CheckedProject::assemble(&request)? })
    }
}

/// The task's `environment/`, with the limits and variables of `environment`.
fn request<'a>(
    task: &'a Task,
    environment: &Environment,
    experiment: &Experiment,
    host: &'a Host,
    templates: Templates<'a>,
) -> Result<Request<'a>> {
    let dir = task.environment_dir();
    let forced = experiment.environment.force_build && dir.join("Dockerfile").is_file();
    Ok(Request {
        task_dir: &task.dir,
        dir,
        image: task.environment.docker_image.as_deref().filter(|_| !forced),
        limits: experiment.limits(environment),
        env: experiment.container_env(environment, templates)?,
        extra_files: &[],
        mounts: &[],
        phases: Vec::new(),
        calls_model: false,
        allow_host_access: experiment.allow_host_access,
        host,
        templates,
    })
}
