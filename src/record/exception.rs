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
    AgentNotStill,
    GraderTampered,
    SandboxBuildFailed,
    EnvironmentStartTimeout,
    Healthcheck,
    AgentSetup,
    AgentSetupTimeout,
    ContainerDied,
    ContainerRemoved,
    Infrastructure,
    NoCheckpoint,
    /// Of an earlier attempt that had no other.
    Amended,
}

impl ExceptionType {
    /// As results store it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AgentTimeout => "AgentTimeoutError",
            Self::NonZeroAgentExit => "NonZeroAgentExitCodeError",
            Self::ContextWindowExceeded => "ContextWindowExceededError",
            Self::RequestRefused => "RequestRefusedError",
            Self::BadRequest => "BadRequestError",
            Self::BudgetTooShort => "BudgetTooShortError",
            Self::ApiRateLimit => "ApiRateLimitError",
            Self::Api => "ApiError",
            Self::TaskEntry => "TaskEntryError",
            Self::VerifierTimeout => "VerifierTimeoutError",
            Self::VerifierKilled => "VerifierKilledError",
            Self::VerifierStart => "VerifierStartError",
            Self::RewardFileNotFound => "RewardFileNotFoundError",
            Self::RewardFileEmpty => "RewardFileEmptyError",
            Self::VerifierOutputParse => "VerifierOutputParseError",
            Self::AgentNotStill => "AgentNotStillError",
            Self::GraderTampered => "GraderTamperedError",
            Self::SandboxBuildFailed => "SandboxBuildFailedError",
            Self::EnvironmentStartTimeout => "EnvironmentStartTimeoutError",
            Self::Healthcheck => "HealthcheckError",
            Self::AgentSetup => "AgentSetupError",
            Self::AgentSetupTimeout => "AgentSetupTimeoutError",
            Self::ContainerDied => "ContainerDiedError",
            Self::ContainerRemoved => "ContainerRemovedError",
            Self::Infrastructure => "InfrastructureError",
            Self::NoCheckpoint => "NoCheckpointError",
            Self::Amended => "Amended",
        }
    }

    /// The agent's own doing, after which its work is graded as it stands.
    fn reward_counts(self) -> bool {
        matches!(self, Self::AgentTimeout | Self::NonZeroAgentExit | Self::ContextWindowExceeded | Self::RequestRefused)
    }

    /// The machine's or the provider's doing, so that a new attempt is fair.
    fn is_infrastructure(self) -> bool {
        matches!(
            self,
            Self::ApiRateLimit
                | Self::Api
                | Self::SandboxBuildFailed
                | Self::EnvironmentStartTimeout
                | Self::Healthcheck
                | Self::AgentSetup
                | Self::AgentSetupTimeout
                | Self::ContainerDied
                | Self::ContainerRemoved
                | Self::Infrastructure
        )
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
        use ExceptionType::*;
        let owners: [(Self, &[ExceptionType]); 4] = [
            (
                Self::Agent,
                &[
                    AgentTimeout,
                    NonZeroAgentExit,
                    ContextWindowExceeded,
                    RequestRefused,
                    TaskEntry,
                    AgentNotStill,
                    GraderTampered,
                ],
            ),
            (
                Self::Task,
                &[
                    VerifierTimeout,
                    VerifierKilled,
                    VerifierStart,
                    RewardFileNotFound,
                    RewardFileEmpty,
                    VerifierOutputParse,
                    SandboxBuildFailed,
                    EnvironmentStartTimeout,
                    Healthcheck,
                    AgentSetup,
                    AgentSetupTimeout,
                    ContainerDied,
                ],
            ),
            (Self::Provider, &[BadRequest, ApiRateLimit, Api]),
            (Self::Job, &[BudgetTooShort, NoCheckpoint]),
        ];
        let found = owners.into_iter().find(|(_, kinds)| kinds.iter().any(|kind| kind.name() == class));
        found.map_or(Self::Machine, |(owner, _)| owner)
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
        let policy =
            Policy { has_valid_reward: Some(kind.reward_counts()), should_retry: Some(kind.is_infrastructure()) };
        Self {
            exception_type: kind.name().to_owned(),
            exception_message: message.into(),
            exception_traceback: String::new(),
            occurred_at: chrono::Utc::now().to_rfc3339(),
            policy_override: Some(policy),
        }
    }

    pub fn reward_counts(&self) -> bool {
        self.policy_override.as_ref().and_then(|policy| policy.has_valid_reward).unwrap_or(true)
    }

    pub fn is_infrastructure(&self) -> bool {
        self.policy_override.as_ref().and_then(|policy| policy.should_retry).unwrap_or(false)
    }
}
