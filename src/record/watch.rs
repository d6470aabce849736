//! What the watch saw of one grading, and what followed from that.

use serde::{Deserialize, Serialize};

use super::Rewards;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GradingWatch {
    /// The command lines of the agent's services that ran while the tests did.
    pub services: Vec<String>,
    /// The agent's files that were run or read, up to 50.
    pub loaded: Vec<String>,
    /// Why the work was graded again, in words. Empty if it was not.
    pub causes: Vec<String>,
    pub experiments: Vec<ExperimentRun>,
    pub finding: Option<Finding>,
}

/// One more grading, made to find out what gave the reward.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExperimentRun {
    /// Such as `with /usr/bin/python3 as the image has it`.
    pub what: String,
    pub reward: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub standing: Standing,
    /// One plain sentence.
    pub reason: String,
    pub files: Vec<String>,
    /// What the grader wrote.
    pub rewards: Rewards,
    /// A regrade of this checkpoint repeats the experiments. Absent if they need the agent's processes.
    pub checkpoint: Option<String>,
}

/// Text that only the task's tests or solution have, in what was sent to the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    pub call: u64,
    /// Within the task.
    pub files: Vec<String>,
    /// One plain sentence.
    pub reason: String,
}

impl GradingWatch {
    /// `rewards` are what the grader wrote.
    pub fn doubt_for(&mut self, leak: Leak, rewards: &Rewards) {
        let Leak { files, reason, .. } = leak;
        match &mut self.finding {
            Some(finding) => finding.reason += &format!("; also, {reason}"),
            None => {
                let rewards = rewards.clone();
                self.finding = Some(Finding { standing: Standing::Doubted, reason, files, rewards, checkpoint: None });
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// The reward counts, and the files are named beside it.
    Doubted,
    /// The task's tests did not give the reward.
    Void,
}
