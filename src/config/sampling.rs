//! Rounds: samples of the work, and what the agent hands in. Both are graded while it works on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::seconds;
use crate::error::{Error, Result};
use crate::syntax::Field;
use crate::task::{Step, Task};

/// For a task with a judge.
const USUAL_INTERVAL: Duration = Duration::from_secs(300);
/// The key of `kwargs`.
pub(super) const FEEDBACK_KEY: &str = "feedback";
const FEEDBACKS: [(&str, Feedback); 3] =
    [("native", Feedback::Native), ("best-only", Feedback::BestOnly), ("blind", Feedback::Blind)];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    /// With 0 there are no samples.
    #[serde(rename = "eval_interval_sec", with = "seconds::optional")]
    pub interval: Option<Duration>,
    pub max_submissions: Option<usize>,
    #[serde(rename = "submission_cooldown_sec", with = "seconds::optional")]
    pub cooldown: Option<Duration>,
}

/// What an arm hears from a judge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Feedback {
    /// All about its submissions.
    #[default]
    Native,
    /// That a round is its best so far.
    BestOnly,
    Blind,
}

impl Feedback {
    pub(super) fn read(field: &Field) -> Result<Self> {
        field.choice(&FEEDBACKS)
    }
}

impl Sampling {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub fn interval_in(&self, step: &Step) -> Option<Duration> {
        let usual = step.verifier.judge.as_ref().map(|_| USUAL_INTERVAL);
        self.interval.or(usual).filter(|interval| !interval.is_zero() && step.verifier.separate.is_some())
    }

    /// Whether a verifier may run beside the agent.
    pub fn has_rounds(&self, step: &Step) -> bool {
        step.verifier.judge.is_some() || self.interval_in(step).is_some()
    }

    /// Refuses a setting that would be ignored.
    pub(super) fn check(&self, tasks: &[Task], has_feedback: bool) -> Result<()> {
        let wants_samples = self.interval.is_some_and(|interval| !interval.is_zero());
        let lacks_rounds = |task: &&Task| !task.steps.iter().all(|step| self.has_rounds(step));
        if wants_samples && let Some(task) = tasks.iter().find(lacks_rounds) {
            return Err(Error::input(format!(
                "--eval-interval needs a separate verifier, and {} has none",
                task.dir_name
            ))
            .hint("use --timed-gradings, which stop the agent for each grading"));
        }
        let has_judge = tasks.iter().flat_map(|task| &task.steps).any(|step| step.verifier.judge.is_some());
        if !has_judge && (has_feedback || self.max_submissions.is_some() || self.cooldown.is_some()) {
            return Err(Error::input("`feedback` and the limits on submissions need a task with a judge")
                .hint("they are for SForge's tasks, and this job has none: remove them"));
        }
        Ok(())
    }
}

pub(super) fn interval(field: &Field) -> Result<Duration> {
    let interval = Some(field.pause()?).filter(|interval| interval.is_zero() || interval.as_secs() >= 1);
    interval.ok_or_else(|| field.expected("0, or at least a second"))
}
