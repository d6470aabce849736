//! The files of a job folder: Harbor's, with our own data under one key, and our own plain files beside them.

mod agent_state;
mod amendment;
mod attempt;
mod audit;
mod calls;
mod checkpoint;
mod conditions;
mod cost;
mod disk;
mod end;
mod event;
mod exception;
mod excerpt;
mod folder;
mod hosts;
mod job;
mod journal;
mod kept_folder;
mod live;
mod lock;
mod log_file;
mod naming;
mod operations;
mod pressure;
mod process_reward;
mod proof;
mod request;
mod result;
mod rewards;
mod round;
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
pub use audit::{Answer, MemoryUse, Probe, ProbeRun, StepAudit, is_same_reward};
pub use calls::{Call, CallEnd, CallLog, CallStart};
pub use checkpoint::{CheckpointRecord, LiveProcess, Parent, Regrade, RegradedWork};
pub use conditions::Conditions;
pub use cost::{Cost, CostBasis};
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
    Provenance, TaskImages,
};
pub use journal::Journal;
pub use kept_folder::KeptFolder;
pub use live::{Live, Stage};
pub use lock::RunnerLock;
pub use log_file::LogFile;
pub use naming::{Naming, PlannedTrial};
pub use pressure::CpuPressure;
pub use process_reward::{PROCESS_REWARD_FILES, ProcessReward};
pub use proof::{FirstGrading, RestoreProof};
pub use request::{Metering, ModelRequest};
pub use result::{AgentInfo, AgentResult, ModelInfo, StepResult, TrialResult, VerifierResult};
pub use rewards::{Rewards, headline, is_full, total};
pub use round::{Round, RoundGrading, RoundKind, next_round, result_of, rewards_of};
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
pub use wake::{Mishap, Wait, WaitReason, Wake, WakeOutcome};
pub use watch::{ExperimentRun, Finding, GradingWatch, Leak, Standing};

/// The version of the results, and of what commands print as JSON.
pub const FORMAT: u32 = 1;
/// That of `plan.json`. A release that cannot read a plan must not resume its job.
pub const PLAN_FORMAT: u32 = 2;

pub type Time = chrono::DateTime<chrono::Utc>;
