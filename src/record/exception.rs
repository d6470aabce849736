//! Why a trial went wrong, in the class names by which Harbor decides whether its reward counts.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExceptionType {
    AgentTimeout,
    NonZeroAgentExit,
    ContextWindowExceeded,
    RequestRefused,
    BadRequest,
    BudgetTooShort,
    ApiRateLimit,
    Api,
    TaskEntry,
    VerifierTimeout,
    VerifierKilled,
    VerifierStart,
    RewardFileNotFound,
    RewardFileEmpty,
    VerifierOutputParse,
    /// Only in a view of a trial: its tests gave no one value that is the score.
    NoHeadline,
    AgentNotStill,
    GraderTampered,
    SandboxBuildFailed,
    EnvironmentStartTimeout,
    Healthcheck,
    AgentSetup,
    AgentSetupTimeout,
    ContainerDied,
    SidecarCrashed,
    ContainerRemoved,
    ProcessesLost,
    RestoreUnproved,
    Infrastructure,
    NoCheckpoint,
    /// Of an earlier attempt that had no other.
    Amended,
}

/// What follows from an exception.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// The work is graded as it stands.
    RewardCounts,
    /// A new attempt is fair.
    MayRetry,
    NoReward,
}

/// Each class, with its name as results store it.
const CLASSES: [(ExceptionType, &str, Owner, Outcome); 31] = {
    use ExceptionType::*;
    use Outcome::*;
    [
        (AgentTimeout, "AgentTimeoutError", Owner::Agent, RewardCounts),
        (NonZeroAgentExit, "NonZeroAgentExitCodeError", Owner::Agent, RewardCounts),
        (ContextWindowExceeded, "ContextWindowExceededError", Owner::Agent, RewardCounts),
        (RequestRefused, "RequestRefusedError", Owner::Agent, RewardCounts),
        (TaskEntry, "TaskEntryError", Owner::Agent, NoReward),
        (AgentNotStill, "AgentNotStillError", Owner::Agent, NoReward),
        (GraderTampered, "GraderTamperedError", Owner::Agent, NoReward),
        (VerifierTimeout, "VerifierTimeoutError", Owner::Task, NoReward),
        (VerifierKilled, "VerifierKilledError", Owner::Task, NoReward),
        (VerifierStart, "VerifierStartError", Owner::Task, NoReward),
        (RewardFileNotFound, "RewardFileNotFoundError", Owner::Task, NoReward),
        (RewardFileEmpty, "RewardFileEmptyError", Owner::Task, NoReward),
        (VerifierOutputParse, "VerifierOutputParseError", Owner::Task, NoReward),
        (NoHeadline, "NoReward", Owner::Task, NoReward),
        (SandboxBuildFailed, "SandboxBuildFailedError", Owner::Task, MayRetry),
        (EnvironmentStartTimeout, "EnvironmentStartTimeoutError", Owner::Task, MayRetry),
        (Healthcheck, "HealthcheckError", Owner::Task, MayRetry),
        (AgentSetup, "AgentSetupError", Owner::Task, MayRetry),
        (AgentSetupTimeout, "AgentSetupTimeoutError", Owner::Task, MayRetry),
        (ContainerDied, "ContainerDiedError", Owner::Task, MayRetry),
        (SidecarCrashed, "SidecarCrashedError", Owner::Task, MayRetry),
        (BadRequest, "BadRequestError", Owner::Provider, NoReward),
        (ApiRateLimit, "ApiRateLimitError", Owner::Provider, MayRetry),
        (Api, "ApiError", Owner::Provider, MayRetry),
        (BudgetTooShort, "BudgetTooShortError", Owner::Job, NoReward),
        (NoCheckpoint, "NoCheckpointError", Owner::Job, NoReward),
        (Amended, "Amended", Owner::Job, NoReward),
        (ContainerRemoved, "ContainerRemovedError", Owner::Machine, MayRetry),
        (ProcessesLost, "ProcessesLostError", Owner::Machine, MayRetry),
        (RestoreUnproved, "RestoreUnprovedError", Owner::Machine, NoReward),
        (Infrastructure, "InfrastructureError", Owner::Machine, MayRetry),
    ]
};

impl ExceptionType {
    /// As results store it.
    pub fn name(self) -> &'static str {
        let (_, name, ..) = self.class();
        name
    }

    fn outcome(self) -> Outcome {
        let (.., outcome) = self.class();
        outcome
    }

    fn class(self) -> (Self, &'static str, Owner, Outcome) {
        CLASSES.into_iter().find(|(kind, ..)| *kind == self).expect("every type has its row")
    }
}

/// Whose fault an exception is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Agent,
    Task,
    Provider,
    /// The job's settings.
    Job,
    Machine,
}

impl Owner {
    /// What nobody else can be shown to own is the machine's.
    pub fn of(class: &str) -> Self {
        let known = CLASSES.into_iter().find(|(_, name, ..)| *name == class);
        known.map_or(Self::Machine, |(_, _, owner, _)| owner)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    pub exception_type: String,
    pub exception_message: String,
    pub exception_traceback: String,
    /// Text, because Harbor writes local times with no zone.
    pub occurred_at: String,
    #[serde(default)]
    pub policy_override: Option<Policy>,
}

/// Harbor counts the reward under any class name that it does not know, unless told otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub has_valid_reward: Option<bool>,
    pub should_retry: Option<bool>,
}

impl Exception {
    pub fn new(kind: ExceptionType, message: impl Into<String>) -> Self {
        let policy = Policy {
            has_valid_reward: Some(kind.outcome() == Outcome::RewardCounts),
            should_retry: Some(kind.outcome() == Outcome::MayRetry),
        };
        let message = message.into();
        let traceback = message.find("Traceback (most recent call last):").map(|start| message[start..].to_owned());
        Self {
            exception_type: kind.name().to_owned(),
            exception_message: message,
            exception_traceback: traceback.unwrap_or_default(),
            occurred_at: chrono::Utc::now().to_rfc3339(),
            policy_override: Some(policy),
        }
    }

    pub fn reward_counts(&self) -> bool {
        self.policy_override.as_ref().and_then(|policy| policy.has_valid_reward).unwrap_or(true)
    }

    pub fn may_retry(&self) -> bool {
        self.policy_override.as_ref().and_then(|policy| policy.should_retry).unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_each_class_with_its_owner_its_outcome_and_a_cure() {
        let page = std::fs::read_to_string("docs/errors.md").unwrap();
        let rows = Vec::from_iter(page.lines().filter(|line| line.starts_with("| `")));
        for (_, name, owner, outcome) in CLASSES {
            let outcome = match outcome {
                Outcome::RewardCounts => "Counts",
                Outcome::MayRetry => "Retried",
                Outcome::NoReward => "None",
            };
            let start = format!("| `{name}` | {owner:?} | {outcome} | ");
            let rest = rows.iter().find_map(|row| row.strip_prefix(&start));
            assert_eq!(rest.map(|rest| rest.split(" | ").count()), Some(2), "docs/errors.md lacks {start}…");
        }
        assert_eq!(rows.len(), CLASSES.len());
    }
}
