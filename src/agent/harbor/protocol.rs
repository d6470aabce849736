//! What the runner and the bridge say to each other, in lines of JSON. Both sides ship together.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::facts::{NetworkFacts, TimeFacts, TrialFacts};
use crate::agent::Profile;
use crate::agent::events::Event;
use crate::config::ApiFormat;
use crate::syntax::Vars;
use crate::warden::{Blob, Control};

/// Below the size of a warden's longest message.
const CHUNK_BYTES: usize = 1 << 20;
/// The bridge writes it to its stderr before it says that an order is done.
pub const END_OF_LOG: u8 = 0;

/// The first three are each answered by [`Report::Done`].
#[derive(Serialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Order<'a> {
    Build(&'a Build),
    SetUp {
        user: Option<&'a str>,
        network: NetworkFacts,
        /// The container has been set up before, by a bridge that is gone.
        again: bool,
    },
    Run(&'a Run),
    Cancel,
    /// A timed grading begins. The class's event loop stands until `GoOn`.
    Hold,
    GoOn {
        time: TimeFacts,
    },
    Answer {
        id: u64,
        /// The reading of the agent's clock.
        active_sec: f64,
        #[serde(flatten)]
        answer: Answer,
    },
}

#[derive(Serialize)]
pub struct Build {
    pub class: Value,
    pub kwargs: Map<String, Value>,
    pub model: Option<Model>,
    /// The arm's `env`.
    pub env: Vars,
    /// For the bridge itself.
    pub variables: Vars,
    pub own_modules: Vec<String>,
    pub own_packages: Vec<String>,
    pub trial: TrialFacts,
}

#[derive(Serialize)]
pub struct Model {
    /// As the user wrote it, and as requests must call it.
    pub given: String,
    pub requested: String,
    pub api_format: Option<ApiFormat>,
    pub is_format_named: bool,
}

#[derive(Serialize)]
pub struct Run {
    pub user: Option<String>,
    pub network: NetworkFacts,
    pub thread: String,
    /// The phase's whole task, and what of it is new to the conversation.
    pub instruction: String,
    pub prompt: String,
    /// Absent if the conversation is a new one.
    pub goes_on: Option<GoesOn>,
    /// The conversation's last wake, and what each wake up to that one saved of it.
    pub after: Option<String>,
    pub changes: Vec<Vec<Value>>,
    pub time: TimeFacts,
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
    /// The order has failed by no fault of the class's.
    Fault {
        message: String,
    },
    Done(Done),
}

#[derive(Deserialize)]
pub struct Done {
    pub error: Option<String>,
    pub traceback: Option<String>,
    pub about: Option<About>,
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
        service: Option<String>,
        source: String,
        target: PathBuf,
    },
    ShareLogs,
}

#[derive(Deserialize)]
pub struct Exec {
    /// Shell code, as Harbor's interface has it.
    pub command: String,
    /// Absent for the main container.
    pub sidecar: Option<String>,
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
    /// Whether a new bridge may lack what it needs for that.
    pub may_forget: bool,
    /// Whether a program in the task's container does its work.
    pub is_installed: bool,
    /// Whether it is not one of Harbor's.
    pub is_users: bool,
    pub profile: Profile,
}

impl Order<'_> {
    pub fn line(&self) -> Vec<u8> {
        (serde_json::json!(self).to_string() + "\n").into_bytes()
    }

    pub fn controls(&self) -> Vec<Control> {
        self.line().chunks(CHUNK_BYTES).map(|chunk| Control::Stdin { bytes: Blob(chunk.to_vec()) }).collect()
    }
}

impl Done {
    /// The error, and below it the traceback.
    pub fn failure(&self) -> Option<String> {
        let error = self.error.as_ref()?;
        Some(self.traceback.as_ref().map_or_else(|| error.clone(), |traceback| format!("{error}\n{traceback}")))
    }
}

impl Answer {
    pub fn error(message: impl ToString) -> Self {
        Self { error: Some(message.to_string()), ..Self::default() }
    }
}
