//! A step of a trial, with its phases and gradings.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{AgentState, Cause, End, Exception, GradingWatch, Rewards, ServiceReadBack, Span, Time, Wait, Wake};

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
    /// The separate verifier's containers.
    pub verifier_services: Vec<ServiceReadBack>,
    /// Of the final grading. A void reward is in its finding, and not in `rewards`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<GradingWatch>,
    pub rewards: Option<Rewards>,
    pub exception: Option<Exception>,
    pub finished: bool,
}

impl StepRecord {
    pub fn has_time_left(&self) -> bool {
        self.budget_sec.is_none_or(|budget| self.spent_sec < budget)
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

/// The agent's work between two gradings.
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
