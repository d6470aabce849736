//! What holds for one task, arm and step once the job's overrides are applied.

use std::time::Duration;

use super::{Arm, Experiment, Feedback, Templates};
use crate::error::Result;
use crate::syntax::Vars;
use crate::task::{Artifact, EnvTable, Environment, McpServer, Step, Task};

const SETUP_TIMEOUT: Duration = Duration::from_secs(360);
/// A class may ask for any number.
const LONGEST_SETUP: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub gpus: u32,
}

impl Experiment {
    /// `None` is no limit.
    pub fn agent_timeout(&self, arm: &Arm, step: &Step) -> Option<Duration> {
        let capped = [self.set_budget(arm).or(step.agent.timeout), arm.max_timeout].into_iter().flatten().min()?;
        Some(self.scaled(capped, self.agent_timeout_multiplier))
    }

    /// The agent's time that the job sets for every task, before any cap or multiplier.
    pub fn set_budget(&self, arm: &Arm) -> Option<Duration> {
        self.timed_gradings.and_then(|timed| timed.active_budget).or(arm.override_timeout)
    }

    pub fn verifier_timeout(&self, step: &Step) -> Duration {
        let base = self.verifier.override_timeout.unwrap_or(step.verifier.timeout);
        self.scaled(base.min(self.verifier.max_timeout.unwrap_or(base)), self.verifier_timeout_multiplier)
    }

    pub fn setup_timeout(&self, arm: &Arm) -> Duration {
        self.setup_timeout_of_agent(arm, None)
    }

    /// `usual` is the time that the agent itself asks for.
    pub fn setup_timeout_of_agent(&self, arm: &Arm, usual: Option<Duration>) -> Duration {
        let base = arm.override_setup_timeout.or(usual.map(|usual| usual.min(LONGEST_SETUP))).unwrap_or(SETUP_TIMEOUT);
        self.scaled(base, self.agent_setup_timeout_multiplier)
    }

    /// Also limits the start of a separate verifier.
    pub fn build_timeout(&self, task: &Task) -> Duration {
        self.scaled(task.environment.build_timeout, self.environment_build_timeout_multiplier)
    }

    fn scaled(&self, base: Duration, multiplier: Option<f64>) -> Duration {
        base.mul_f64(multiplier.unwrap_or(self.timeout_multiplier))
    }

    /// Of the task's environment, or of a separate verifier's.
    pub fn limits(&self, environment: &Environment) -> Limits {
        let overrides = &self.environment;
        Limits {
            cpus: overrides.override_cpus.or(environment.cpus).filter(|_| !overrides.ignore_cpus),
            memory_mb: overrides.override_memory_mb.or(environment.memory_mb).filter(|_| !overrides.ignore_memory),
            gpus: overrides.override_gpus.unwrap_or(environment.gpus),
        }
    }

    /// What a trial takes of the machine: with a verifier that runs beside the agent, that one's too.
    pub fn limits_of_trial(&self, task: &Task) -> Limits {
        let mut limits = self.limits(&task.environment);
        let step = task.steps.iter().find(|step| self.has_rounds(step));
        if let Some(separate) = step.and_then(|step| step.verifier.separate.as_ref()) {
            let judge = self.limits(&separate.environment);
            limits.cpus = Some(limits.cpus.unwrap_or(1.0) + judge.cpus.unwrap_or(1.0));
            limits.memory_mb = limits.memory_mb.map(|own| own + judge.memory_mb.unwrap_or(own));
        }
        limits
    }

    pub fn has_rounds(&self, step: &Step) -> bool {
        !self.verifier.disable && self.audit.is_none() && self.sampling.has_rounds(step)
    }

    /// Whether the runner may have a word for the agent in the middle of a wake.
    pub fn leaves_notes(&self, arm: &Arm) -> bool {
        self.timed_gradings.is_some() || arm.feedback == Some(Feedback::BestOnly)
    }

    /// Of the task's `main`, or of a separate verifier's.
    pub fn container_env(&self, environment: &Environment, templates: Templates) -> Result<Vars> {
        templates.resolve(&[&environment.env, &self.environment.env])
    }

    /// For the agent's commands: the container's variables, then the arm's.
    pub fn agent_env(&self, arm: &Arm, task: &Task, templates: Templates) -> Result<Vars> {
        templates.resolve(&[&task.environment.env, &self.environment.env, &arm.env])
    }

    /// For `solve.sh`: the agent's variables, then `[solution.env]`.
    pub fn solution_env(&self, arm: &Arm, task: &Task, templates: Templates) -> Result<Vars> {
        let quiet_apt = EnvTable::from([("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned())]);
        templates.resolve(&[&task.environment.env, &self.environment.env, &quiet_apt, &arm.env, &task.solution_env])
    }

    /// For `test.sh`: the variables of the container that it runs in, then the verifier's.
    pub fn verifier_env(&self, task: &Task, step: &Step, templates: Templates) -> Result<Vars> {
        let environment = step.verifier.separate.as_ref().map_or(&task.environment, |separate| &separate.environment);
        templates.resolve(&[&environment.env, &self.environment.env, &step.verifier.env, &self.verifier.env])
    }

    /// With their headers filled in.
    pub fn mcp_servers(&self, arm: &Arm, task: &Task, templates: Templates) -> Result<Vec<McpServer>> {
        let mut servers = arm.mcp_servers_in(task);
        for (name, value) in servers.iter_mut().filter_map(McpServer::headers_mut).flatten() {
            *value = templates.resolve_embedded(name, value)?;
        }
        Ok(servers)
    }

    /// The step's instruction, then the job's extra ones.
    pub fn instruction(&self, step: &Step) -> Result<String> {
        let append = |text: String, extra: &String| format!("{}\n\n{extra}", text.trim_end_matches('\n'));
        Ok(self.extra_instructions.iter().fold(step.instruction()?, append))
    }

    /// The task's and the step's, then the job's.
    pub fn artifacts(&self, step: &Step) -> Vec<Artifact> {
        [step.artifacts.as_slice(), &self.artifacts].concat()
    }

    pub fn spared_commands(&self, task: &Task) -> &[String] {
        self.spared_commands.get(&task.dir_name).map_or(&[], Vec::as_slice)
    }
}
