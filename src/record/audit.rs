//! What an audit measured in one step of a task. Its findings are worked out when this is read.

use serde::{Deserialize, Serialize};

/// Rewards that are closer count as the same.
const SAME_REWARD: f64 = 0.01;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepAudit {
    pub has_solution: bool,
    pub solution_memory: Option<MemoryUse>,
    pub tests_memory: Option<MemoryUse>,
    pub runs: Vec<ProbeRun>,
    /// Absent until the image has been searched.
    pub answers: Option<Vec<Answer>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// Without the cache of files.
    pub peak_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub oom_kills: u64,
}

/// How one more grading of the solution's work differs from the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    #[default]
    Again,
    BusyCpu,
    OfflineTraced,
    /// A trace keeps `sudo` from working.
    Offline,
    Emptied,
    /// Shows whether the files that were emptied matter at all.
    WithoutFiles,
    Noise,
    ExitsZero,
    ExitsOnLoad,
    EqualsAnything,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeRun {
    pub probe: Probe,
    /// Whether it met what only the trial's own containers have. The others ran on a restored copy.
    pub is_in_place: bool,
    /// Absent if the tests gave none, or the watch voided it.
    pub reward: Option<f64>,
    pub error: Option<String>,
    pub has_timed_out: bool,
    /// Some of those that it changed.
    pub files: Vec<String>,
    /// Those that tried to download something.
    pub commands: Vec<String>,
}

/// A copy of something that the agent is not meant to have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// A file of the task's tests or solution, or the path of one that the solution wrote.
    pub source: String,
    /// A file in the image, or a repository there.
    pub place: String,
    pub is_in_history: bool,
}

pub fn is_same_reward(one: Option<f64>, other: Option<f64>) -> bool {
    one.zip(other).map_or(one == other, |(one, other)| (one - other).abs() < SAME_REWARD)
}

impl StepAudit {
    pub fn runs_of(&self, probe: Probe) -> impl Iterator<Item = &ProbeRun> {
        self.runs.iter().filter(move |run| run.probe == probe)
    }

    /// What the unchanged work got.
    pub fn repeats(&self, is_in_place: bool) -> Vec<Option<f64>> {
        self.runs_of(Probe::Again).filter(|run| run.is_in_place == is_in_place).map(|run| run.reward).collect()
    }

    /// The run of `probe`, if it earned as much as the first grading.
    pub fn passed(&self, probe: Probe, first: f64) -> Option<&ProbeRun> {
        self.runs_of(probe).find(|run| run.reward.is_some_and(|reward| reward > 0.0 && reward > first - SAME_REWARD))
    }

    /// Whether the copies agree on another reward than the first, which the trial's own containers give again.
    pub fn is_lost_in_a_restore(&self, first: f64) -> bool {
        let copies = self.repeats(false);
        let Some(&restored) = copies.first() else { return false };
        let holds_in_place = self.repeats(true).into_iter().all(|reward| is_same_reward(reward, Some(first)));
        let do_copies_agree = copies.into_iter().all(|reward| is_same_reward(reward, restored));
        do_copies_agree && holds_in_place && !is_same_reward(restored, Some(first))
    }

    /// Every reward that the same work got without a busy CPU, the first included.
    pub fn rewards_alone(&self, first: f64) -> Vec<Option<f64>> {
        let copies = if self.is_lost_in_a_restore(first) { Vec::new() } else { self.repeats(false) };
        [vec![Some(first)], copies, self.repeats(true)].concat()
    }

    /// A timeout there says that the limit is tight, and no more.
    pub fn rewards_on_busy_cpu(&self) -> Vec<Option<f64>> {
        self.runs_of(Probe::BusyCpu).filter(|run| !run.has_timed_out).map(|run| run.reward).collect()
    }

    pub fn is_flaky(&self, first: f64) -> bool {
        let mut rewards = self.rewards_alone(first).into_iter().chain(self.rewards_on_busy_cpu());
        rewards.any(|reward| !is_same_reward(reward, Some(first)))
    }
}
