//! All that happened in a trial. It is `state.json` while the trial runs, and part of `result.json` afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::disk::stays_inside;
use super::{
    AgentState, AsideReason, CheckpointRecord, Conditions, CpuPressure, EarlierAttempt, Exception, Hosts,
    InterimGrading, Live, Parent, Phase, Regrade, Rewards, Ruling, ServiceReadBack, Span, Spend, StepRecord, Time,
    Wake, WakeOutcome,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialRecord {
    pub format: u32,
    /// The task's folder name.
    pub task: String,
    pub arm: String,
    pub started_at: Time,
    pub environment_setup: Option<Span>,
    pub agent_setup: Option<Span>,
    /// The start of the names of this attempt's containers, networks and volumes.
    pub project: String,
    pub warden_volume: String,
    /// What the engine reported after the start.
    pub services: Vec<ServiceReadBack>,
    /// Of the engine on which the present containers were started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    /// What an allowlist's proxy was asked for.
    #[serde(skip_serializing_if = "Hosts::is_empty")]
    pub hosts: Hosts,
    /// The rules of the main container's fence while the agent ran. Empty when it needed none.
    pub fence: Vec<String>,
    pub steps: Vec<StepRecord>,
    #[serde(flatten)]
    pub agent_state: AgentState,
    /// This attempt's alone.
    pub spend: Spend,
    /// What the provider's failures and backing off from them took. It is not charged to the agent.
    pub provider_lost_sec: f64,
    /// Nor is the time for which the runner was suspended.
    pub suspended_sec: f64,
    /// Absent where the kernel does not count it.
    pub cpu_pressure: Option<CpuPressure>,
    pub peak_memory_bytes: Option<u64>,
    pub cpu_sec: Option<f64>,
    /// How often a new runner adopted this attempt.
    pub resumes: u32,
    /// How often stopped containers of this attempt were started again. Their processes were lost each time.
    pub restarts: u32,
    /// Why the task's healthcheck did not pass after that.
    pub unhealthy_since_restart: Option<String>,
    pub earlier_attempts: Vec<EarlierAttempt>,
    pub checkpoints: Vec<CheckpointRecord>,
    /// The checkpoint that new containers are to get before the trial goes on.
    pub restoring: Option<String>,
    /// Present in a fork and in a regrade.
    pub parent: Option<Parent>,
    pub regrade: Option<Regrade>,
    /// Whether it was restored from a checkpoint at which processes were alive.
    pub restored_without_processes: bool,
    /// The address of each provider that was asked, with the models that answered there.
    pub providers: BTreeMap<String, BTreeSet<String>>,
    /// The keys of the arm's `kwargs` that its agent does not know.
    pub ignored_options: Vec<String>,
    pub scripted_model: bool,
    pub keep_services: bool,
    pub diagnostic_feedback: bool,
    /// Things that a reader of the score should know.
    pub notes: Vec<String>,
    /// A fault outside any step: the set-up failed, or the container was lost.
    pub exception: Option<Exception>,
    /// The latest, which overrules the findings in `steps` and leaves them as they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ruling: Option<Ruling>,
    /// What `verifier_result` would hold if the trial were not void.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub void_rewards: Option<Rewards>,
    /// Nothing is left to do but to write the result.
    pub concluded: bool,
}

impl TrialRecord {
    /// The `id` of the result of the trial with this name. Every runner comes to the same.
    pub fn id(&self, trial: &str) -> Uuid {
        let hash = Sha256::digest(format!("{trial} {}", self.started_at));
        uuid::Builder::from_random_bytes(std::array::from_fn(|index| hash[index])).into_uuid()
    }

    /// Earlier attempts included: they were paid for too.
    pub fn total_spend(&self) -> Spend {
        [self.earlier_spend(), self.spend].into_iter().sum()
    }

    /// In another job's regrade, that of the work which it grades.
    pub fn earlier_spend(&self) -> Spend {
        match (&self.regrade, &self.parent) {
            (Some(regrade), Some(parent)) if self.earlier_attempts.is_empty() => {
                regrade.work.as_ref().map_or(parent.spend, |work| work.spend)
            }
            _ => self.earlier_attempts.iter().map(|attempt| attempt.spend).sum(),
        }
    }

    /// Takes the time and the tokens from `live`, which may be a second ahead of what a runner last saved.
    pub fn catch_up_with(&mut self, live: &Live) {
        if live.spend.likely_tokens() > self.spend.likely_tokens() {
            self.spend = live.spend;
        }
        let is_outdated = live.uncharged_sec.is_some_and(|seconds| seconds < self.uncharged_sec());
        if let Some(step) = self.steps.get_mut(live.step).filter(|step| step.agent_end.is_none() && !is_outdated) {
            step.spent_sec = step.spent_sec.max(live.spent_sec);
        }
    }

    /// Where the present attempt's files would be put aside, from the trial's folder.
    pub fn next_attempt_folder(&self) -> String {
        format!("attempts/{}", self.earlier_attempts.len() + 1)
    }

    /// Those of the earlier attempts, from the trial's folder. A record may come from anyone, so none leads out of it.
    pub(super) fn earlier_folders(&self) -> impl Iterator<Item = &Path> {
        self.earlier_attempts.iter().map(|attempt| Path::new(&attempt.folder)).filter(|folder| stays_inside(folder))
    }

    /// Has this record go on after `old`, which becomes an earlier attempt. What `self` has spent is not that attempt's.
    pub fn follow(&mut self, old: &Self, exception: Exception, reason: AsideReason) {
        let folder = old.next_attempt_folder();
        self.earlier_attempts.clone_from(&old.earlier_attempts);
        if reason == AsideReason::Amendment {
            // The whole folder moves, with those of the attempts before.
            for attempt in &mut self.earlier_attempts {
                attempt.folder = format!("{folder}/{}", attempt.folder);
            }
        }
        self.earlier_attempts.push(EarlierAttempt::new(folder, exception, old.spend.since(self.spend), reason));
        self.providers.clone_from(&old.providers);
    }

    pub fn retries(&self) -> u32 {
        self.earlier_attempts.iter().filter(|attempt| attempt.retried).count() as u32
    }

    pub(super) fn present_step(&mut self) -> &mut StepRecord {
        self.steps.last_mut().expect("a step has begun")
    }

    pub(super) fn present_phase(&mut self) -> &mut Phase {
        self.present_step().phases.last_mut().expect("a phase has begun")
    }

    pub fn phases(&self) -> impl DoubleEndedIterator<Item = &Phase> {
        self.steps.iter().flat_map(|step| &step.phases)
    }

    pub fn wakes(&self) -> impl Iterator<Item = &Wake> {
        self.phases().flat_map(|phase| &phase.wakes)
    }

    pub fn interim_gradings(&self) -> impl DoubleEndedIterator<Item = &InterimGrading> {
        self.steps.iter().flat_map(StepRecord::interim_gradings)
    }

    pub fn latest_interim_reward(&self) -> Option<f64> {
        self.interim_gradings().rev().find_map(|grading| grading.reward)
    }

    /// Over all steps.
    pub fn count_timed_gradings(&self) -> usize {
        self.steps.iter().map(|step| step.timed_gradings.len()).sum()
    }

    pub fn uncharged_sec(&self) -> f64 {
        self.provider_lost_sec + self.suspended_sec
    }

    /// Over all steps.
    pub fn agent_sec(&self) -> f64 {
        self.steps.iter().fold(0.0, |sum, step| sum + step.spent_sec)
    }

    pub fn checkpoint(&self, name: &str) -> Option<&CheckpointRecord> {
        self.checkpoints.iter().find(|checkpoint| checkpoint.name == name)
    }

    /// Of those that were not missed.
    pub fn latest_checkpoint(&self) -> Option<&CheckpointRecord> {
        self.checkpoints.iter().rfind(|checkpoint| checkpoint.missed.is_none())
    }

    pub fn set_reward_of(&mut self, checkpoint: &str, reward: Option<f64>) {
        let named = self.checkpoints.iter_mut().filter(|it| it.name == checkpoint && it.missed.is_none());
        for checkpoint in named {
            checkpoint.reward = reward;
        }
    }

    /// The checkpoints that a trial which has lost its containers can go back to, the latest first.
    pub fn fallbacks(&self) -> impl Iterator<Item = &CheckpointRecord> {
        // A fork must not go back further than to where it began.
        let began_at = self.checkpoints.iter().rposition(|checkpoint| checkpoint.inherited).unwrap_or(0);
        self.checkpoints[began_at..].iter().rev().filter(|checkpoint| checkpoint.is_restorable())
    }

    /// In a regrade: the checkpoint whose work is to be graded next in the present step.
    pub fn next_to_regrade(&self) -> Option<&str> {
        let regrade = self.regrade.as_ref()?;
        let step = self.steps.len().checked_sub(1)?;
        let earlier = regrade.due.iter().find(|name| self.checkpoint(name).is_some_and(|it| it.step == step));
        earlier.or(regrade.of_steps.get(step)).map(String::as_str)
    }

    pub fn ends_regraded_step(&self, checkpoint: &str) -> bool {
        self.regrade.iter().flat_map(|regrade| &regrade.of_steps).any(|name| name == checkpoint)
    }

    /// Ends the wake that is running, if there is one, and gives it what no other wake has spent.
    pub fn interrupt_wake(&mut self, at: Time) -> Option<&mut Wake> {
        let unbooked = self.spend.since(self.wakes().map(Wake::spend).sum());
        let step = self.steps.last_mut()?;
        let last = step.phases.last_mut()?.wakes.last_mut();
        let wake = last.filter(|wake| wake.outcome == WakeOutcome::Running)?;
        wake.set_spend(unbooked);
        wake.outcome = WakeOutcome::Interrupted;
        wake.cut_short_at(step.spent_sec);
        wake.span.finished_at = Some(at.max(wake.span.started_at));
        Some(wake)
    }

    /// Whether a fork, a regrade or an amendment has written it, and no runner has started it since.
    pub fn is_only_planned(&self) -> bool {
        self.project.is_empty() && self.earlier_attempts.last().map_or(self.parent.is_some(), |attempt| attempt.amended)
    }

    /// Whether the trial's containers hold anything that a new start would lose.
    pub fn has_work(&self) -> bool {
        !self.steps.is_empty()
    }
}
