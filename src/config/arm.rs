//! One arm of an experiment: an agent with its model and settings.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::differences::differences;
use super::{AgentOptions, ApiFormat, Feedback, OwnFiles, mask, seconds};
use crate::task::{AllowedHost, EnvTable, McpServer, Task};

/// The key of `kwargs` that names an arm.
pub(super) const NAME_KEY: &str = "arm";

/// Harbor's, for a task that names none.
const SKILLS_DIR: &str = "/runtime/skills";

/// The starts of a model's name that, in Harbor's and LiteLLM's spelling, only say how to reach it.
const ROUTES: &str = "azure azure_ai cerebras dashscope deepinfra deepseek fireworks_ai gemini groq hosted_vllm \
    litellm_proxy lm_studio minimax mistral moonshot nebius novita nvidia_nim openai openrouter perplexity sambanova \
    together_ai vercel_ai_gateway xai zai";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arm {
    /// Unique in its job.
    pub name: String,
    #[serde(serialize_with = "mask::serialize_agent")]
    pub agent: Box<dyn AgentOptions>,
    /// `provider/model`, or the model alone. Of the agents that call a model, only a class of the user's may lack one.
    pub model_name: Option<String>,
    /// As it was written, with its templates. Like the key's name, it may change while a job runs.
    #[serde(serialize_with = "mask::serialize_url", skip_serializing_if = "Option::is_none")]
    pub base_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_api_key_name: Option<String>,
    /// What those two came to when the arm joined its job. Absent if it calls no model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_api_format: Option<ApiFormat>,
    #[serde(serialize_with = "mask::serialize_env")]
    pub env: EnvTable,
    #[serde(rename = "override_timeout_sec", with = "seconds::optional")]
    pub override_timeout: Option<Duration>,
    #[serde(rename = "max_timeout_sec", with = "seconds::optional")]
    pub max_timeout: Option<Duration>,
    #[serde(rename = "override_setup_timeout_sec", with = "seconds::optional")]
    pub override_setup_timeout: Option<Duration>,
    #[serde(serialize_with = "mask::serialize_servers")]
    pub mcp_servers: Vec<McpServer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_allowed_hosts: Vec<AllowedHost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feedback: Option<Feedback>,
    /// Each skill's folder, by its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills: Option<OwnFiles>,
    /// As they were written, until they have been found.
    #[serde(skip)]
    pub written_skills: Vec<String>,
    /// The most trials that run at once of it, or of all the arms in its group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub n_concurrent: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency_group: Option<String>,
    /// The keys of the job file's `kwargs` that the agent does not know.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_options: Vec<String>,
}

/// Where an arm's requests go, and with which key. It does not depend on the job's other arms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provider {
    /// Where this variable is set, it gives the address.
    pub url_variable: Option<String>,
    /// The address otherwise, as it was written.
    #[serde(serialize_with = "mask::serialize_url")]
    pub base_url: Option<String>,
    /// Without one, no key is sent.
    pub key_variable: Option<String>,
}

impl Arm {
    /// Whatever the two are named, and whichever provider serves them.
    pub fn is_like(&self, other: &Self) -> bool {
        let nameless = |arm: &Self| serde_json::json!(Self { name: String::new(), ..arm.clone() });
        differences(&nameless(self), &nameless(other)).is_empty()
    }

    /// Its agent's files, and its skills.
    pub fn own_files(&self) -> impl Iterator<Item = &OwnFiles> {
        self.agent.own_files().into_iter().chain(&self.skills)
    }

    pub fn own_files_mut(&mut self) -> impl Iterator<Item = &mut OwnFiles> {
        self.agent.own_files_mut().into_iter().chain(&mut self.skills)
    }

