//! One planned trial as reports see it, whether it has finished, is running or has yet to start.

use super::format;
use crate::record::{
    CheckpointRecord, CostBasis, End, Failure, Owner, Parent, ProcessReward, Rewards, RoundKind, Span, Spend, Standing,
    StepRecord, Time, TrialDir, TrialRecord, TrialResult, TrialStatus, TrialView, result_of,
};

#[derive(Clone, Default)]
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
    pub cost_basis: CostBasis,
    pub started_at: Option<Time>,
    /// The end, or the last sign of life.
    pub last_at: Option<Time>,
    pub has_artifacts: bool,
    /// Present once it has a result.
    pub folder: Option<TrialDir>,
    /// Every key that the tests gave, if the reward is valid.
    pub rewards: Rewards,
    /// Of its result, in order.
    pub step_names: Vec<String>,
    pub setup: Vec<Span>,
    pub agent: Vec<Span>,
    pub verifier: Vec<Span>,
    /// Absent in Harbor's trials.
    pub record: Option<TrialRecord>,
    /// Its folder, finished or not.
    pub dir: Option<TrialDir>,
    /// Only in Harbor's trials.
    pub process_rewards: Vec<ProcessReward>,
    /// Present if it is shown as it stood at this reading of the agent's clock.
    pub cut_sec: Option<f64>,
}

impl Trial {
    /// Takes in how the trial in `folder` stands.
    pub fn take(&mut self, folder: &TrialDir, view: TrialView) {
        let TrialView { status, reward, standing, failure, spend, cost_basis, result, record, live } = view;
        self.status = status;
        self.reward = reward;
        self.standing = standing;
        self.exception = failure;
        self.spend = spend;
        self.cost_basis = cost_basis;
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
        self.step_names = steps().map(|step| step.step_name.clone()).collect();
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

    /// Empty without a record, as in Harbor's trials.
    pub fn steps(&self) -> &[StepRecord] {
        self.record.as_ref().map_or(&[], |record| &record.steps)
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

    /// Whether the machine or the provider took its reward, so that it says nothing about the agent.
    pub fn is_spoiled(&self) -> bool {
        self.error().is_some_and(|failure| matches!(failure.owner(), Owner::Machine | Owner::Provider))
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

    /// Its set-up, its agent's time and its final gradings. Unlike the wall time, this has no night in which it was parked.
    pub fn busy_sec(&self) -> Option<f64> {
        let others: f64 = self.setup.iter().chain(&self.verifier).filter_map(Span::seconds).sum();
        Some(self.agent_sec()? + others)
    }

    /// Of a regrade: the job and the trial whose work it grades.
    pub fn regraded_work(&self) -> Option<(uuid::Uuid, &str)> {
        let parent = self.record.as_ref().filter(|record| record.regrade.is_some())?.parent.as_ref()?;
        Some((parent.job_id, &parent.trial))
    }

    /// The time charged to the agent.
    pub fn agent_sec(&self) -> Option<f64> {
        self.cut_sec.or_else(|| match &self.record {
            Some(record) => record.steps.iter().map(|step| step.spent_sec).reduce(|a, b| a + b),
            None => self.agent.iter().filter_map(Span::seconds).reduce(|a, b| a + b),
        })
    }

    /// That of the final gradings. Where the tests' own is not on record, it is that of the whole grading.
    pub fn tests_sec(&self) -> Option<f64> {
        let own = self.steps().iter().filter_map(|step| step.tests_sec);
        own.reduce(|a, b| a + b).or_else(|| self.verifier.iter().filter_map(Span::seconds).reduce(|a, b| a + b))
    }

    /// The share of the agent's time in which something on the machine waited for a CPU.
    pub fn cpu_pressure(&self) -> Option<f64> {
        let pressure = self.record.as_ref()?.cpu_pressure.filter(|it| it.measured_sec > 0.0)?;
        Some((pressure.stalled_sec / pressure.measured_sec).min(1.0))
    }

    /// Time that was not the agent's own, such as `2m 10s for the provider's failures`.
    pub fn time_lost(&self) -> Vec<String> {
        let Some(record) = &self.record else { return Vec::new() };
        let causes = [
            (record.provider_lost_sec, "for the provider's failures"),
            (record.suspended_sec, "while the runner was suspended"),
        ];
        let words = |(seconds, cause): (f64, &str)| format!("{} {cause}", format::duration(Some(seconds)));
        causes.into_iter().filter(|(seconds, _)| *seconds > 0.0).map(words).collect()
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

    /// Such as `144 samples, 3 submissions; sample-97 counts, from 8h 05m`. `None` without rounds.
    pub fn rounds(&self) -> Option<String> {
        let step = self.steps().last().filter(|step| !step.rounds.is_empty())?;
        let count = |kind, noun| format::count(step.rounds_of(kind).count(), noun);
        let best = step.judge.as_ref().and_then(|judge| step.rounds.get(result_of(&step.rounds, judge).index?));
        let best = best.map(|best| format!("; {} counts, from {}", best.name(), format::duration(Some(best.at_sec))));
        let samples = count(RoundKind::Sample, "sample");
        let submissions = count(RoundKind::Submission, "submission");
        Some(format!("{samples}, {submissions}{}", best.unwrap_or_default()))
    }

    pub fn notes(&self) -> &[String] {
        self.record.as_ref().map_or(&[], |record| &record.notes)
    }

    /// Why the agent's time ended.
    pub fn end(&self) -> Option<&End> {
        if self.cut_sec.is_some() {
            return None;
        }
        self.steps().last()?.agent_end.as_ref()
    }

    /// How the trial stands, in a word or two.
    pub fn outcome(&self) -> String {
        match (self.status, self.end(), &self.exception) {
            _ if self.cut_sec == Some(0.0) => "not graded yet".into(),
            _ if self.cut_sec.is_some() => "interim grading".into(),
            (TrialStatus::Error, _, Some(failure)) => failure.class.clone(),
            (TrialStatus::Graded, Some(end), _) => format::words(end.name()),
            (TrialStatus::Graded, None, Some(failure)) if failure.class == "AgentTimeoutError" => "timeout".into(),
            (TrialStatus::Graded, None, Some(failure)) => format!("graded after {}", failure.class),
            (status, ..) => format::variant(status),
        }
    }
}
