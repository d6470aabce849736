//! Why a trial went wrong, in the class names by which Harbor decides whether its reward counts.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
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
    SandboxBuildFailed,
    EnvironmentStartTimeout,
    Healthcheck,
    AgentSetup,
    AgentSetupTimeout,
    ContainerDied,
    ContainerRemoved,
    Infrastructure,
}

impl Fault {
    pub fn class_name(self) -> String {
        let stem = if self == Self::NonZeroAgentExit { "NonZeroAgentExitCode".to_owned() } else { format!("{self:?}") };
        stem + "Error"
    }

    /// The agent's own doing, after which its work is graded as it stands.
    fn reward_counts(self) -> bool {
        matches!(self, Self::AgentTimeout | Self::NonZeroAgentExit | Self::ContextWindowExceeded | Self::RequestRefused)
    }

    /// The machine's or the provider's doing, so that a new attempt is fair.
    pub fn is_infrastructure(self) -> bool {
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
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        let policy =
            Policy { has_valid_reward: Some(fault.reward_counts()), should_retry: Some(fault.is_infrastructure()) };
        Self {
            exception_type: fault.class_name(),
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
