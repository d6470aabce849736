//! What one check found.

use serde::Serialize;

use crate::error::{Error, Result};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub message: String,
    /// The causes of a failure, or what else there is to know.
    pub details: Vec<String>,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    Failed,
    /// It needs something that is not there.
    Skipped,
}

impl Finding {
    pub fn new(check: &'static str, status: Status, message: impl Into<String>) -> Self {
        Self { check, status, message: message.into(), details: Vec::new(), fix: None }
    }

    pub fn failed(check: &'static str, error: Error) -> Self {
        Self { check, status: Status::Failed, message: error.message, details: error.causes, fix: error.hint }
    }

    pub fn of(check: &'static str, outcome: Result<String>) -> Self {
        outcome.map_or_else(|error| Self::failed(check, error), |message| Self::new(check, Status::Ok, message))
    }

    pub fn warning(check: &'static str, message: impl Into<String>, fix: Option<&str>) -> Self {
        Self { fix: fix.map(str::to_owned), ..Self::new(check, Status::Warning, message) }
    }

    pub fn is_failure(&self) -> bool {
        self.status == Status::Failed
    }

    /// `findings`, after `all_well` if none of them is a failure.
    pub fn unless_failed(check: &'static str, all_well: String, mut findings: Vec<Self>) -> Vec<Self> {
        if !findings.iter().any(Self::is_failure) {
            findings.insert(0, Self::of(check, Ok(all_well)));
        }
        findings
    }
}
