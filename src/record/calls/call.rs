//! One call of the model.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::record::{ModelRequest, Time, TrialRecord, Wake};

pub struct Call {
    /// In its trial, from 1.
    pub number: u64,
    pub start: CallStart,
    pub request: Arc<Vec<u8>>,
    /// As far as it came.
    pub answer: Vec<u8>,
    /// Absent while it lasts, and after a crash.
    pub end: Option<CallEnd>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallStart {
    pub at: Time,
    pub wake: String,
    /// A later attempt has wakes with the same IDs.
    pub wake_started_at: Time,
    pub path: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallEnd {
    pub at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_byte_at: Option<Time>,
    /// The provider's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The gateway kept it from the provider.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_refused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billed: Option<ModelRequest>,
}

impl Call {
    pub fn failure(&self) -> Option<&str> {
        self.end.as_ref().map_or(Some("its end was not recorded"), |end| end.failure.as_deref())
    }

    pub fn billed(&self) -> Option<&ModelRequest> {
        self.end.as_ref()?.billed.as_ref()
    }

    pub fn seconds(&self) -> Option<f64> {
        Some((self.end.as_ref()?.at - self.start.at).as_seconds_f64())
    }

    /// Its wake, unless it belongs to work that was put aside.
    pub fn wake_in<'a>(&self, record: &'a TrialRecord) -> Option<&'a Wake> {
        let CallStart { wake: id, wake_started_at, at, .. } = &self.start;
        let wake = record.wakes().find(|wake| wake.id == *id && wake.span.started_at == *wake_started_at)?;
        // A trial that went back to a checkpoint has its wake end there.
        let cut = wake.span.finished_at.filter(|end| record.checkpoints.iter().any(|it| it.taken_at == *end));
        let last_at = self.end.as_ref().map_or(*at, |end| end.at);
        cut.is_none_or(|cut| last_at <= cut).then_some(wake)
    }
}
