//! Keeps the providers' keys from the tasks of a job with the scripted model.

use super::credential::scope_of_key;
use super::template::Template;
use super::{Experiment, Host};

/// What a task gets for a provider's key under the scripted model.
pub const REHEARSAL_KEY: &str = "no-key-under-the-scripted-model";
/// Each has its key in `NAME_API_KEY`.
const PROVIDERS: &str = "ANTHROPIC AZURE AZURE_AI AZURE_OPENAI CEREBRAS CODEX COHERE DASHSCOPE DEEPINFRA DEEPSEEK \
    FIREWORKS FIREWORKS_AI GEMINI GOOGLE GROQ LITELLM LITELLM_PROXY LLM MINIMAX MISTRAL MOONSHOT OPENAI OPENROUTER \
    PERPLEXITY TOGETHER TOGETHERAI XAI ZAI";
const OTHER_PROVIDER_KEYS: [&str; 3] = ["ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_OAUTH_TOKEN"];

impl Experiment {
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
            if is_key && Template::literal(value).is_some() {
                REHEARSAL_KEY.clone_into(value);
            }
        }
    }
}
