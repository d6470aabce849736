//! What the user asks to run, from flags and job files or from a job's own folder.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use serde::Deserialize;

use crate::agent;
use crate::compose::CheckedProject;
use crate::config::{Experiment, Host, Loaded, Overrides, Schedule, Templates};
use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::record::{JobDir, JobPlan, Shard};
use crate::runtime::Warden;
use crate::sandbox::docker::{Blueprint, check_binds};
use crate::task::{self, Fingerprint, GroupedWarnings, Task};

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
    /// In a job that has begun: why a task that is not among `tasks` cannot be used now, by its folder.
    pub broken_tasks: BTreeMap<PathBuf, Error>,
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
        Self {
            dir,
            experiment,
            schedule,
            host,
            tasks,
            shard: None,
            only_trial: None,
            runs_agents: true,
            broken_tasks: BTreeMap::new(),
        }
    }

    /// The job in `dir`, with the schedule that `flags` and the variables now give it.
    pub fn stored(dir: JobDir, flags: &Overrides) -> Result<Self> {
        let plan = dir.required_plan()?;
        let experiment = Experiment::deserialize(&plan.experiment).context(|| unreadable(&dir))?;
        let mut request = Self::without_tasks(&plan, experiment, dir, flags)?;
        request.shard = plan.part_of.as_ref().map(|part| part.shard);
        let planned = BTreeSet::from_iter(plan.trials.iter().map(|trial| &trial.task_path));
        for reference in request.experiment.tasks.iter().filter(|task| planned.contains(&task.path)) {
            match request.experiment.load_task(reference).and_then(|task| request.projects(&task).map(|_| task)) {
                Ok(task) => request.tasks.push(task),
                Err(error) => drop(request.broken_tasks.insert(reference.path.clone(), error)),
            }
        }
        Ok(request)
    }

    /// `experiment`, as a job's folder stores it, in `dir` and on the schedule of `plan`.
    pub(super) fn like(plan: &JobPlan, experiment: Experiment, dir: JobDir, flags: &Overrides) -> Result<Self> {
        let request = Self::without_tasks(plan, experiment, dir, flags)?;
        Ok(Self { tasks: request.experiment.load_tasks()?, ..request })
    }

    pub(super) fn without_tasks(
        plan: &JobPlan,
        mut experiment: Experiment,
        dir: JobDir,
        flags: &Overrides,
    ) -> Result<Self> {
        let host = flags.host()?;
        experiment.restore_secrets(&host.vars)?;
        flags.base_url.iter().try_for_each(|url| experiment.replace_base_url(url))?;
        let schedule = Schedule::deserialize(&plan.schedule).context(|| unreadable(&dir))?;
        let schedule = schedule.overridden(flags, &host, &experiment)?;
        let (tasks, broken_tasks, runs_agents) = (Vec::new(), BTreeMap::new(), !plan.is_regrade());
        Ok(Self { dir, experiment, schedule, host, tasks, shard: None, only_trial: None, runs_agents, broken_tasks })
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

    pub fn has_allowlist(&self) -> bool {
        self.tasks.iter().any(|task| self.experiment.has_allowlist(task))
    }

    /// Fails if a task binds files that an engine on another machine does not see.
    pub async fn check_binds(&self, engine: &Engine, warden: &Warden) -> Result<()> {
        for task in self.tasks.iter().filter(|_| !engine.info.is_local) {
            // A task that cannot be read is reported where it is run.
            for project in self.projects(task).unwrap_or_default() {
                check_binds(engine, warden, &project)
                    .await
                    .context(|| format!("the task {} cannot run", task.dir_name))?;
            }
        }
        Ok(())
    }

    /// Fails, naming every task at fault, on whatever would otherwise fail in the middle of the job.
    pub fn review(&self) -> Result<Review> {
        if self.calls_model() && self.experiment.scripted_model.is_none() {
            for arm in self.experiment.model_arms() {
                self.experiment.provider_address(arm, &self.host)?;
                arm.key(&self.host)?;
            }
        }
        self.review_tasks()
    }

    /// The same, less what only a runner needs.
    pub fn review_tasks(&self) -> Result<Review> {
        let Self { experiment, host, .. } = self;
        self.tasks.first().map_or(Ok(()), |task| self.check_mounts(task))?;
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

pub(super) fn unreadable(dir: &JobDir) -> String {
    format!("cannot read {}", dir.plan_path().display())
}
