//! One planned trial as reports see it, whether it has finished, is running or has yet to start.

use serde::Serialize;

use super::format;
use crate::error::{Error, Result};
use crate::record::{
    Cause, CheckpointRecord, Live, Parent, Rewards, Span, Spend, Standing, Time, TrialDir, TrialRecord, TrialResult,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It has a reward that counts.
    Graded,
    /// It ended without one.
    Error,
    Running,
    /// It started, and no runner has it now.
    Stopped,
    #[default]
    Pending,
}

#[derive(Default)]
pub struct Trial {
    /// Harbor names a trial only when it starts.
    pub name: Option<String>,
    /// Unknown for a pending trial of a Harbor that writes no lock file.
    pub task: Option<String>,
    pub task_digest: Option<String>,
    pub attempt: u32,
    pub status: Status,
    pub reward: Option<f64>,
    /// Present once it has a result, if its reward is void or doubted.
    pub standing: Option<Standing>,
    /// A graded trial may have one too: an agent's timeout is normal.
    pub exception: Option<Failure>,
    pub spend: Spend,
    pub started_at: Option<Time>,
    /// The end, or the last sign of life.
    pub last_at: Option<Time>,
    pub has_artifacts: bool,
    /// Present once it has a result.
    pub folder: Option<TrialDir>,
    /// Every key that the tests gave, if the reward is valid.
    pub rewards: Rewards,
    pub setup: Vec<Span>,
    pub agent: Vec<Span>,
    pub verifier: Vec<Span>,
    /// Absent in Harbor's trials.
    pub record: Option<TrialRecord>,
}

#[derive(Serialize)]
pub struct Failure {
    #[serde(rename = "type")]
    pub class: String,
    pub message: String,
}

impl Status {
    pub fn name(self) -> String {
        format::variant(self)
    }
}

impl Trial {
    /// Takes in the trial's result, and says whether it has one.
    pub fn finish(&mut self, folder: &TrialDir, result: Result<Option<TrialResult>>) -> bool {
        match result {
            Ok(None) => return false,
            Ok(Some(result)) => self.take_result(result),
            Err(error) => self.unreadable(&error),
        }
        self.folder = Some(folder.clone());
        self.has_artifacts = ["artifacts", "steps"].iter().any(|name| folder.0.join(name).is_dir());
        true
    }

    fn take_result(&mut self, result: TrialResult) {
        self.reward = result.reward();
        self.standing = result.standing();
        self.rewards = result.valid_rewards().cloned().unwrap_or_default();
        self.status = if self.reward.is_some() { Status::Graded } else { Status::Error };
        self.exception = result
            .exception()
            .map(|it| Failure { class: it.exception_type.clone(), message: it.exception_message.clone() });
        if self.reward.is_none() && self.exception.is_none() {
            let message = match result.valid_rewards() {
                Some(_) => "the verifier gave several values, and none is named `reward`",
                None => "the trial ended without a grading",
            };
            self.exception = Some(Failure { class: "NoReward".into(), message: message.into() });
        }
        self.spend = result.spend();
        (self.started_at, self.last_at) = (result.started_at, result.finished_at);
        let steps = result.step_results.unwrap_or_default();
        self.setup = [result.environment_setup, result.agent_setup].into_iter().flatten().collect();
        self.agent = steps.iter().map(|step| step.agent_execution).chain([result.agent_execution]).flatten().collect();
        self.verifier = steps.iter().map(|step| step.verifier).chain([result.verifier]).flatten().collect();
        self.record = result.lhtb_docker;
    }

    /// One damaged file must not hide the other trials, nor pass for a reward of 0.
    pub fn unreadable(&mut self, error: &Error) {
        self.status = Status::Error;
        self.exception = Some(Failure { class: "UnreadableResult".into(), message: error.to_string() });
    }

