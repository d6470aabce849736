//! What holds for one task, arm and step once the job's overrides are applied.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::provider::MIN_SECRET_LENGTH;
use super::secret::is_secret;
use super::template::Template;
use super::{Arm, Experiment, Host, Price, Secret, Templates};
use crate::error::{Error, Result};
use crate::syntax::Vars;
use crate::task::{Artifact, EnvTable, Environment, McpServer, Step, Task};

const SETUP_TIMEOUT: Duration = Duration::from_secs(360);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub gpus: u32,
}

impl Experiment {
    /// `None` is no limit.
    pub fn agent_timeout(&self, arm: &Arm, step: &Step) -> Option<Duration> {
        let capped = [arm.override_timeout.or(step.agent.timeout), arm.max_timeout].into_iter().flatten().min()?;
        Some(self.scaled(capped, self.agent_timeout_multiplier))
    }

    pub fn verifier_timeout(&self, step: &Step) -> Duration {
        let base = self.verifier.override_timeout.unwrap_or(step.verifier.timeout);
        self.scaled(base.min(self.verifier.max_timeout.unwrap_or(base)), self.verifier_timeout_multiplier)
    }

    pub fn setup_timeout(&self, arm: &Arm) -> Duration {
        self.scaled(arm.override_setup_timeout.unwrap_or(SETUP_TIMEOUT), self.agent_setup_timeout_multiplier)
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

    /// The task's servers and the arm's, which replace those of the same name.
    pub fn mcp_servers(&self, arm: &Arm, task: &Task, templates: Templates) -> Result<Vec<McpServer>> {
        let all = task.environment.mcp_servers.iter().chain(&arm.mcp_servers);
        let by_name: BTreeMap<_, _> = all.map(|server| (&server.name, server.clone())).collect();
        let mut servers = Vec::from_iter(by_name.into_values());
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

    pub fn price(&self, arm: &Arm) -> Option<Price> {
        arm.model_names().find_map(|name| self.prices.get(name)).copied()
    }

    /// The host's variables that tasks would be given, each with those tasks: the subject of the consent question.
    ///
    /// Fails, naming them all, when a task or the job needs variables that are not set.
    pub fn wanted_variables(&self, tasks: &[Task], vars: &Vars) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        let mut unset = BTreeMap::new();
        let of_tasks = tasks.iter().flat_map(|task| self.task_values(task).map(move |entry| (Some(task), entry)));
        for (task, (_, value)) in of_tasks.chain(self.job_values().map(|entry| (None, entry))) {
            let Some(Template { name, fallback }) = Template::parse(value) else { continue };
            match (vars.contains_key(name), task) {
                (true, Some(task)) => drop(wanted.entry(name.to_owned()).or_default().insert(task.dir_name.clone())),
                (false, _) if fallback.is_none() => {
                    unset.entry(name).or_insert(task.map_or("the job", |task| &task.dir_name));
                }
                _ => {}
            }
        }
        if unset.is_empty() {
            return Ok(wanted);
        }
        let names: Vec<_> = unset.iter().map(|(name, user)| format!("{name} (for {user})")).collect();
        Err(Error::input(format!("these variables are needed and not set: {}", names.join(", ")))
            .hint("set them in the environment or in .env"))
    }

    /// What must not stay in the files of a trial of `task`, longest first.
    pub fn secrets(&self, task: &Task, host: &Host) -> Vec<Secret> {
        let of_variables = self.secret_variables(task, host).into_iter().map(|(_, secret)| secret);
        let mut secrets = Vec::from_iter(of_variables.chain(self.provider_keys(host)));
        secrets.sort_by(|a, b| (b.expose().len(), a.expose()).cmp(&(a.expose().len(), b.expose())));
        secrets.dedup();
        secrets
    }

    /// The secrets that the task and the job themselves use, each with its variable's name.
    pub fn secret_variables(&self, task: &Task, host: &Host) -> Vec<(String, Secret)> {
        let secrets = self.task_values(task).chain(self.job_values()).filter_map(|(key, written)| {
            let (name, value) = match Template::parse(written) {
                Some(Template { name, fallback }) => (name, host.vars.get(name).map(String::as_str).or(fallback)?),
                None => (key, written),
            };
            let counts = (is_secret(key, value) || is_secret(name, value)) && value.len() >= MIN_SECRET_LENGTH;
            counts.then(|| (name.to_owned(), Secret::new(value)))
        });
        secrets.collect()
    }

    fn job_values(&self) -> impl Iterator<Item = (&str, &str)> {
        let verifier = Some(&self.verifier.env).filter(|_| !self.verifier.disable);
        let tables = self.arms.iter().map(|arm| &arm.env).chain([&self.environment.env]).chain(verifier);
        let headers = self.arms.iter().flat_map(|arm| header_templates(&arm.mcp_servers));
        tables.flatten().map(|(key, value)| (key.as_str(), value.as_str())).chain(headers)
    }

    /// The entries of the task's tables that this job uses, and does not replace with its own.
    fn task_values<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut tables = vec![(&task.environment.env, Some(&self.environment.env))];
        if self.runs_solution() {
            tables.push((&task.solution_env, None));
        }
        for verifier in task.steps.iter().map(|step| &step.verifier).filter(|_| !self.verifier.disable) {
            tables.push((&verifier.env, Some(&self.verifier.env)));
            tables.extend(verifier.separate.iter().map(|own| (&own.environment.env, Some(&self.environment.env))));
        }
        let entries = tables.into_iter().flat_map(|(own, job)| {
            own.iter().filter(move |(key, _)| !job.is_some_and(|job: &EnvTable| job.contains_key(*key)))
        });
        let headers = header_templates(&task.environment.mcp_servers).filter(|_| self.calls_model());
        entries.map(|(key, value)| (key.as_str(), value.as_str())).chain(headers)
    }
}

fn header_templates(servers: &[McpServer]) -> impl Iterator<Item = (&str, &str)> {
    let headers = servers.iter().filter_map(McpServer::headers).flatten();
    headers.flat_map(|(name, value)| Template::embedded(value).map(|template| (name.as_str(), template)))
}
