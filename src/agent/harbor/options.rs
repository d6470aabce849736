//! Which of Harbor's classes an arm runs, and with which `kwargs`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::sources::modules_of;
use crate::agent::pacing::{IDLE_LIMIT, IDLE_LIMITS, IDLE_OPTION};
use crate::config::{AgentOptions, ApiFormat, Host, IMPORT_PATH_KEY, OWN_CLASS, OwnFiles, Secret, Setting, user_path};
use crate::error::Result;
use crate::runtime::Part;
use crate::syntax::Field;

pub const TERMINUS: &str = "terminus-2";
pub const CLAUDE_CODE: &str = "claude-code";
pub const MINI_SWE_AGENT: &str = "mini-swe-agent";

/// Those whose programs are staged, each with its class.
const STAGED: [(&str, &str); 3] = [
    (TERMINUS, "harbor.agents.terminus_2.terminus_2:Terminus2"),
    (CLAUDE_CODE, "harbor.agents.installed.claude_code:ClaudeCode"),
    (MINI_SWE_AGENT, "harbor.agents.installed.mini_swe_agent:MiniSweAgent"),
];
/// The others of the pinned Harbor, but for `codex`, `oracle` and `nop`, which are ours.
const OTHERS: &str = "acp aider antigravity-cli antigravity-sdk cline-cli code-puppy computer-1 copilot-cli cortex-code \
    cursor-cli deerflow devin dspy-rlm eve fabric fx fx-dev gemini-cli goose grok-build hermes junie kimi-cli kimi-code \
    langgraph mcode mimo muse-code nemo-agent openclaw opencode opencode-v2 openhands openhands-sdk pi qwen-coder \
    rovodev-cli strands swe-agent trae-agent vibe";

/// The keys that are the runner's. The class gets all others.
const OPTIONS: &[Setting] = &[
    Setting::new("with", "Python packages that the class needs"),
    Setting::new("continue_mode", "Whether rejected work goes on in the same conversation")
        .variable("HB_CONTINUE_MODE"),
    IDLE_OPTION,
];
/// At any depth, these would give the class a key or lead it past the gateway.
const PROVIDER_KEYS: [&str; 3] = ["api_key", "api_base", "base_url"];
/// Where the files that `kwargs` name are among the agent's own.
const KWARG_FILES: &str = ".kwargs";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HarborOptions {
    pub name: String,
    /// Of a class of the user's.
    pub import_path: Option<String>,
    pub kwargs: Map<String, Value>,
    /// What pip is asked for.
    pub with: Vec<String>,
    /// Whether rejected work goes on in the conversation that led to it.
    pub same_conversation: bool,
    /// Whether the user has asked for the opposite, which under timed gradings is not the default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub new_conversation: bool,
    pub idle_wake_limit: u32,
    pub files: Option<OwnFiles>,
    /// The keys whose files are yet to be found.
    #[serde(skip)]
    changed_keys: BTreeSet<String>,
}

impl HarborOptions {
    pub fn of_each_agent() -> impl Iterator<Item = Self> {
        let names = STAGED.into_iter().map(|(name, _)| name).chain(OTHERS.split_whitespace()).chain([OWN_CLASS]);
        names.map(|name| Self {
            name: name.to_owned(),
            import_path: None,
            kwargs: Map::new(),
            with: Vec::new(),
            same_conversation: false,
            new_conversation: false,
            idle_wake_limit: IDLE_LIMIT,
            files: None,
            changed_keys: BTreeSet::new(),
        })
    }

    /// Whether it is one of those that are tested here, so that we know how it behaves.
    pub fn is_well_known(&self) -> bool {
        self.well_known_class().is_some()
    }

    fn well_known_class(&self) -> Option<&'static str> {
        STAGED.iter().find(|(name, _)| *name == self.name).map(|(_, class)| *class)
    }

    /// The program that is staged, so that the class need not install it. Another version it has to install.
    pub fn staged_program(&self) -> Option<Part> {
        let installs = self.kwargs.contains_key("version") || self.kwargs.get("skip_install") == Some(&json!(false));
        match self.name.as_str() {
            CLAUDE_CODE if !installs => Some(Part::ClaudeCode),
            MINI_SWE_AGENT if !installs => Some(Part::MiniSweAgent),
            _ => None,
        }
    }

    /// As the class gets them, with the files that they name at their staged places.
    pub fn kwargs_of_class(&self) -> Map<String, Value> {
        let mut kwargs = self.kwargs.clone();
        if self.staged_program().is_some() {
            kwargs.insert("skip_install".to_owned(), true.into());
        }
        let Some(files) = &self.files else { return kwargs };
        for place in files.sources.keys() {
            if let Some(key) = kwarg_of_place(place) {
                kwargs.insert(key.to_owned(), format!("{}/{place}", Part::Files(files.clone()).path()).into());
            }
        }
        kwargs
    }

    fn set_kwarg(&mut self, key: &str, field: &Field) -> Result<()> {
        let value =
            serde_json::to_value(field.value).map_err(|_| field.expected("text, a number, a list or a table"))?;
        if let Some(found) = provider_key_in(&json!({key: value})) {
            return Err(field
                .error(format!("sets `{found}`, but only the gateway talks to the provider"))
                .hint("use the arm's `base_url` and `model_api_key_name`, or --base-url and --api-key-name"));
        }
        self.kwargs.insert(key.to_owned(), value);
        Ok(())
    }
}

impl AgentOptions for HarborOptions {
    fn name(&self) -> &str {
        &self.name
    }

    fn import_path(&self) -> Option<&str> {
        self.import_path.as_deref().or(self.well_known_class())
    }

