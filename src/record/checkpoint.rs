//! What a trial's record says of its checkpoints, and of the one that it was made from.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FirstGrading, Span, Spend, Time};

/// A checkpoint exists once the record lists it. Its content is in the trial's `checkpoints` folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckpointRecord {
    pub name: String,
    pub taken_at: Time,
    /// The index of its step.
    pub step: usize,
    /// The agent's time until then, over all steps.
    pub agent_sec: f64,
    pub took_sec: f64,
    /// Of the files that differ from the image.
    pub changed_bytes: u64,
    /// What it added to the job's folder.
    pub stored_bytes: u64,
    /// What was alive, and is not in a restored container.
    pub processes: Vec<LiveProcess>,
    /// What it could not hold, in words.
    pub left_out: Vec<String>,
    /// Why it was not taken.
    pub missed: Option<String>,
    pub reward: Option<f64>,
    /// Whether the trial's parent took it.
    pub inherited: bool,
    /// What the agent says about this point.
    pub about: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveProcess {
    pub service: String,
    /// False for one of the task's.
    pub of_agent: bool,
    pub command: String,
}

/// The trial whose work a fork goes on with, or a regrade grades.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Parent {
    pub job: String,
    pub job_id: uuid::Uuid,
    pub trial: String,
    /// The checkpoint's name.
    pub point: String,
    /// What had been paid for by then. It is not part of this trial's spend.
    pub spend: Spend,
    /// The parent's own reward.
    pub reward: Option<f64>,
}

/// What a trial that runs no agent is to grade.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Regrade {
    /// The checkpoint of each step.
    pub of_steps: Vec<String>,
    /// Earlier checkpoints that are yet to be graded, each for a reward of its own.
    pub due: Vec<String>,
    /// By step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub first: Vec<FirstGrading>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<RegradedWork>,
}

/// What the work took where it was done.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RegradedWork {
    pub spend: Spend,
    pub span: Span,
    pub setup: Vec<Span>,
}

impl CheckpointRecord {
    /// The container as the agent found it. It only serves to tell the agent's changes from the task's.
    pub const START: &str = "start";
    pub const FINAL: &str = "final";
    /// What a fork calls its parent's `final`, because it will have one of its own.
    pub const PARENTS_FINAL: &str = "parent-final";

    pub fn name_of_wake(number: usize) -> String {
        format!("wake-{number}")
    }

    /// Phases count on through all steps, as wakes do.
    pub fn name_of_phase(number: usize) -> String {
        format!("phase-{number}")
    }

    /// Timed gradings count on through all steps too.
    pub fn name_of_boundary(number: usize) -> String {
        format!("timed-{number}")
    }

    /// Of the step with this number, from 1, among so many.
    pub fn name_of_step(number: usize, steps: usize) -> String {
        if number == steps { Self::FINAL.to_owned() } else { format!("step-{number}") }
    }

    /// Whether it holds work of the agent's.
    pub fn is_restorable(&self) -> bool {
        self.missed.is_none() && self.name != Self::START
    }

    /// The task's own processes in that service.
    pub fn daemons_of(&self, service: &str) -> impl Iterator<Item = &LiveProcess> {
        self.processes.iter().filter(move |process| !process.of_agent && process.service == service)
    }

    /// Whether the agent's time in its step was over.
    pub fn ends_a_step(&self) -> bool {
        self.name == Self::FINAL || self.name.starts_with("step-")
    }
}