    /// The folder in the container that holds the task's skills and its own, if there are any.
    pub fn skills_dir_in<'a>(&self, task: &'a Task) -> Option<&'a str> {
        task.environment.skills_dir.as_deref().or(self.skills.as_ref().map(|_| SKILLS_DIR))
    }

    /// Whether the trials of both count toward one `n_concurrent`.
    pub fn shares_pool_with(&self, other: &Self) -> bool {
        self.name == other.name
            || (self.concurrency_group.is_some() && self.concurrency_group == other.concurrency_group)
    }

    /// The task's servers and its own, which replace those of the same name.
    pub fn mcp_servers_in(&self, task: &Task) -> Vec<McpServer> {
        let all = task.environment.mcp_servers.iter().chain(&self.mcp_servers);
        BTreeMap::from_iter(all.map(|server| (&server.name, server.clone()))).into_values().collect()
    }

    /// What it speaks to its provider, if it calls a model.
    pub fn api_format(&self) -> Option<ApiFormat> {
        let spoken = self.agent.api_formats();
        let prefers_messages = self.model_prefix() == Some("anthropic") && spoken.contains(&ApiFormat::Messages);
        let usual = if prefers_messages { Some(ApiFormat::Messages) } else { spoken.first().copied() };
        self.model_api_format.or(usual)
    }

    /// The part of `model_name` before its first slash.
    pub fn model_prefix(&self) -> Option<&str> {
        self.model_name.as_ref()?.split_once('/').map(|(provider, _)| provider)
    }

    /// `model_name` without its provider, as Harbor's files name the model.
    pub fn model(&self) -> Option<&str> {
        let name = self.model_name.as_deref()?;
        Some(name.split_once('/').map_or(name, |(_, model)| model))
    }

    /// The model's name with and without its provider.
    pub fn model_names(&self) -> impl Iterator<Item = &str> {
        [self.model_name.as_deref(), self.model()].into_iter().flatten()
    }

    /// What requests call the model, where nothing else is known: a vendor is part of the name, and a route is not.
    pub fn usual_request_model(&self) -> Option<&str> {
        let is_routed = match self.model_prefix() {
            Some("anthropic") => self.api_format() == Some(ApiFormat::Messages),
            provider => ROUTES.split_whitespace().any(|route| Some(route) == provider),
        };
        if is_routed { self.model() } else { self.model_name.as_deref() }
    }

    /// What requests call the model at a provider that lists `listed`: `usual`, unless only the other name is there.
    pub fn request_model<'a>(&'a self, usual: &'a str, listed: &[String]) -> &'a str {
        // A list has neither what only the client reads, such as `[1m]`, nor a router's variants, such as `:nitro`.
        let is_listed = |name: &&str| listed.iter().any(|it| it == name || name.split(['[', ':']).next() == Some(it));
        [usual].into_iter().chain(self.model_names()).find(is_listed).unwrap_or(usual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendor_stays_in_the_name_and_a_route_does_not_unless_the_providers_list_says_otherwise() {
        for (given, listed, asked) in [
            ("gpt", "", "gpt"),
            ("openai/gpt", "", "gpt"),
            ("openai/gpt", "gpt openai/gpt", "gpt"),
            ("openai/gpt", "openai/gpt", "openai/gpt"),
            ("Qwen/Qwen3", "", "Qwen/Qwen3"),
            ("Qwen/Qwen3", "Qwen3 Qwen/Qwen3", "Qwen/Qwen3"),
            ("my-proxy/gpt", "gpt", "gpt"),
            ("openrouter/openai/gpt", "other", "openai/gpt"),
            ("hosted_vllm/Qwen/Qwen3", "", "Qwen/Qwen3"),
            ("deepseek/chat", "", "chat"),
            ("deepseek/chat", "deepseek/chat", "deepseek/chat"),
            ("deepseek/chat:nitro", "deepseek/chat", "deepseek/chat:nitro"),
            ("openai/gpt[1m]", "gpt", "gpt[1m]"),
            ("openai/gpt[1m]", "openai/gpt", "openai/gpt[1m]"),
        ] {
            let arm = Arm { model_name: Some(given.into()), ..Arm::default() };
            let listed = Vec::from_iter(listed.split(' ').map(str::to_owned));
            assert_eq!(arm.request_model(arm.usual_request_model().unwrap(), &listed), asked, "{given} {listed:?}");
        }
    }
}
