//! What the runner and the bridge say to each other, in lines of JSON. Both sides ship together.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::agent::events::Event;
use crate::config::ApiFormat;
use crate::syntax::Vars;
use crate::task::McpServer;
use crate::warden::{Blob, Control};

/// Below the size of a warden's longest message.
const CHUNK_BYTES: usize = 1 << 20;

/// The first three are each answered by [`Report::Done`].
#[derive(Serialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Order<'a> {
    Build(&'a Build),
    SetUp {
        user: Option<&'a str>,
        /// The container has been set up before, by a bridge that is gone.
        again: bool,
    },
    Run(&'a Run),
    Cancel,
    Answer {
        id: u64,
        #[serde(flatten)]
        answer: Answer,
    },
}

#[derive(Serialize)]
pub struct Build {
    pub class: Value,
    pub kwargs: Map<String, Value>,
    /// As LiteLLM must be told it to reach the gateway, and as the user wrote it.
    pub model: String,
    pub given_model: Option<String>,
    pub api_format: Option<ApiFormat>,
    /// The arm's `env`.
    pub env: Vars,
    /// For the bridge itself.
    pub variables: Vars,
    pub own_modules: Vec<String>,
    pub own_packages: Vec<String>,
    pub trial: TrialFacts,
}

#[derive(Default, Serialize)]
pub struct TrialFacts {
    pub name: String,
    pub task: String,
    pub workdir: Option<String>,
    pub path: String,
    /// For a shell that is started before the agent's phase, and lasts into it.
    pub shell_variables: Vars,
    pub skills_dir: Option<String>,
    pub mcp_servers: Vec<McpServer>,
}

#[derive(Serialize)]
pub struct Run {
    pub user: Option<String>,
    pub thread: String,
    /// The phase's whole task, and what of it is new to the conversation.
    pub instruction: String,
    pub prompt: String,
    /// Absent if the conversation is a new one.
    pub goes_on: Option<GoesOn>,
    /// What the conversation's last wake saved of it.
    pub changes: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GoesOn {
    Interrupted,
    Rejected,
}

#[derive(Default, Serialize)]
pub struct Answer {
    pub output: String,
    pub status: i32,
    /// The class gets it as a `RuntimeError`.
    pub error: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "say", rename_all = "snake_case")]
pub enum Report {
    Call {
        id: u64,
        call: Call,
    },
    /// The class no longer waits for this call.
    Abandon {
        id: u64,
    },
    Event {
        event: Event,
    },
    Done {
        error: Option<String>,
        about: Option<About>,
    },
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Call {
    Exec(Exec),
    /// With an empty `name`, the content of a folder.
    Upload {
        source: String,
        folder: String,
        name: String,
    },
    Download {
        source: String,
        target: PathBuf,
    },
}

#[derive(Deserialize)]
pub struct Exec {
    /// Shell code, as Harbor's interface has it.
    pub command: String,
    pub cwd: Option<String>,
    pub env: Vars,
    pub user: Option<String>,
    pub timeout_sec: Option<f64>,
    /// Of a longer output, the end is kept.
    pub kept_bytes: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    pub version: Option<String>,
    /// Whether it can go on with a conversation.
    pub resumes: bool,
    /// Whether a program in the task's container does its work.
    pub is_installed: bool,
}

impl Order<'_> {
    pub fn line(&self) -> Vec<u8> {
        (serde_json::json!(self).to_string() + "\n").into_bytes()
    }

    pub fn controls(&self) -> Vec<Control> {
        self.line().chunks(CHUNK_BYTES).map(|chunk| Control::Stdin { bytes: Blob(chunk.to_vec()) }).collect()
    }
}

impl Answer {
    pub fn error(message: impl ToString) -> Self {
        Self { error: Some(message.to_string()), ..Self::default() }
    }
}
