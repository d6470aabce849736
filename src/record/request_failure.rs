//! Why a request got no answer: the provider failed it, or the gateway refused it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderFailure {
    RateLimited,
    Outage,
    Auth,
    Quota,
    ModelNotFound,
    ContextWindow,
    /// A filter or a policy refused this conversation's text or history, or cut its answer short.
    Refused,
    /// The request was turned down for a reason that may or may not lie in this conversation.
    BadRequest,
}

impl ProviderFailure {
    /// Whether trying the same request again can help.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::RateLimited | Self::Outage)
    }

    /// Whether a new conversation can help, where this one is too long or cannot be sent.
    pub fn ends_conversation(self) -> bool {
        matches!(self, Self::ContextWindow | Self::Refused | Self::BadRequest)
    }
}

/// Why the gateway did not forward a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    Deadline,
    TrialCap,
    JobCap,
    HostedTool,
    Path,
    GoalStopped,
    QuotaPaused,
    AdmissionFailed,
}

impl Refusal {
    pub fn is_about_the_request(self) -> bool {
        matches!(self, Self::HostedTool | Self::Path)
    }
}