    /// Takes in the state of a trial that has no result yet.
    pub fn follow(&mut self, mut record: TrialRecord, live: Option<Live>) {
        self.spend = record.total_spend();
        self.setup = [record.environment_setup, record.agent_setup].into_iter().flatten().collect();
        self.agent = record.steps.iter().filter_map(|step| step.agent).collect();
        self.verifier = record.steps.iter().filter_map(|step| step.verifier).collect();
        let spans = record.phases().map(|phase| &phase.span).chain(&self.setup).chain(&self.verifier);
        let times = spans.map(|span| span.finished_at.unwrap_or(span.started_at));
        self.last_at = times.chain(live.as_ref().map(|live| live.updated_at)).max();
        self.started_at = Some(record.started_at);
        if let Some(live) = live {
            // Only the live file counts the running wake, but a power cut can leave it behind the state.
            let spend: Spend = [live.spend, live.earlier_spend].into_iter().sum();
            if spend.likely_tokens() > self.spend.likely_tokens() {
                self.spend = spend;
            }
            if let Some(step) = record.steps.get_mut(live.step) {
                step.spent_sec = step.spent_sec.max(live.spent_sec);
            }
        }
        self.record = Some(record);
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status, Status::Graded | Status::Error)
    }

    pub fn is_void(&self) -> bool {
        self.standing == Some(Standing::Void)
    }

    pub fn is_doubted(&self) -> bool {
        self.standing == Some(Standing::Doubted)
    }

    /// For a mean that leaves out errors. A void reward is 0 there too, or cheating would raise it.
    pub fn graded_reward(&self) -> Option<f64> {
        if self.is_void() { Some(0.0) } else { self.reward }
    }

    /// What the grader wrote, in a void trial.
    pub fn void_rewards(&self) -> Option<&Rewards> {
        self.record.as_ref()?.void_rewards.as_ref()
    }

    /// Why the trial has no reward.
    pub fn error(&self) -> Option<&Failure> {
        self.exception.as_ref().filter(|_| self.status == Status::Error)
    }

    pub fn task_label(&self) -> &str {
        self.task.as_deref().unwrap_or("(unknown task)")
    }

    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.task_label())
    }

    pub fn wall_sec(&self) -> Option<f64> {
        Some((self.last_at? - self.started_at?).as_seconds_f64().max(0.0))
    }

    /// The time charged to the agent.
    pub fn agent_sec(&self) -> Option<f64> {
        match &self.record {
            Some(record) => record.steps.iter().map(|step| step.spent_sec).reduce(|a, b| a + b),
            None => self.agent.iter().filter_map(Span::seconds).reduce(|a, b| a + b),
        }
    }

    pub fn phases(&self) -> Option<usize> {
        self.record.as_ref().map(|record| record.phases().count())
    }

    pub fn wakes(&self) -> Option<usize> {
        self.record.as_ref().map(|record| record.wakes().count())
    }

    pub fn parent(&self) -> Option<&Parent> {
        self.record.as_ref()?.parent.as_ref()
    }

    /// In a regrade: each checkpoint that was graded for a reward of its own.
    pub fn regraded_checkpoints(&self) -> impl Iterator<Item = &CheckpointRecord> {
        let records = self.record.iter().filter(|record| record.regrade.is_some() && !record.is_void());
        records.flat_map(|record| &record.checkpoints).filter(|checkpoint| checkpoint.reward.is_some())
    }

    pub fn notes(&self) -> &[String] {
        self.record.as_ref().map_or(&[], |record| &record.notes)
    }

    /// Why the agent's time ended.
    pub fn end(&self) -> Option<Cause> {
        Some(self.record.as_ref()?.steps.last()?.agent_end.as_ref()?.cause)
    }

    /// How the trial stands, in a word or two.
    pub fn outcome(&self) -> String {
        match (self.status, self.end(), &self.exception) {
            (Status::Error, _, Some(failure)) => failure.class.clone(),
            (Status::Graded, Some(cause), _) => format::words(cause),
            (Status::Graded, None, Some(failure)) if failure.class == "AgentTimeoutError" => "timeout".into(),
            (Status::Graded, None, Some(failure)) => format!("graded after {}", failure.class),
            (status, ..) => status.name(),
        }
    }
}
