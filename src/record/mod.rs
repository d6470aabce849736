//! The files of a job folder: Harbor's, with our own data under one key, and our own plain files beside them.

mod codex_events;
mod event;
mod exception;
mod folder;
mod job;
mod journal;
mod live;
mod lock;
mod log_file;
mod result;
mod scrub;
mod shard;
mod spend;
mod state_file;
mod trajectory;
mod trial;

pub use codex_events::{CodexEvent, CodexEvents, Tool, last_message, summarize_wake, tail};
pub use event::{Event, EventKind};
pub use exception::{Exception, Fault};
pub use folder::{JobDir, TrialDir, read_json, write_json};
pub use job::{ImageRecord, JobPlan, MergedPart, PartOf, PlannedTrial, Provenance};
pub use journal::Journal;
pub use live::{Live, Stage};
pub use lock::RunnerLock;
pub use log_file::LogFile;
pub use result::{AgentInfo, AgentResult, ModelInfo, Rewards, StepResult, TrialResult, VerifierResult, headline};
pub use scrub::Scrubber;
pub use shard::Shard;
pub use spend::{ProviderFailure, Refusal, Spend, Unmetered, Usage};
pub use trajectory::write_trajectory;
pub use trial::*;

/// The version of everything that we write into a job folder.
pub const FORMAT: u32 = 1;

pub type Time = chrono::DateTime<chrono::Utc>;
