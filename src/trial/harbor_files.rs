//! A trial's `config.json`, `lock.json` and `result.json`, in Harbor's form.

use std::collections::BTreeMap;

use serde_json::{Number, Value, json};

use crate::config::{Arm, Experiment};
use crate::error::Result;
use crate::record::{
    AgentInfo, AgentResult, Exception, JobDir, JobPlan, ModelInfo, PlannedTrial, Rewards, StepRecord, StepResult,
    TrialDir, TrialRecord, TrialResult, VerifierResult, Wake, write_json,
};
use crate::task::{RewardStrategy, Task};

pub struct TrialFiles {
    dir: TrialDir,
    pub lock: Value,
    /// The part of the result that is known from the start.
    blank: TrialResult,
    strategy: RewardStrategy,
}

impl TrialFiles {
    pub fn new(
        job: &JobDir,
        plan: &JobPlan,
        planned: &PlannedTrial,
        experiment: &Experiment,
        arm: &Arm,
        task: &Task,
    ) -> Self {
        let dir = job.trial(&planned.name);
        let task_path = task.dir.to_string_lossy();
        let mode = if task.has_separate_verifier() { "separate" } else { "shared" };
        let mode = task.steps.iter().all(|step| step.name.is_none()).then_some(mode);

        let mut config = experiment.harbor_trial_config(arm, task);
        let mut lock = config.clone();
        config["trial_name"] = json!(planned.name);
        config["trials_dir"] = json!(job.0.to_string_lossy());
        config["job_id"] = json!(plan.id);
        // The lock's field of this name holds digests of files.
        lock.as_object_mut().map(|keys| keys.remove("extra_instructions"));
        lock["schema_version"] = 2.into();
        lock["verifier"]["environment_mode"] = mode.into();
        lock["task"] = json!({
            "name": task.dir_name,
            "type": "local",
            "digest": planned.task_digest,
            "source": task.source,
            "path": task_path,
        });

        let version = arm.codex().and(plan.provenance.runtime.get("codex")).unwrap_or(&plan.provenance.lhtb_docker);
        let model_info =
            arm.model().map(|name| ModelInfo { name: name.into(), provider: arm.provider().map(Into::into) });
        let uri = std::path::absolute(&dir.0).ok().and_then(|path| reqwest::Url::from_file_path(path).ok());
        let blank = TrialResult {
            task_name: task.name.clone(),
            trial_name: planned.name.clone(),
            trial_uri: uri.map(String::from).unwrap_or_default(),
            task_id: json!({"path": task_path}),
            source: task.source.clone(),
            task_checksum: planned.task_digest.trim_start_matches("sha256:").to_owned(),
            config,
            agent_info: AgentInfo { name: arm.agent.name().into(), version: version.clone(), model_info },
            verifier_environment_mode: mode.map(Into::into),
            ..TrialResult::default()
        };
        Self { dir, lock, blank, strategy: task.reward_strategy }
    }

    pub fn write_start(&self) -> Result<()> {
        fs_err::create_dir_all(&self.dir.0)?;
        write_json(&self.dir.0.join("lock.json"), &self.lock)?;
        write_json(&self.dir.0.join("config.json"), &self.blank.config)
    }

    pub fn agent_info(&self) -> AgentInfo {
        self.blank.agent_info.clone()
    }

    /// `exception` is a fault outside any step. It outranks a step's own, under which a reward might count.
    pub fn result(&self, record: TrialRecord, exception: Option<Exception>) -> TrialResult {
        let mut result = TrialResult {
            id: uuid::Uuid::new_v4(),
            started_at: Some(record.started_at),
            finished_at: Some(chrono::Utc::now()),
            environment_setup: record.environment_setup,
            agent_setup: record.agent_setup,
            ..self.blank.clone()
        };
        let of_steps = record.steps.iter().map(|step| &step.exception);
        let reward_counts = of_steps.chain([&exception]).flatten().all(Exception::reward_counts);
        let mut metadata = None;
        let rewards = match record.steps.as_slice() {
            [] => None,
            [only] if only.name.is_none() => {
                metadata = continuation(only, &record);
                result.agent_execution = only.agent;
                result.verifier = only.verifier;
                result.exception_info = only.exception.clone();
                only.rewards.clone()
            }
            steps => {
                result.step_results = Some(steps.iter().map(|step| step_result(step, &record)).collect());
                combined_rewards(steps, self.strategy)
            }
        };
        result.exception_info = exception.or(result.exception_info);
        result.reward_valid = Some(reward_counts && rewards.as_ref().is_some_and(|rewards| !rewards.is_empty()));
        result.verifier_result = verifier_result(rewards);
        result.agent_result = Some(AgentResult::new(record.total_spend(), metadata));
        result.lhtb_docker = Some(record);
        result
    }
}

fn verifier_result(rewards: Option<Rewards>) -> Option<VerifierResult> {
    rewards.map(|rewards| VerifierResult { rewards: Some(rewards) })
}

fn step_result(step: &StepRecord, record: &TrialRecord) -> StepResult {
    let spend = step.phases.iter().flat_map(|phase| &phase.wakes).map(Wake::spend).sum();
    StepResult {
        step_name: step.name.clone().unwrap_or_default(),
        agent_result: Some(AgentResult::new(spend, continuation(step, record))),
        verifier_result: verifier_result(step.rewards.clone()),
        exception_info: step.exception.clone(),
        agent_execution: step.agent,
        verifier: step.verifier,
    }
}

