//! The files of a job folder: Harbor's, with our own data under one key, and our own plain files beside them.

mod agent_state;
mod amendment;
mod checkpoint;
mod conditions;
mod disk;
mod end;
mod event;
mod exception;
mod excerpt;
mod folder;
pub mod format_1;
mod hosts;
mod job;
mod journal;
mod live;
mod lock;
mod log_file;
mod result;
mod rewards;
mod scrub;
mod service;
mod shard;
mod span;
mod spend;
mod standing;
mod state_file;
mod step;
mod stopwatch;
mod trial;
mod wake;
mod watch;

pub use agent_state::AgentState;
pub use amendment::{AmendedTrial, Amendment, Change, Decision, Fate, Ruling};
pub use checkpoint::{CheckpointRecord, LiveProcess, Parent, Regrade};
pub use conditions::Conditions;
#[cfg(test)]
pub use disk::simulated as simulated_disk;
pub use disk::{
    check_disk, free_disk_mb, read_json, remove_if_present, require_room, sync, while_others_run, write_json,
};
pub use end::{Cause, End};
pub use event::{Event, EventKind};
pub use exception::{Exception, ExceptionType, Owner};
pub use excerpt::{head, tail};
pub use folder::{JobDir, TrialDir};
pub use hosts::{Hosts, Requests};
pub use job::{
    AgentIdentity, ArmProviders, Derivation, Derived, ImageRecord, JobPlan, MergedPart, PartOf, PlannedTask,
    PlannedTrial, Provenance, TaskImages,
};
pub use journal::Journal;
pub use live::{Live, Stage};
pub use lock::RunnerLock;
pub use log_file::LogFile;
pub use result::{AgentInfo, AgentResult, ModelInfo, StepResult, TrialResult, VerifierResult};
pub use rewards::{Rewards, headline, is_full};
pub use scrub::Scrubber;
pub use service::ServiceReadBack;
pub use shard::Shard;
pub use span::Span;
pub use spend::{ProviderFailure, Refusal, Spend, Unmetered, Usage};
pub use step::{InterimGrading, Phase, Preparation, StepRecord, StillProof};
pub use stopwatch::{Pause, Stopwatch};
pub use trial::{EarlierAttempt, TrialRecord};
pub use wake::{Wait, WaitReason, Wake, WakeOutcome};
pub use watch::{ExperimentRun, Finding, GradingWatch, Standing};

/// The version of everything that we write into a job folder.
pub const FORMAT: u32 = 1;

pub type Time = chrono::DateTime<chrono::Utc>;
