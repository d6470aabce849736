//! A round: the work's files at one moment, and what a separate verifier made of them while the agent went on.

use serde::{Deserialize, Serialize};

use super::{GradingWatch, Rewards, Span, Time};
use crate::task::{Best, Judge, Marks};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    pub kind: RoundKind,
    /// Among those of its kind, from 1.
    pub number: usize,
    /// On the agent's clock.
    pub at_sec: f64,
    pub taken_at: Time,
    /// For how long the agent stood.
    pub took_sec: f64,
    /// What it added to the job's folder.
    pub stored_bytes: u64,
    /// Where the trial's store has its files.
    pub index: Vec<String>,
    pub grading: Option<RoundGrading>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RoundKind {
    Sample,
    Submission,
    /// Of the work as the agent left it.
    Final,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RoundGrading {
    pub span: Span,
    pub tests_digest: String,
    /// Only a judge gives them.
    pub marks: Option<Marks>,
    pub reward: Option<f64>,
    /// Why there is no reward.
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<GradingWatch>,
}

impl Round {
    /// Such as `sample-3`.
    pub fn name(&self) -> String {
        let kind = match self.kind {
            RoundKind::Sample => "sample",
            RoundKind::Submission => "submission",
            RoundKind::Final => "final",
        };
        format!("{kind}-{}", self.number)
    }

    pub fn marks(&self) -> Option<Marks> {
        self.grading.as_ref()?.marks
    }

    /// An amendment may have changed the tests since it was graded.
    pub fn is_due(&self, tests_digest: &str) -> bool {
        self.grading.as_ref().is_none_or(|grading| grading.tests_digest != tests_digest)
    }
}

/// The one to grade next. While the agent works, a sample that a newer one has overtaken is left for the end.
pub fn next_round(rounds: &[Round], tests_digest: &str, has_agent_ended: bool) -> Option<usize> {
    let is_due = |index: &usize| rounds[*index].is_due(tests_digest);
    let submission = (0..rounds.len()).filter(is_due).find(|index| rounds[*index].kind == RoundKind::Submission);
    let newest = rounds.iter().rposition(|round| round.kind == RoundKind::Sample).filter(is_due);
    let overtaken = if has_agent_ended { (0..rounds.len()).find(is_due) } else { None };
    submission.or(newest).or(overtaken)
}

/// What counts of these rounds.
pub fn result_of(rounds: &[Round], judge: &Judge) -> Best {
    judge.result(&Vec::from_iter(rounds.iter().map(Round::marks)))
}

pub fn rewards_of(best: Best, judge: &Judge) -> Rewards {
    let values =
        [("reward", Some(judge.reward(best))), ("pass_rate", Some(best.pass_rate)), ("score", best.finite_score())];
    values
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), serde_json::Number::from_f64(value?)?)))
        .collect()
}
