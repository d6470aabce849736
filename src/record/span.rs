//! A stretch of wall time.

use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub started_at: Time,
    pub finished_at: Option<Time>,
}

impl Span {
    pub fn begin() -> Self {
        Self { started_at: chrono::Utc::now(), finished_at: None }
    }

    pub fn ended(self) -> Self {
        Self { finished_at: Some(chrono::Utc::now()), ..self }
    }

    pub fn seconds(&self) -> Option<f64> {
        Some((self.finished_at? - self.started_at).as_seconds_f64())
    }
}