    fn api_formats(&self) -> &'static [ApiFormat] {
        if self.name == CLAUDE_CODE {
            &[ApiFormat::Messages]
        } else if self.kwargs.get("use_responses_api") == Some(&json!(true)) {
            &[ApiFormat::Responses]
        } else {
            &ApiFormat::ALL
        }
    }

    fn chooses_api_format(&self) -> bool {
        !self.is_well_known()
    }

    fn needs_model(&self) -> bool {
        self.name != OWN_CLASS
    }

    fn options(&self) -> &'static [Setting] {
        OPTIONS
    }

    fn passes_other_keys_on(&self) -> bool {
        true
    }

    fn set(&mut self, key: &str, field: &Field) -> Result<()> {
        self.changed_keys.insert(key.to_owned());
        match key {
            IMPORT_PATH_KEY if self.name == OWN_CLASS => self.import_path = Some(import_path(field)?),
            "with" if field.value.is_string() => self.with = vec![requirement(field)?],
            "with" => self.with = field.list(requirement)?,
            "continue_mode" => {
                self.same_conversation = field.choice(&[("same-conversation", true), ("new-conversation", false)])?;
                self.new_conversation = !self.same_conversation;
            }
            "idle_wake_limit" => self.idle_wake_limit = field.whole(IDLE_LIMITS)?,
            _ => self.set_kwarg(key, field)?,
        }
        Ok(())
    }

    fn find_files(&mut self, host: &Host, keys: &[Secret]) -> Result<()> {
        let changed = std::mem::take(&mut self.changed_keys);
        if changed.is_empty() {
            return Ok(());
        }
        let mut sources = match &self.import_path {
            Some(class) if changed.contains(IMPORT_PATH_KEY) => modules_of(class, host, !self.with.is_empty())?,
            _ => BTreeMap::new(),
        };
        let may_name_a_file = |key: &str| key == "config" || key.ends_with("_path") || key.ends_with("_file");
        let kwargs = self.kwargs.iter().filter(|(key, _)| changed.contains(*key));
        for (key, value) in kwargs.filter(|(key, _)| may_name_a_file(key) && !key.contains('/')) {
            // Anything else may be a path in the container, or no path at all.
            let file = value.as_str().and_then(|text| user_path(text, &host.vars).ok()).filter(|path| path.is_file());
            if let Some(file) = &file
                && let Some(name) = file.file_name().and_then(|name| name.to_str())
            {
                sources.insert(format!("{KWARG_FILES}/{key}/{name}"), file.clone());
            }
        }
        self.files = match self.files.take() {
            Some(mut files) => {
                files.sources.retain(|place, _| !changed.contains(key_of_place(place)));
                Some(files.with_changed(sources, keys)?)
            }
            None => Some(OwnFiles::read(sources, keys)?),
        };
        self.files.take_if(|files| files.sources.is_empty());
        Ok(())
    }

    fn own_files(&self) -> Option<&OwnFiles> {
        self.files.as_ref()
    }

    fn own_files_mut(&mut self) -> Option<&mut OwnFiles> {
        self.files.as_mut()
    }

    fn forget_own_files(&mut self) {
        let places = self.files.iter().flat_map(|files| files.sources.keys());
        self.changed_keys.extend(places.map(|place| key_of_place(place).to_owned()));
    }

    fn kwargs(&self) -> Value {
        let mut kwargs = json!(self.kwargs);
        if !self.with.is_empty() {
            kwargs["with"] = json!(self.with);
        }
        if self.same_conversation {
            kwargs["continue_mode"] = "same_conversation".into();
        } else if self.new_conversation {
            kwargs["continue_mode"] = "new_conversation".into();
        }
        if self.idle_wake_limit != IDLE_LIMIT {
            kwargs["idle_wake_limit"] = self.idle_wake_limit.into();
        }
        kwargs
    }
}

/// The option that has brought the file at this place.
fn key_of_place(place: &str) -> &str {
    kwarg_of_place(place).unwrap_or(IMPORT_PATH_KEY)
}

/// `None` for a module of the class's.
fn kwarg_of_place(place: &str) -> Option<&str> {
    match Vec::from_iter(place.split('/'))[..] {
        [KWARG_FILES, key, _] => Some(key),
        _ => None,
    }
}

fn import_path(field: &Field) -> Result<String> {
    let written = field.word()?.trim().to_owned();
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    match written.split_once(':') {
        Some((module, class)) if module.split('.').all(is_name) && !module.ends_with(".py") && is_name(class) => {
            Ok(written)
        }
        _ => Err(field.expected("module:Class").hint("for the class MyAgent in my/agent.py, write my.agent:MyAgent")),
    }
}

/// A project of the index, with extras and versions. A path or an address could change without the job's knowing.
fn requirement(field: &Field) -> Result<String> {
    let written = field.word()?.trim().to_owned();
    let is_plain = written.starts_with(|c: char| c.is_ascii_alphanumeric())
        && written.chars().all(|c| c.is_ascii_alphanumeric() || "._-[],<>=!~*+ ".contains(c))
        && ![".whl", ".tar.gz", ".zip", ".txt"].iter().any(|ending| written.ends_with(ending));
    if is_plain { Ok(written) } else { Err(field.expected("a package such as httpx or 'rich>=13'")) }
}

fn provider_key_in(value: &Value) -> Option<&str> {
    if let Value::Array(items) = value {
        return items.iter().find_map(provider_key_in);
    }
    for (key, inner) in value.as_object()? {
        if PROVIDER_KEYS.contains(&key.as_str()) && !inner.is_null() {
            return Some(key);
        }
        if let Some(found) = provider_key_in(inner) {
            return Some(found);
        }
    }
    None
}
