//! What the gateway sees in an answer, whatever its format.

use serde_json::Value;

use super::failure::Failure;
use crate::record::Metering;

/// Of one text or one call, no more is kept for a transcript. No model writes as much at once.
const MAX_SAID_BYTES: usize = 2 << 20;

/// Follows one response with a status of success.
pub trait Answer: Send {
    /// `data` is that of one server-sent event.
    fn event(&mut self, data: &[u8]) -> Vec<Seen>;

    fn end_of_stream(&mut self) -> Vec<Seen> {
        Vec::new()
    }

    /// A body that is one JSON object.
    fn document(&mut self, document: &Value) -> Vec<Seen>;
}

#[derive(Debug, PartialEq)]
pub enum Seen {
    /// The model has produced so many bytes in all, and so the request is billed.
    Output(usize),
    ToolCall,
    Said(Said),
    /// The model's name, as the provider gives it.
    Model(String),
    /// The name by which a later request may go on from this answer.
    Id(String),
    /// Counts that later ones will replace. They stand if the stream breaks.
    UsageSoFar(Metering),
    Usage(Metering),
    Answered,
    Failed(Failure),
}

impl Seen {
    pub fn id_of(answer: &Value) -> Option<Self> {
        answer["id"].as_str().map(|id| Self::Id(format!("{id:.2000}")))
    }
}

/// A piece of a conversation.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Said {
    Text(String),
    Reasoning(String),
    Call {
        id: String,
        name: String,
        arguments: String,
    },
    Result {
        id: String,
        output: String,
    },
    Prompt(String),
    System(String),
    /// The rest of a request as JSON, such as its tools.
    Setting(String),
    /// What the provider has put in the place of earlier turns.
    Compaction(String),
}

impl Said {
    pub fn text(&self) -> &str {
        match self {
            Self::Call { arguments: text, .. } | Self::Result { output: text, .. } => text,
            Self::Text(text) | Self::Reasoning(text) | Self::Compaction(text) => text,
            Self::Prompt(text) | Self::System(text) | Self::Setting(text) => text,
        }
    }

    pub fn is_of_model(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Reasoning(_) | Self::Call { .. })
    }

    /// What is seen of it: nothing of an empty text, and of a call also that it is one.
    pub fn seen(self) -> Vec<Seen> {
        match &self {
            Self::Text(text) | Self::Reasoning(text) if text.is_empty() => Vec::new(),
            Self::Call { .. } => vec![Seen::ToolCall, Seen::Said(self)],
            _ => vec![Seen::Said(self)],
        }
    }
}

/// Adds a piece to a text that is being streamed.
pub fn append(text: &mut String, piece: &str) {
    text.push_str(&piece[..piece.floor_char_boundary(MAX_SAID_BYTES.saturating_sub(text.len()))]);
}

/// The shell code among the arguments of a tool.
pub fn command_in(arguments: &Value) -> Option<&str> {
    arguments["command"].as_str().or(arguments["cmd"].as_str())
}
