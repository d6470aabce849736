//! The files of a job folder: Harbor's, with our own data under one key, and our own plain files beside them.

mod agent_state;
mod amendment;
mod attempt;
mod checkpoint;
mod conditions;
mod disk;
mod end;
mod event;
mod exception;
mod excerpt;
mod folder;
mod hosts;
mod job;
mod journal;
mod live;
mod lock;
mod log_file;
mod operations;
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
mod upgrade;
mod variable;
mod view;
mod wake;
mod watch;

pub use agent_state::AgentState;
pub use amendment::{AmendedTrial, Amendment, Change, Decision, Fate, Ruling};
pub use attempt::{AsideReason, EarlierAttempt};
pub use checkpoint::{CheckpointRecord, LiveProcess, Parent, Regrade, RegradedWork};
pub use conditions::Conditions;
#[cfg(test)]
pub use disk::simulated as simulated_disk;
pub use disk::{
    check_disk, copy_tree, free_disk_mb, read_json, remove_if_present, require_room, sync, while_others_run,
    write_json, write_json_unsynced,
};
pub use end::{Cause, End};
pub use event::{Event, EventKind};
pub use exception::{Exception, ExceptionType, Owner};
pub use excerpt::{head, tail};
pub use folder::{JobDir, OpenJobDir, TrialDir};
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
pub use scrub::scrub_files;
pub use service::ServiceReadBack;
pub use shard::Shard;
pub use span::Span;
pub use spend::{ProviderFailure, Refusal, Spend, Unmetered, Usage};
pub use step::{InterimGrading, Phase, Preparation, StepRecord, StillProof};
pub use stopwatch::{Pause, Stopwatch};
pub use trial::TrialRecord;
pub use variable::{HeldValue, HeldVariables, differing_variables};
pub use view::{Failure, TrialStatus, TrialView};
pub use wake::{Wait, WaitReason, Wake, WakeOutcome};
pub use watch::{ExperimentRun, Finding, GradingWatch, Standing};

/// The version of the results, and of what commands print as JSON.
pub const FORMAT: u32 = 1;
/// That of `plan.json`. A release that cannot read a plan must not resume its job.
pub const PLAN_FORMAT: u32 = 2;

pub type Time = chrono::DateTime<chrono::Utc>;
