//! A step of a trial, with its phases and gradings.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    AgentState, Cause, End, Exception, GradingWatch, Leak, RestoreProof, Rewards, Round, RoundKind, ServiceReadBack,
    Span, StepAudit, Time, Wait, Wake,
};
use crate::task::Judge;

/// Below this, two readings of the agent's clock are the same.
const ROUNDING_SEC: f64 = 1e-6;
const LATE_SEC: f64 = 2.0;

/// One instruction and its grading. A task without `[[steps]]` has one, with no name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    pub name: Option<String>,
    pub budget_sec: Option<f64>,
    /// How much of the budget is gone. Time without a runner is not in it.
    pub spent_sec: f64,
    pub verifier_timeout_sec: f64,
    /// Whether rejected work goes back to the agent.
    pub continues: bool,
    /// The agent's time between two timed gradings. Where there are such, no grading is charged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grading_interval_sec: Option<f64>,
    /// One for each boundary that has been passed, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timed_gradings: Vec<InterimGrading>,
    /// The agent's time between two samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_interval_sec: Option<f64>,
    /// In the order in which they were taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Round>,
    /// Present if the rounds give the reward.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<Judge>,
    /// What is left to do before the agent can begin.
    pub preparation: Option<Preparation>,
    /// The secret from which the receipts of the step's commands take their names.
    pub receipt_key: uuid::Uuid,
    pub agent: Option<Span>,
    pub phases: Vec<Phase>,
    /// Set once the agent will not run again.
    pub agent_end: Option<End>,
    pub still: Option<StillProof>,
    /// The verifier of a resumed trial may have changed the workspace, so artifacts are collected once.
    pub artifacts_collected: bool,
    /// Of the task's tests and their settings as they were then. An amendment may have changed them since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests_digest: Option<String>,
    pub verifier: Option<Span>,
    pub verifier_runs: u32,
    /// How long the tests themselves ran in the final grading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests_sec: Option<f64>,
    /// The separate verifier's containers.
    pub verifier_services: Vec<ServiceReadBack>,
    /// Of the final grading. A void reward is in its finding, and not in `rewards`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<GradingWatch>,
    /// The first that its calls show. The final grading's finding repeats it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leak: Option<Leak>,
    /// How processes were lost during it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_processes: Option<String>,
    /// Which sidecar had crashed by its end, and how.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crashed_sidecar: Option<String>,
    /// Present in a regrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<RestoreProof>,
    /// Present in an audit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<StepAudit>,
    pub rewards: Option<Rewards>,
    pub exception: Option<Exception>,
    pub finished: bool,
}

impl StepRecord {
    pub fn has_time_left(&self) -> bool {
        self.budget_sec.is_none_or(|budget| self.spent_sec < budget)
    }

    /// The reading of the agent's clock at the boundary with this number, from 1.
    pub fn boundary_sec(&self, number: usize) -> Option<f64> {
        Some(self.grading_interval_sec? * number as f64)
    }

    /// That of the next timed grading. The final grading stands for one at the budget's end.
    pub fn next_boundary_sec(&self) -> Option<f64> {
        let boundary = self.boundary_sec(self.timed_gradings.len() + 1)?;
        self.budget_sec.is_none_or(|budget| boundary < budget - ROUNDING_SEC).then_some(boundary)
    }

    pub fn is_at_boundary(&self) -> bool {
        self.next_boundary_sec().is_some_and(|boundary| self.spent_sec > boundary - ROUNDING_SEC)
    }

    pub fn rounds_of(&self, kind: RoundKind) -> impl DoubleEndedIterator<Item = &Round> {
        self.rounds.iter().filter(move |round| round.kind == kind)
    }

    /// The reading of the agent's clock at which the next sample is due.
    pub fn next_sample_sec(&self) -> Option<f64> {
        let interval = self.sample_interval_sec?;
        let last = self.rounds_of(RoundKind::Sample).next_back().map_or(0.0, |sample| sample.at_sec);
        let next = (((last + ROUNDING_SEC) / interval).floor() + 1.0) * interval;
        self.budget_sec.is_none_or(|budget| next < budget - ROUNDING_SEC).then_some(next)
    }

    /// The reading that a round of this kind has, if it is taken now.
    pub fn time_of_round(&self, kind: RoundKind) -> f64 {
        let due = self.next_sample_sec().filter(|due| kind == RoundKind::Sample && self.spent_sec - due < LATE_SEC);
        due.unwrap_or(self.spent_sec.min(self.budget_sec.unwrap_or(f64::MAX)))
    }

    /// The boundary's own reading, if this one is so little after it as it takes to freeze the agent.
    pub fn nominal_sec(&self, reading: f64) -> f64 {
        let Some(interval) = self.grading_interval_sec else { return reading };
        let late = reading % interval;
        if late < LATE_SEC && late < reading { reading - late } else { reading }
    }

    /// Those after its phases and the timed ones, by the agent's clock.
    pub fn interim_gradings(&self) -> Vec<&InterimGrading> {
        let of_phases = self.phases.iter().flat_map(|phase| &phase.grading);
        let mut all = Vec::from_iter(self.timed_gradings.iter().chain(of_phases));
        all.sort_by(|one, other| one.at_sec.total_cmp(&other.at_sec));
        all
    }

    pub fn has_other_tests_than(&self, digest: &str) -> bool {
        self.tests_digest.as_ref().is_some_and(|own| own != digest)
    }

    pub fn has_timed_out(&self) -> bool {
        self.agent_end.as_ref().is_some_and(|end| end.cause == Cause::Timeout)
    }

    pub fn wakes(&self) -> impl DoubleEndedIterator<Item = &Wake> {
        self.phases.iter().flat_map(|phase| &phase.wakes)
    }

    /// The name of the receipt of a command that must run only once. The agent cannot guess it from another.
    pub fn receipt(&self, command: &str) -> String {
        let digest = Sha256::digest(format!("{} {:?} {command}", self.receipt_key, self.name));
        hex::encode(&digest[..16])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preparation {
    Upload,
    SetupScript,
    Healthcheck,
}

/// The agent's work until it hands that in. A timed grading does not end a phase.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Phase {
    /// From 1.
    pub number: u32,
    pub span: Span,
    /// On the agent's clock.
    pub started_sec: f64,
    #[serde(flatten)]
    pub agent_state: AgentState,
    /// Of a solution that ran out of time: what earlier runs of it had used, which were cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redone_sec: Option<f64>,
    pub wakes: Vec<Wake>,
    pub waits: Vec<Wait>,
    pub end: Option<End>,
    /// Processes that the kernel killed in this phase for lack of memory.
    pub oom_kills: Option<u64>,
    pub grading: Option<InterimGrading>,
}

impl Phase {
    pub fn finish(&mut self, end: End) {
        self.span = self.span.ended();
        self.end = Some(end);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InterimGrading {
    pub span: Span,
    /// On the agent's clock.
    pub at_sec: f64,
    pub reward: Option<f64>,
    /// Why there is no reward.
    pub error: Option<String>,
    /// Every key that the tests gave, in a timed grading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewards: Option<Rewards>,
    pub still: StillProof,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<GradingWatch>,
}

/// A fresh warden's confirmation that nothing of the agent's could run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StillProof {
    pub confirmed_at: Time,
    pub frozen: u64,
    pub killed: u64,
    /// The agent's processes that were left running on request.
    pub spared: Vec<String>,
    /// Whether the tests could call on frozen processes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_services: bool,
}
