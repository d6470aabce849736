//! What the user asks to run, from flags and job files or from a job's own folder.

use std::collections::{BTreeMap, HashMap};

use crate::compose::CheckedProject;
use crate::config::{Arm, Experiment, Host, Loaded, Schedule, TaskRef, Templates};
use crate::error::{Error, Result};
use crate::record::{HeldVariables, JobDir, Shard};
use crate::sandbox::docker::Blueprint;
use crate::task::{Fingerprint, Needs, Task};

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

    pub(super) fn runs_solution(&self) -> bool {
        self.runs_agents && self.experiment.runs_solution()
    }

    /// Whether the task was put together from what a job keeps of it.
    pub(super) fn is_copy(&self, task: &str) -> bool {
        self.experiment.task(task).is_some_and(|reference| reference.copy.is_some())
    }

    pub(super) fn load_task(&self, reference: &TaskRef) -> Result<Task> {
        self.experiment.load_task_for(reference, self.runs_solution())
    }

    /// By the task's name.
    pub fn fingerprints(&self) -> Result<HashMap<String, Fingerprint>> {
        self.tasks.iter().map(|task| Ok((task.dir_name.clone(), task.fingerprint()?))).collect()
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

    /// A task that cannot be read has none here, and is reported where it is reviewed or run.
    pub(super) fn readable_projects(&self, task: &Task) -> Vec<CheckedProject> {
        self.projects(task).unwrap_or_default()
    }

    pub fn has_allowlist(&self) -> bool {
        self.tasks.iter().any(|task| self.experiment.has_allowlist(task))
    }
}
