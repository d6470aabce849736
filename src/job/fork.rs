//! Plans a job whose trials go on from one checkpoint of another's trial.

use super::derived::NewFolder;
use super::held::task_has_changed;
use super::inputs::Version;
use super::provider::stay_with_provider;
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
            require_saved_conversation(parent.plan.arm(trial), &checkpoint.name)?;
        }
        let request = self.request(dir, flags)?;
        request.check_budgets()?;
        let derived = Derived { by: Derivation::Fork, job: parent.plan.name.clone(), point: checkpoint.name };
        let mut plan = parent.derived_plan(&request, derived)?;
        self.check_task(&plan, &request)?;
        self.inherit_providers(&mut plan);
        request.review()?;

        let folder = NewFolder::begin(&request)?;
        let parent_trial = parent.as_parent(trial)?;
        for planned in &plan.trials {
            let (record, dir) = folder.trial(planned);
            seed_fork(&parent_trial, self.point, record, &dir).context(|| format!("cannot fork {}", trial.name))?;
        }
        folder.finish(&plan)?;
        Ok(request)
    }

    /// Says so if the fork runs the code that its parent ran, and the user's files are no longer those.
    pub fn old_code_warning(&self, request: &Request) -> Option<String> {
        let agent = &request.experiment.arms.first()?.agent;
        let files = agent.own_files().filter(|files| !files.are_sources_unchanged())?;
        let paths = Vec::from_iter(files.sources.values().map(|path| path.display().to_string())).join(", ");
        Some(format!(
            "the fork runs the old code of {}, as {} ran it; for what is in {paths} now, pass -a {}",
            agent.title(),
            self.trial.name,
            agent.import_path().unwrap_or(agent.name())
        ))
    }

    fn request(&self, dir: JobDir, flags: &Overrides) -> Result<Request> {
        let Self { parent, trial, .. } = self;
        if let Some(original) = parent.plan.derived.as_ref()
            && parent.plan.is_regrade()
        {
            let error = Error::input(format!("{} is a regrade, in which no agent ran", parent.dir.0.display()));
            return Err(error.hint(format!("fork the job {} instead", original.job)));
        }
        let mut experiment =
            Experiment { n_attempts: self.attempts, expected_shape: None, ..parent.experiment_here(flags)? };
        experiment.arms.retain(|arm| arm.name == trial.arm);
        let mut request = parent.request(experiment, dir, flags, true)?;
        let mut arm = request.experiment.arms.remove(0);
        stay_with_provider(&mut arm, parent.plan.provenance.providers_of(&trial.arm), &request.host);
        for files in arm.own_files_mut() {
            parent.locator(&request, flags)?.locate_own_files(files);
        }
        request.experiment.arms = arms_of_fork(&arm, flags)?;
        request.experiment.arms.iter().try_for_each(|fork| check_options(&arm, fork))?;
        request.experiment.choose_providers(&request.host);
        parent.load_tasks(&mut request, std::slice::from_ref(trial), Version::Planned, flags)?;
        // Its runner gives the warnings.
        let host = request.host.clone();
        request.hold_variables(|_| true)?;
        Ok(Request { host, ..request })
    }

    /// The saved state holds the task's instruction and its steps.
    fn check_task(&self, plan: &JobPlan, request: &Request) -> Result<()> {
        if plan.task_digest(&self.trial.task) == Some(&self.trial.task_digest) {
            return Ok(());
        }
        Err(task_has_changed(&request.tasks[0].dir)
            .hint("pass -p with the task as it was; `regrade` can give the forks its new tests afterwards"))
    }

    /// So that an arm asks for its parent's model by the same name, and another address is a departure.
    fn inherit_providers(&self, plan: &mut JobPlan) {
        let parent = &self.parent.plan;
        let Some(used) = parent.provenance.arm_providers.get(&self.trial.arm) else { return };
        for arm in plan.experiment.arms.iter().filter(|arm| arm.model_name == parent.arm(self.trial).model_name) {
            plan.provenance.arm_providers.insert(arm.name.clone(), used.clone());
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
    let before = parent.agent.kwargs();
    let after = fork.agent.kwargs();
    match agent::of(parent).fixed_options().iter().find(|key| before[**key] != after[**key]) {
        Some(key) => {
            Err(Error::input(format!("a fork cannot change `{key}`: the saved state is that of {}", before[*key]))
                .hint(format!("drop --ak {key}, or start a new job with `run`")))
        }
        None => Ok(()),
    }
}
