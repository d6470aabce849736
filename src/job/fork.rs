//! Plans a job whose trials go on from one checkpoint of another's trial.

use super::derived::NewFolder;
use super::{Request, StoredJob};
use crate::agent;
use crate::config::{Arm, Experiment, Overrides, arms_of_fork};
use crate::error::{Context, Error, Result};
use crate::record::{Derivation, Derived, JobDir, JobPlan, PlannedTrial};
use crate::trial::seed_fork;

pub struct Fork<'a> {
    pub parent: &'a StoredJob,
    pub trial: &'a PlannedTrial,
    pub point: &'a str,
    pub attempts: u32,
}

impl Fork<'_> {
    /// Writes the job to `dir`, unless anything stands in its way.
    pub fn write(&self, dir: JobDir, flags: &Overrides) -> Result<Request> {
        let Self { parent, trial, .. } = self;
        let (checkpoint, snapshot) = parent.checkpoint(trial, self.point)?;
        if snapshot.log_bytes().is_some() {
            require_saved_conversation(parent.arm(trial)?, &checkpoint.name)?;
        }
        let request = Request::like(&parent.plan, self.experiment(flags)?, dir, flags)?;
        let request = Request { runs_agents: true, ..request };
        request.check_budgets()?;
        let derived = Derived { by: Derivation::Fork, job: parent.plan.name.clone(), point: checkpoint.name };
        let plan = parent.derived_plan(&request, derived)?;
        self.check_task(&plan)?;
        request.review()?;

        let (folder, parent_trial) = (NewFolder::begin(&request)?, parent.as_parent(trial)?);
        for planned in &plan.trials {
            let (record, dir) = folder.trial(planned);
            seed_fork(&parent_trial, self.point, record, &dir).context(|| format!("cannot fork {}", trial.name))?;
        }
        folder.finish(&plan)?;
        Ok(request)
    }

    fn experiment(&self, flags: &Overrides) -> Result<Experiment> {
        let Self { parent, trial, .. } = self;
        if let Some(original) = parent.plan.derived.as_ref().filter(|_| parent.plan.is_regrade()) {
            let error = Error::input(format!("{} is a regrade, in which no agent ran", parent.dir.0.display()));
            return Err(error.hint(format!("fork the job {} instead", original.job)));
        }
        let arms = arms_of_fork(parent.arm(trial)?, flags)?;
        arms.iter().try_for_each(|arm| check_options(parent.arm(trial)?, arm))?;
        let tasks = parent.locate_tasks(std::slice::from_ref(trial), &flags.paths)?;
        Ok(Experiment { tasks, arms, n_attempts: self.attempts, expected_shape: None, ..parent.experiment.clone() })
    }

    /// The saved state holds the task's instruction and its steps.
    fn check_task(&self, plan: &JobPlan) -> Result<()> {
        match plan.trials.iter().find(|new| new.task_digest != self.trial.task_digest) {
            Some(changed) => {
                Err(Error::input(format!("the files of the task {} have changed", changed.task_path.display()))
                    .hint("pass -p with the task as it was; `regrade` can give the forks its new tests afterwards"))
            }
            None => Ok(()),
        }
    }
}

/// For a checkpoint that was taken within a wake.
fn require_saved_conversation(arm: &Arm, checkpoint: &str) -> Result<()> {
    if agent::of(arm).saves_its_conversation() {
        return Ok(());
    }
    let name = arm.agent.title();
    Err(Error::input(format!("{checkpoint} was taken within a wake, and the conversation of {name} cannot be saved"))
        .hint("pass --at with a checkpoint between two phases; `lhtb-docker checkpoints` lists them"))
}

fn check_options(parent: &Arm, fork: &Arm) -> Result<()> {
    let (before, after) = (parent.agent.kwargs(), fork.agent.kwargs());
    match agent::of(parent).fixed_options().iter().find(|key| before[**key] != after[**key]) {
        Some(key) => {
            Err(Error::input(format!("a fork cannot change `{key}`: the saved state is that of {}", before[*key]))
                .hint(format!("drop --ak {key}, or start a new job with `run`")))
        }
        None => Ok(()),
    }
}
