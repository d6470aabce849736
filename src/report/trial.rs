//! One planned trial as reports see it, whether it has finished, is running or has yet to start.

use super::format;
use crate::record::{
    CheckpointRecord, End, Failure, Parent, Rewards, Span, Spend, Standing, Time, TrialDir, TrialRecord, TrialResult,
    TrialStatus, TrialView,
};

#[derive(Default)]
pub struct Trial {
    /// Harbor names a trial only when it starts.
    pub name: Option<String>,
    /// Unknown for a pending trial of a Harbor that writes no lock file.
    pub task: Option<String>,
    pub task_digest: Option<String>,
    pub attempt: u32,
    pub status: TrialStatus,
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

impl Trial {
    /// Takes in how the trial in `folder` stands.
    pub fn take(&mut self, folder: &TrialDir, view: TrialView) {
        let TrialView { status, reward, standing, failure, spend, result, record, live } = view;
        self.status = status;
        self.reward = reward;
        self.standing = standing;
        self.exception = failure;
        self.spend = spend;
        if status.is_finished() {
            self.folder = Some(folder.clone());
            self.has_artifacts = ["artifacts", "steps"].iter().any(|name| folder.0.join(name).is_dir());
        }
        self.record = record.filter(|_| status != TrialStatus::Pending);
        match result {
            Some(result) => self.take_result(&result),
            None => self.take_times_so_far(live.map(|live| live.updated_at)),
        }
        // A regrade's times are those of the work.
        if let Some(work) = self.record.as_ref().and_then(|record| record.regrade.as_ref()?.work.as_ref()) {
            self.started_at = Some(work.span.started_at);
            self.last_at = work.span.finished_at;
            self.setup.clone_from(&work.setup);
        }
    }

    fn take_result(&mut self, result: &TrialResult) {
        self.rewards = result.valid_rewards().cloned().unwrap_or_default();
        self.started_at = result.started_at;
        self.last_at = result.finished_at;
        let steps = || result.step_results.iter().flatten();
        self.setup = [result.environment_setup, result.agent_setup].into_iter().flatten().collect();
        self.agent = steps().map(|step| step.agent_execution).chain([result.agent_execution]).flatten().collect();
        self.verifier = steps().map(|step| step.verifier).chain([result.verifier]).flatten().collect();
    }

    fn take_times_so_far(&mut self, last_sign: Option<Time>) {
        let Some(record) = &self.record else { return };
        self.setup = [record.environment_setup, record.agent_setup].into_iter().flatten().collect();
        self.agent = record.steps.iter().filter_map(|step| step.agent).collect();
        self.verifier = record.steps.iter().filter_map(|step| step.verifier).collect();
        let spans = record.phases().map(|phase| &phase.span).chain(&self.setup).chain(&self.verifier);
        let times = spans.map(|span| span.finished_at.unwrap_or(span.started_at));
        self.last_at = times.chain(last_sign).max();
        self.started_at = Some(record.started_at);
    }

    pub fn is_finished(&self) -> bool {
        self.status.is_finished()
    }

    pub fn is_scripted(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.scripted_model)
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
        self.exception.as_ref().filter(|_| self.status == TrialStatus::Error)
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
    pub fn end(&self) -> Option<&End> {
        self.record.as_ref()?.steps.last()?.agent_end.as_ref()
    }

    /// How the trial stands, in a word or two.
    pub fn outcome(&self) -> String {
        match (self.status, self.end(), &self.exception) {
            (TrialStatus::Error, _, Some(failure)) => failure.class.clone(),
            (TrialStatus::Graded, Some(end), _) => format::words(end.name()),
            (TrialStatus::Graded, None, Some(failure)) if failure.class == "AgentTimeoutError" => "timeout".into(),
            (TrialStatus::Graded, None, Some(failure)) => format!("graded after {}", failure.class),
            (status, ..) => format::variant(status),
        }
    }
}
