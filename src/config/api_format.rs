//! The APIs through which an agent can call a model.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::syntax::Field;

/// Stored under Harbor's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApiFormat {
    #[serde(rename = "openai_chat_completions")]
    ChatCompletions,
    #[serde(rename = "openai_responses")]
    Responses,
    #[serde(rename = "anthropic_messages")]
    Messages,
}

impl ApiFormat {
    pub const ALL: [Self; 3] = [Self::ChatCompletions, Self::Responses, Self::Messages];

    pub fn title(self) -> &'static str {
        match self {
            Self::ChatCompletions => "Chat Completions",
            Self::Responses => "Responses",
            Self::Messages => "Messages",
        }
    }

    /// Such as `Responses or Messages`.
    pub fn list(formats: &[Self], conjunction: &str) -> String {
        Vec::from_iter(formats.iter().map(|format| format.title())).join(&format!(" {conjunction} "))
    }

    pub(super) fn read(field: &Field) -> Result<Self> {
        let names = ["openai-chat-completions", "openai-responses", "anthropic-messages"];
        field.choice(&Vec::from_iter(names.into_iter().zip(Self::ALL)))
    }
}
