//! What the user asks to run, from flags and job files or from a job's own folder.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use serde::Deserialize;

use crate::agent;
use crate::compose::CheckedProject;
use crate::config::{Experiment, Host, Loaded, Overrides, Schedule, Templates};
use crate::error::{Context, Error, Result};
use crate::record::{JobDir, JobPlan, Shard};
use crate::sandbox::docker::Blueprint;
use crate::task::{self, Fingerprint, Task};

pub struct Request {
    pub dir: JobDir,
    pub experiment: Experiment,
    pub schedule: Schedule,
    pub host: Host,
    /// Those that this runner may need: of a shard, only its own.
    pub tasks: Vec<Task>,
    pub shard: Option<Shard>,
    /// The name of the one trial to run, while other runners have the others.
    pub only_trial: Option<String>,
    /// False in a regrade, which takes the agents' work from checkpoints.
    pub runs_agents: bool,
}

/// What the user should know before a job starts.
#[derive(Default)]
pub struct Review {
    /// The host's variables that tasks would be given, each with those tasks.
    pub variables: BTreeMap<String, BTreeSet<String>>,
    pub warnings: BTreeSet<String>,
}

impl Request {
    pub fn new(loaded: Loaded) -> Self {
        let Loaded { experiment, schedule, host, tasks, jobs_dir, job_name, .. } = loaded;
        let dir = JobDir(jobs_dir.join(job_name));
        Self { dir, experiment, schedule, host, tasks, shard: None, only_trial: None, runs_agents: true }
    }

    /// The job in `dir`, with the schedule that `flags` and the variables now give it.
    pub fn stored(dir: JobDir, flags: &Overrides) -> Result<Self> {
        let plan = dir.required_plan()?;
        let experiment = Experiment::deserialize(&plan.experiment).context(|| unreadable(&dir))?;
        Self::like(&plan, experiment, dir, flags)?.narrowed_to(plan.part_of.map(|part| part.shard))
    }

    /// `experiment`, as a job's folder stores it, in `dir` and on the schedule of `plan`.
    pub(super) fn like(plan: &JobPlan, mut experiment: Experiment, dir: JobDir, flags: &Overrides) -> Result<Self> {
        let host = flags.host()?;
        experiment.restore_secrets(&host.vars)?;
        let schedule = Schedule::deserialize(&plan.schedule).context(|| unreadable(&dir))?;
        let schedule = schedule.overridden(flags, &host, &experiment)?;
        let (tasks, runs_agents) = (experiment.load_tasks()?, !plan.is_regrade());
        Ok(Self { dir, experiment, schedule, host, tasks, shard: None, only_trial: None, runs_agents })
    }

    pub(super) fn calls_model(&self) -> bool {
        self.runs_agents && self.experiment.calls_model()
    }

    /// The trial at `index` of the plan in `dir`, on the schedule that it was submitted with.
    pub fn stored_trial(dir: JobDir, flags: &Overrides, index: usize) -> Result<Self> {
        let plan = dir.required_plan()?;
        let planned = plan.trials.get(index).ok_or_else(|| Error::input(format!("the job has no trial {index}")))?;
        let mut request = Self::stored(dir, flags)?;
        request.tasks.retain(|task| task.dir == planned.task_path);
        Ok(Self { schedule: Schedule::deserialize(&plan.schedule)?, only_trial: Some(planned.name.clone()), ..request })
    }

    /// By the task's folder.
    pub fn fingerprints(&self) -> Result<HashMap<PathBuf, Fingerprint>> {
        self.tasks.iter().map(|task| Ok((task.dir.clone(), task.fingerprint()?))).collect()
    }

    /// Fails if a mode keeps back all of the agent's time, which would give a reward for no work.
    pub fn check_budgets(&self) -> Result<()> {
        for arm in &self.experiment.arms {
            let agent = agent::of(arm);
            for (task, step) in self.tasks.iter().flat_map(|task| task.steps.iter().map(move |step| (task, step))) {
                let time = self.experiment.agent_timeout(arm, step).into_iter().chain(agent.phase_limit()).min();
                let Some(time) = time.filter(|time| *time <= agent.reserve()) else { continue };
                let (time, reserve) = (time.as_secs_f64(), agent.reserve().as_secs());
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

    /// Every Compose project that a trial of `task` would start.
    pub fn projects(&self, task: &Task) -> Result<Vec<CheckedProject>> {
        let Self { experiment, host, .. } = self;
        let templates = Templates::Strict(&host.vars);
        let agent = Blueprint::agent(task, experiment, host, self.calls_model(), templates);
        let separate =
            task.steps.iter().filter(|step| step.verifier.separate.is_some() && !experiment.verifier.disable);
        let verifiers = separate.map(|step| Blueprint::verifier(task, step, experiment, host, templates));
        [agent].into_iter().chain(verifiers).map(|blueprint| Ok(blueprint?.project)).collect()
    }

    /// Fails, naming every task at fault, on whatever would otherwise fail in the middle of the job.
    pub fn review(&self) -> Result<Review> {
        let Self { experiment, host, .. } = self;
        if self.calls_model() && experiment.scripted_model.is_none() {
            host.require_base_url()?;
        }
        let mut review =
            Review { variables: experiment.wanted_variables(&self.tasks, &host.vars)?, ..Review::default() };
        task::load_all(self.tasks.iter().map(|task| {
            for project in self.projects(task)? {
                review.warnings.extend(project.warnings().iter().cloned());
                for name in project.host_variables() {
                    review.variables.entry(name.clone()).or_default().insert(task.dir_name.clone());
                }
            }
            Ok(task.clone())
        }))?;
        Ok(review)
    }
}

pub(super) fn unreadable(dir: &JobDir) -> String {
    format!("cannot read {}", dir.plan_path().display())
}
