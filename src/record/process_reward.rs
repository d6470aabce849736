//! LHTB's own files of timed gradings: `process_reward.jsonl`, and a folder for each. They follow from the record.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::disk::write_json_unsynced;
use super::{Cause, CheckpointRecord, Rewards, StepRecord, Time, TrialDir, TrialRecord};
use crate::error::Result;
use crate::syntax::read_text;

pub const PROCESS_REWARD_FILES: [&str; 2] = [LOG, FOLDER];
const LOG: &str = "process_reward.jsonl";
const FOLDER: &str = "process_reward_checkpoints";
const MAX_LOG_BYTES: u64 = 64 << 20;
const TIMED: &str = "timed";
/// For a final grading that fell on no boundary.
const FINAL: &str = "final";

/// One line of the log.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessReward {
    checkpoint_id: String,
    checkpoint_kind: String,
    pub active_agent_time_sec: f64,
    verifier_finished_at: Option<Time>,
    pub rewards: Option<Rewards>,
    error: Option<String>,
}

impl TrialDir {
    /// What the tests left at the boundary with this number, from 1.
    pub fn timed_logs(&self, step: Option<&str>, number: usize) -> PathBuf {
        self.timed_folder(step, number).join("verifier")
    }

    pub fn timed_folder(&self, step: Option<&str>, number: usize) -> PathBuf {
        self.step(step).join(FOLDER).join(id(number))
    }

    /// Of each step that has timed gradings. They are written again until the result is, so they are not synced.
    pub fn write_process_rewards(&self, record: &TrialRecord) -> Result<()> {
        for (index, step) in record.steps.iter().enumerate().filter(|(_, step)| step.grading_interval_sec.is_some()) {
            let folder = self.step(step.name.as_deref());
            let mut log = String::new();
            for line in timed_lines(record, index).into_iter().chain(final_line(record, step)) {
                let own = folder.join(FOLDER).join(&line.checkpoint_id);
                fs_err::create_dir_all(&own)?;
                write_json_unsynced(&own.join("checkpoint.json"), &line)?;
                log += &(serde_json::to_string(&line)? + "\n");
            }
            fs_err::create_dir_all(&folder)?;
            let draft = folder.join(LOG).with_added_extension("tmp");
            fs_err::write(&draft, log)?;
            fs_err::rename(draft, folder.join(LOG))?;
        }
        Ok(())
    }

    /// Of a trial that LHTB's Harbor ran. A line that cannot be read is passed over.
    pub fn process_rewards(&self) -> Vec<ProcessReward> {
        let log = read_text(&self.0.join(LOG), MAX_LOG_BYTES).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

fn id(number: usize) -> String {
    format!("checkpoint-{number:02}")
}

/// A regrade has only those that its own tests have graded.
fn timed_lines(record: &TrialRecord, index: usize) -> Vec<ProcessReward> {
    let earlier: usize = record.steps[..index].iter().map(|step| step.timed_gradings.len()).sum();
    let mut lines = Vec::new();
    for (grading, number) in record.steps[index].timed_gradings.iter().zip(1..) {
        let mut line = ProcessReward {
            checkpoint_id: id(number),
            checkpoint_kind: TIMED.to_owned(),
            active_agent_time_sec: grading.at_sec,
            ..ProcessReward::default()
        };
        if record.regrade.is_some() {
            let checkpoint = record.checkpoint(&CheckpointRecord::name_of_boundary(earlier + number));
            let Some(reward) = checkpoint.and_then(|it| serde_json::Number::from_f64(it.reward?)) else { continue };
            line.rewards = Some(Rewards::from([("reward".to_owned(), reward)]));
        } else {
            line.verifier_finished_at = grading.span.finished_at;
            line.rewards.clone_from(&grading.rewards);
            line.error.clone_from(&grading.error);
        }
        lines.push(line);
    }
    lines
}

/// A reward that does not count is an error here.
fn final_line(record: &TrialRecord, step: &StepRecord) -> Option<ProcessReward> {
    if !step.finished {
        return None;
    }
    let graded = step.verifier?;
    let number = step.timed_gradings.len() + 1;
    let cause = step.agent_end.as_ref()?.cause;
    let has_used_its_time = matches!(cause, Cause::Timeout | Cause::BudgetExhausted);
    let boundary = step.boundary_sec(number)?;
    let ends_at_boundary = step.budget_sec.is_some_and(|budget| (budget - boundary).abs() < 1e-3);
    let is_timed = (has_used_its_time && ends_at_boundary) || (cause == Cause::Checkpoint && step.is_at_boundary());
    let failure = step.exception.iter().chain(&record.exception).find(|exception| !exception.reward_counts());
    Some(ProcessReward {
        checkpoint_id: id(number),
        checkpoint_kind: if is_timed { TIMED } else { FINAL }.to_owned(),
        active_agent_time_sec: step.spent_sec.min(step.budget_sec.unwrap_or(f64::INFINITY)),
        verifier_finished_at: graded.finished_at,
        rewards: if failure.is_none() { step.rewards.clone() } else { None },
        error: failure.map(|failure| format!("{}: {}", failure.exception_type, failure.exception_message)),
    })
}
