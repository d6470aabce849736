//! Checks a request before its job starts, without an engine.

use std::collections::{BTreeMap, BTreeSet};

use super::Request;
use crate::agent;
use crate::config::Templates;
use crate::error::{Error, Result};
use crate::sandbox::docker::Blueprint;
use crate::task::{self, GroupedWarnings, Reader, Task};

/// What the user should know before a job starts.
#[derive(Default)]
pub struct Review {
    /// The host's variables that tasks would be given, each with those tasks.
    pub variables: BTreeMap<String, BTreeSet<String>>,
    pub warnings: BTreeSet<String>,
}

impl Request {
    /// Fails if a mode keeps back all of the agent's time, which would give a reward for no work.
    pub fn check_budgets(&self) -> Result<()> {
        for arm in &self.experiment.arms {
            let agent = agent::of(arm);
            for (task, step) in self.tasks.iter().flat_map(|task| task.steps.iter().map(move |step| (task, step))) {
                let time = self.experiment.agent_timeout(arm, step).into_iter().chain(agent.phase_limit()).min();
                let Some(time) = time.filter(|time| *time <= agent.reserve()) else { continue };
                let time = time.as_secs_f64();
                let reserve = agent.reserve().as_secs();
                let mode = arm.agent.mode().unwrap_or(arm.agent.name());
                let message = format!(
                    "the arm `{}` has {time} s for the task {}, and {mode} mode keeps back a reserve of {reserve} s",
                    arm.name, task.dir_name
                );
                return Err(Error::input(message).hint(format!(
                    "raise the task's `agent.timeout_sec`, --agent-timeout-sec or `scheduler_timeout_sec` above \
                     {reserve}, or use heartbeat mode"
                )));
            }
        }
        Ok(())
    }

    /// Fails if a task's binds give the agent the answers, or another trial's work.
    /// A task that the job has taken already passes, so that the job can end.
    pub fn check_exposures(&self) -> Result<()> {
        if self.experiment.allow_host_access {
            return Ok(());
        }
        let check = |task: &Task| {
            // A task that cannot be read is reported by the review.
            let projects = self.projects(task).unwrap_or_default();
            let exposures = Vec::from_iter(projects.iter().flat_map(|project| project.exposures()).cloned());
            if exposures.is_empty() {
                return Ok(task.clone());
            }
            if let Some(plan) = self.dir.plan()?
                && !plan.changed_parts(&task.dir_name, &task.fingerprint()?).contains(&Reader::Agent)
            {
                return Ok(task.clone());
            }
            let message = format!("the task {} cannot run: {}", task.dir_name, exposures.join("; "));
            let hint = "mend its Compose file, or start a job with --allow-host-access if that is intended";
            Err(Error::input(message).hint(hint))
        };
        task::load_all(self.tasks.iter().map(check)).map(drop)
    }

    /// Fails, naming every task at fault, on whatever would otherwise fail in the middle of the job.
    pub fn review(&self) -> Result<Review> {
        if self.calls_model() && self.experiment.scripted_model.is_none() {
            for arm in self.experiment.model_arms() {
                arm.address(&self.host)?;
                arm.key(&self.host)?;
            }
        }
        self.review_tasks()
    }

    /// The same, less what only a runner needs.
    pub fn review_tasks(&self) -> Result<Review> {
        let Self { experiment, host, .. } = self;
        if let Some(task) = self.tasks.first() {
            self.check_mounts(task)?;
        }
        let mut review =
            Review { variables: experiment.wanted_variables(&self.tasks, &host.vars)?, ..Review::default() };
        let mut warnings = GroupedWarnings::default();
        task::load_all(self.tasks.iter().map(|task| {
            for project in self.projects(task)? {
                warnings.add(&task.dir_name, project.warnings());
                for name in project.host_variables() {
                    review.variables.entry(name.clone()).or_default().insert(task.dir_name.clone());
                }
            }
            Ok(task.clone())
        }))?;
        review.warnings.extend(warnings.lines());
        Ok(review)
    }

    /// The job's mounts are checked as part of a task's project, and a fault in them is not that task's.
    fn check_mounts(&self, task: &Task) -> Result<()> {
        let blueprint = |experiment| {
            Blueprint::agent(task, experiment, &self.host, self.calls_model(), Templates::Strict(&self.host.vars))
        };
        let mut without_mounts = self.experiment.clone();
        without_mounts.environment.mounts.clear();
        match blueprint(&self.experiment) {
            Err(error) if blueprint(&without_mounts).is_ok() => {
                let causes = if error.causes.is_empty() { vec![error.message] } else { error.causes };
                let refusal = Error::input("--mounts, or `environment.mounts` in the job file, cannot be used");
                Err(Error { causes, hint: error.hint, ..refusal })
            }
            _ => Ok(()),
        }
    }
}
