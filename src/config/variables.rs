//! The values that a job and its tasks give their containers, and which of them come from the host.

use std::collections::{BTreeMap, BTreeSet};

use super::credential::{is_secret_literal, scope_of_key};
use super::mask::{is_mask, is_token, visit_credentials};
use super::secret::MASK;
use super::secrets::mask_of;
use super::template::Template;
use super::{Experiment, Host, Secret, var};
use crate::error::{Error, Result};
use crate::syntax::Vars;
use crate::task::{EnvTable, McpServer, Task};

/// What a task gets for a provider's key under the scripted model.
pub const REHEARSAL_KEY: &str = "no-key-under-the-scripted-model";
/// Each has its key in `NAME_API_KEY`.
const PROVIDERS: &str = "ANTHROPIC AZURE AZURE_AI AZURE_OPENAI CEREBRAS CODEX COHERE DASHSCOPE DEEPINFRA DEEPSEEK \
    FIREWORKS FIREWORKS_AI GEMINI GOOGLE GROQ LITELLM LITELLM_PROXY LLM MINIMAX MISTRAL MOONSHOT OPENAI OPENROUTER \
    PERPLEXITY TOGETHER TOGETHERAI XAI ZAI";
const OTHER_PROVIDER_KEYS: [&str; 3] = ["ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_OAUTH_TOKEN"];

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
            let literal = Template::parse(written).map_or(Some(written), |template| template.fallback);
            if let Some(literal) = literal.filter(|it| !it.is_empty() && is_secret_literal(key, it)) {
                literals.entry(key.to_owned()).or_default().insert(literal.to_owned());
            }
        }
        literals
    }

    /// The tokens among the options of the arms' classes, each with its key.
    pub fn secret_options(&self) -> Vec<(String, Secret)> {
        let mut tokens = Vec::new();
        for arm in &self.arms {
            visit_credentials(&mut arm.agent.to_json()["kwargs"], &mut |key, value| {
                if is_token(key, value) {
                    tokens.push((key.to_owned(), Secret::new(value.as_str())));
                }
            });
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

    /// A secret that the host has under the same name, or as a provider's key, becomes a template for a resume.
    pub(super) fn refer_to_host_secrets(&mut self, host: &Host) {
        for (key, value) in self.env_tables_mut().flatten() {
            let names = [key.as_str(), var::OPENAI_API_KEY, var::ANTHROPIC_API_KEY];
            let name = names.into_iter().find(|name| host.vars.get(*name) == Some(value));
            if let Some(name) = name
                && !value.is_empty()
                && is_secret_literal(key, value)
            {
                *value = format!("${{{name}}}");
            }
        }
    }

    /// The scripted model promises no cost, so no judge of a task's may get a key.
    pub fn withhold_keys_if_scripted(&mut self, host: &mut Host) {
        if self.scripted_model.is_none() {
            return;
        }
        let named = Vec::from_iter(self.arms.iter().filter_map(|arm| arm.model_api_key_name.clone()));
        let is_key_name = |name: &String| {
            let provider = name.strip_suffix("_API_KEY").unwrap_or_default();
            let is_usual = PROVIDERS.split_whitespace().any(|known| known == provider);
            is_usual || OTHER_PROVIDER_KEYS.contains(&name.as_str()) || named.contains(name)
        };
        let keys = host.provider_vars.iter().filter(|(name, _)| is_key_name(name)).map(|(_, key)| key.trim());
        let keys = Vec::from_iter(keys.filter(|key| scope_of_key(key).is_some()));
        for (name, value) in self.env_tables_mut().flatten().chain(&mut host.vars) {
            let is_key = is_key_name(name) || keys.iter().any(|key| value.contains(key));
            let literal = Template::parse(value).map_or(Some(value.as_str()), |template| template.fallback);
            if is_key && literal.is_some_and(|literal| !literal.is_empty()) {
                REHEARSAL_KEY.clone_into(value);
            }
        }
    }

    /// Fills in, from variables of the same names, the secrets that were masked when this was stored.
    pub fn restore_secrets(&mut self, vars: &Vars) -> Result<()> {
        let mut missing = BTreeSet::new();
        for (name, value) in self.env_tables_mut().flatten().filter(|(_, value)| *value == MASK) {
            if let Some(secret) = vars.get(name) {
                value.clone_from(secret);
            } else {
                missing.insert(name.clone());
            }
        }
        refuse_missing(missing)
    }

    /// The same for the options of classes. Each is taken from whichever variable has that very value.
    pub fn restore_secret_options(&mut self, vars: &Vars) -> Result<()> {
        let mut missing = BTreeSet::new();
        for arm in &mut self.arms {
            let mut stored = arm.agent.to_json();
            let Some(kwargs) = stored.get_mut("kwargs") else { continue };
            visit_credentials(kwargs, &mut |key, value| {
                if let Some(secret) = vars.values().find(|secret| mask_of(secret) == *value) {
                    value.clone_from(secret);
                } else if is_mask(value) {
                    missing.insert(key.to_uppercase());
                }
            });
            let mut restored = arm.agent.read_json(&stored)?;
            if let Some(located) = arm.agent.own_files()
                && let Some(files) = restored.own_files_mut()
            {
                files.clone_from(located);
            }
            arm.agent = restored;
        }
        refuse_missing(missing)
    }

    fn env_tables_mut(&mut self) -> impl Iterator<Item = &mut EnvTable> {
        let of_arms = self.arms.iter_mut().map(|arm| &mut arm.env);
        of_arms.chain([&mut self.environment.env, &mut self.verifier.env])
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
        if !self.verifier.disable {
            for verifier in task.steps.iter().map(|step| &step.verifier) {
                tables.push((&verifier.env, Some(&self.verifier.env)));
                tables.extend(verifier.separate.iter().map(|own| (&own.environment.env, Some(&self.environment.env))));
            }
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

fn refuse_missing(missing: BTreeSet<String>) -> Result<()> {
    if missing.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(missing).join(", ");
    Err(Error::input(format!("the job's folder does not keep the secret value of {names}"))
        .hint(format!("set {names} in the environment or in .env, as when the job started")))
}
