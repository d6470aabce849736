//! What the user asks to run, from flags and job files or from a job's own folder.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::agent;
use crate::compose::CheckedProject;
use crate::config::{Arm, Experiment, Host, Loaded, Schedule, TaskRef, Templates};
use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::record::{HeldVariables, JobDir, Shard};
use crate::runtime::Warden;
use crate::sandbox::docker::{Blueprint, check_binds};
use crate::task::{self, Fingerprint, GroupedWarnings, Needs, Task};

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
    /// In a job that has begun: why a task that is not among `tasks` cannot be used now, by its name.
    pub broken_tasks: BTreeMap<String, Error>,
    /// As the job, or the one that it comes from, first read them.
    pub variables: HeldVariables,
    /// See [`crate::record::JobPlan::likely_sec`].
    pub likely_sec: BTreeMap<String, f64>,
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
        Self { tasks, ..Self::without_tasks(JobDir(jobs_dir.join(job_name)), experiment, schedule, host) }
    }

    pub(super) fn without_tasks(dir: JobDir, experiment: Experiment, schedule: Schedule, host: Host) -> Self {
        Self {
            dir,
            experiment,
            schedule,
            host,
            tasks: Vec::new(),
            shard: None,
            only_trial: None,
            runs_agents: true,
            broken_tasks: BTreeMap::new(),
            variables: HeldVariables::new(),
            likely_sec: BTreeMap::new(),
        }
    }

    pub(super) fn calls_model(&self) -> bool {
        self.runs_agents && self.experiment.calls_model()
    }

    /// What this runner's trials of `arm` read of a task.
    pub(super) fn needs(&self, arm: &Arm) -> Needs {
        let needs = self.experiment.needs(arm);
        Needs { solution: needs.solution && self.runs_agents, ..needs }
    }

    pub(super) fn load_task(&self, reference: &TaskRef) -> Result<Task> {
        self.experiment.load_task_for(reference, self.runs_agents && self.experiment.runs_solution())
    }

    /// By the task's name.
    pub fn fingerprints(&self) -> Result<HashMap<String, Fingerprint>> {
        self.tasks.iter().map(|task| Ok((task.dir_name.clone(), task.fingerprint()?))).collect()
    }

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
        if engine.info.is_local {
            return Ok(());
        }
        for task in &self.tasks {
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
                arm.address(&self.host)?;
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