/// As in Harbor, the mean is over the steps that were graded, and a key that one of them lacks is 0 there.
fn combined_rewards(steps: &[StepRecord], strategy: RewardStrategy) -> Option<Rewards> {
    if strategy == RewardStrategy::Final {
        return steps.last()?.rewards.clone();
    }
    let graded = Vec::from_iter(steps.iter().filter_map(|step| step.rewards.as_ref()));
    let mut sums = BTreeMap::<&String, f64>::new();
    for (key, value) in graded.iter().copied().flatten() {
        *sums.entry(key).or_default() += value.as_f64().unwrap_or_default();
    }
    let mean = |(key, sum): (&String, f64)| Some((key.clone(), Number::from_f64(sum / graded.len() as f64)?));
    (!sums.is_empty()).then(|| sums.into_iter().filter_map(mean).collect())
}

/// What LHTB's Harbor records of `continue_until_timeout`. Its count of phases is the count of rejections.
fn continuation(step: &StepRecord, record: &TrialRecord) -> Option<Value> {
    let checkpoints = Vec::from_iter(step.phases.iter().filter_map(|phase| {
        let grading = phase.grading.as_ref()?;
        let passed = grading.reward.is_some_and(|reward| reward >= 1.0);
        Some(json!({"phase": phase.number, "elapsed_sec": grading.at_sec, "reward": grading.reward, "passed": passed}))
    }));
    let rejections = checkpoints.iter().filter(|checkpoint| checkpoint["passed"] == false).count();
    step.continues.then(|| {
        json!({
            "continue_until_timeout_phase": step.phases.len().saturating_sub(1),
            "continue_until_timeout_phases": rejections,
            "continue_until_timeout_checkpoints": checkpoints,
            "verifier_feedback_mode": if record.diagnostic_feedback { "diagnostic" } else { "binary" },
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Fault, InterimGrading, Phase};

    fn step(name: Option<&str>, rewards: Value, fault: Option<Fault>) -> StepRecord {
        StepRecord {
            name: name.map(Into::into),
            rewards: serde_json::from_value(rewards).unwrap(),
            exception: fault.map(|fault| Exception::new(fault, "")),
            ..StepRecord::default()
        }
    }

    fn result(strategy: RewardStrategy, steps: &[StepRecord], fault: Option<Fault>) -> TrialResult {
        let files = TrialFiles { dir: TrialDir("".into()), lock: Value::Null, blank: TrialResult::default(), strategy };
        let record = TrialRecord { steps: steps.to_vec(), ..TrialRecord::default() };
        files.result(record, fault.map(|fault| Exception::new(fault, "")))
    }

    #[test]
    fn a_reward_counts_only_if_every_exception_lets_it() {
        let half = || json!({"reward": 0.5});
        for (rewards, of_step, of_trial, reward, class) in [
            (half(), None, None, Some(0.5), None),
            (json!({}), None, None, None, None),
            (half(), Some(Fault::AgentTimeout), None, Some(0.5), Some("AgentTimeoutError")),
            (half(), Some(Fault::Api), None, None, Some("ApiError")),
            (half(), Some(Fault::AgentTimeout), Some(Fault::ContainerDied), None, Some("ContainerDiedError")),
        ] {
            let result = result(RewardStrategy::Mean, &[step(None, rewards, of_step)], of_trial);
            assert_eq!((result.reward(), result.reward_valid), (reward, Some(reward.is_some())));
            assert_eq!(result.exception_info.map(|it| it.exception_type).as_deref(), class);
            assert!(result.step_results.is_none());
        }
    }

    #[test]
    fn named_steps_combine_by_the_tasks_strategy() {
        let steps = [
            step(Some("draft"), json!({"reward": 1, "style": 1}), None),
            step(Some("revise"), json!({"reward": 0.5}), None),
            step(Some("ship"), Value::Null, Some(Fault::RewardFileNotFound)),
        ];
        let mean = result(RewardStrategy::Mean, &steps[..2], None);
        assert_eq!(json!(mean.valid_rewards()), json!({"reward": 0.75, "style": 0.5}));
        assert_eq!(result(RewardStrategy::Final, &steps[..2], None).reward(), Some(0.5));
        assert!(result(RewardStrategy::Final, &steps, None).verifier_result.is_none());

        let broken = json!(result(RewardStrategy::Mean, &steps, None));
        assert_eq!(broken["verifier_result"]["rewards"]["reward"], 0.75);
        assert_eq!((&broken["reward_valid"], &broken["exception_info"]), (&json!(false), &Value::Null));
        assert_eq!(broken["step_results"][2]["exception_info"]["exception_type"], "RewardFileNotFoundError");
    }

    #[test]
    fn an_interim_run_without_a_reward_is_a_rejection() {
        let phase = |(number, reward)| Phase {
            number,
            grading: Some(InterimGrading { reward, at_sec: 7.0, ..InterimGrading::default() }),
            ..Phase::default()
        };
        let phases = [(1, Some(0.9)), (2, None), (3, Some(1.0))].map(phase).to_vec();
        let step = StepRecord { continues: true, phases, ..StepRecord::default() };
        let metadata = result(RewardStrategy::Mean, &[step], None).agent_result.unwrap().metadata.unwrap();
        assert_eq!(metadata["continue_until_timeout_phases"], 2);
        assert_eq!(
            metadata["continue_until_timeout_checkpoints"][2],
            json!({"phase": 3, "elapsed_sec": 7.0, "reward": 1.0, "passed": true})
        );
    }
}
