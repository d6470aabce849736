//! The values that a job and its tasks give their containers, and which of them come from the host.

use std::collections::{BTreeMap, BTreeSet};

use super::mask::{is_token, secret_in, visit_credentials, visit_mcp_credentials};
use super::template::Template;
use super::{Experiment, Host, Secret};
use crate::error::{Error, Result};
use crate::syntax::Vars;
use crate::task::{EnvTable, McpServer, Task};

impl Experiment {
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
                (true, Some(task)) => {
                    wanted.entry(name.to_owned()).or_default().insert(task.dir_name.clone());
                }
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

    /// Each of the host's variables that a table refers to, set or not, with the keys that it fills.
    pub fn referenced_variables(&self, tasks: &[Task]) -> BTreeMap<String, BTreeSet<String>> {
        let mut variables = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, written) in tasks.iter().flat_map(|task| self.task_values(task)).chain(self.job_values()) {
            if let Some(template) = Template::parse(written) {
                variables.entry(template.name.to_owned()).or_default().insert(key.to_owned());
            }
        }
        variables
    }

    /// What the job's own tables spell out and its folder does not keep, by key.
    pub fn secret_literals(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut literals = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, written) in self.job_values() {
            if let Some(literal) = secret_in(key, written) {
                literals.entry(key.to_owned()).or_default().insert(literal.to_owned());
            }
        }
        literals
    }

    /// The tokens among the options of the arms' classes and MCP servers, each with its key.
    pub fn secret_options(&self) -> Vec<(String, Secret)> {
        let mut tokens = Vec::new();
        let mut collect = |key: &str, value: &mut String| {
            if is_token(key, value) {
                tokens.push((key.to_owned(), Secret::new(value.as_str())));
            }
        };
        for arm in &self.arms {
            visit_credentials(&mut arm.agent.to_json()["kwargs"], &mut collect);
            visit_mcp_credentials(&mut arm.mcp_servers.clone(), &mut collect);
        }
        tokens
    }

    /// Every value that a table gives the task's containers, by its variable's name, or by its key if it has none.
    pub fn table_values(&self, task: &Task, host: &Host) -> Vec<(String, Secret)> {
        let values = self.task_values(task).chain(self.job_values()).filter_map(|(key, written)| {
            let Some(Template { name, fallback }) = Template::parse(written) else {
                return Some((key.to_owned(), Secret::new(written)));
            };
            let value = host.vars.get(name).map(String::as_str).or(fallback)?;
            Some((name.to_owned(), Secret::new(value)))
        });
        values.collect()
    }

    pub(super) fn env_tables_mut(&mut self) -> impl Iterator<Item = &mut EnvTable> {
        let of_arms = self.arms.iter_mut().map(|arm| &mut arm.env);
        of_arms.chain([&mut self.environment.env, &mut self.verifier.env])
    }

    fn job_values(&self) -> impl Iterator<Item = (&str, &str)> {
        let verifier = (!self.verifier.disable).then_some(&self.verifier.env);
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
        if !self.verifier.disable {
            for verifier in task.steps.iter().map(|step| &step.verifier) {
                tables.push((&verifier.env, Some(&self.verifier.env)));
                tables.extend(verifier.separate.iter().map(|own| (&own.environment.env, Some(&self.environment.env))));
            }
        }
        let entries = tables.into_iter().flat_map(|(own, job)| {
            own.iter().filter(move |(key, _)| !job.is_some_and(|job: &EnvTable| job.contains_key(*key)))
        });
        let servers = if self.calls_model() { task.environment.mcp_servers.as_slice() } else { &[] };
        entries.map(|(key, value)| (key.as_str(), value.as_str())).chain(header_templates(servers))
    }
}

fn header_templates(servers: &[McpServer]) -> impl Iterator<Item = (&str, &str)> {
    let headers = servers.iter().filter_map(McpServer::headers).flatten();
    headers.flat_map(|(name, value)| Template::embedded(value).map(|template| (name.as_str(), template)))
}
