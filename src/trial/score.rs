//! From a trial's record to its reward, and whether that counts, in Harbor's form. Pure.

use std::collections::BTreeMap;

use serde_json::{Number, Value, json};

use super::verdict;
use crate::record::{
    AgentResult, Decision, Exception, ExceptionType, Rewards, Standing, StepRecord, StepResult, TrialRecord,
    TrialResult, VerifierResult, Wake, is_full,
};
use crate::task::RewardStrategy;

pub fn fill_in(result: &mut TrialResult, record: TrialRecord, strategy: RewardStrategy) {
    let mut metadata = None;
    let written = match record.steps.as_slice() {
        [] => None,
        [only] if only.name.is_none() => {
            metadata = continuation(only, &record);
            result.agent_execution = only.agent;
            result.verifier = only.verifier;
            only.written_rewards().cloned()
        }
        steps => {
            result.step_results = Some(steps.iter().map(|step| unjudged_step(step, &record)).collect());
            combined_rewards(steps, strategy)
        }
    };
    result.agent_result = Some(AgentResult::new(record.total_spend(), metadata));
    judge(result, record, written);
}

/// Sets all that a finding or a ruling bears on. `written` is what the grader wrote, over all steps.
pub(super) fn judge(result: &mut TrialResult, mut record: TrialRecord, written: Option<Rewards>) {
    let of_steps = Vec::from_iter((0..record.steps.len()).map(|index| exception_of_step(&record, index)));
    for ((judged, step), exception) in result.step_results.iter_mut().flatten().zip(&record.steps).zip(&of_steps) {
        judged.verifier_result = verifier_result(rewards_of_step(&record, step).cloned());
        judged.exception_info.clone_from(exception);
    }
    let of_only_step = of_steps.first().filter(|_| result.step_results.is_none()).cloned().flatten();
    // A fault outside any step outranks a step's own, under which a reward might count.
    result.exception_info = voiding_exception(&record).or(record.exception.clone()).or(of_only_step);

    let (rewards, void_rewards) = if record.is_void() { (None, written) } else { (written, None) };
    let mut exceptions = of_steps.iter().flatten().chain(&record.exception);
    let has_reward = rewards.as_ref().is_some_and(|rewards| !rewards.is_empty());
    result.reward_valid = Some(has_reward && exceptions.all(Exception::reward_counts));
    result.verifier_result = verifier_result(rewards);
    record.void_rewards = void_rewards;
    result.lhtb_docker = Some(record);
}

pub(super) fn rewards_of_step<'a>(record: &TrialRecord, step: &'a StepRecord) -> Option<&'a Rewards> {
    match record.decision() {
        Some(Decision::Accepted) => step.written_rewards(),
        Some(Decision::Voided) => None,
        None => step.rewards.as_ref().filter(|_| step.found_standing() != Some(Standing::Void)),
    }
}

/// A void grading hid the exception of the agent's end, which accepting the reward brings back.
fn exception_of_step(record: &TrialRecord, index: usize) -> Option<Exception> {
    let step = &record.steps[index];
    let Some(tampering) = step.tampering().filter(|_| record.decision() == Some(Decision::Accepted)) else {
        return step.exception.clone();
    };
    let until_then = TrialRecord { steps: record.steps[..=index].to_vec(), ..record.clone() };
    let of_agent = verdict::exception(&until_then, step.written_rewards())?;
    Some(Exception { occurred_at: tampering.occurred_at.clone(), ..of_agent })
}

/// It outranks every other exception, so that a void trial is always the agent's fault.
fn voiding_exception(record: &TrialRecord) -> Option<Exception> {
    if !record.is_void() {
        return None;
    }
    if let Some(ruling) = record.voiding() {
        let message = format!("a ruling voided the reward: {}", ruling.why);
        let exception = Exception::new(ExceptionType::GraderTampered, message);
        return Some(Exception { occurred_at: ruling.at.to_rfc3339(), ..exception });
    }
    let step = record.steps.iter().find(|step| step.found_standing() == Some(Standing::Void))?;
    match step.tampering() {
        Some(tampering) => Some(tampering.clone()),
        None => Some(Exception::new(ExceptionType::GraderTampered, &step.finding()?.reason)),
    }
}

fn verifier_result(rewards: Option<Rewards>) -> Option<VerifierResult> {
    rewards.map(|rewards| VerifierResult { rewards: Some(rewards) })
}

fn unjudged_step(step: &StepRecord, record: &TrialRecord) -> StepResult {
    let spend = step.wakes().map(Wake::spend).sum();
    StepResult {
        step_name: step.name.clone().unwrap_or_default(),
        agent_result: Some(AgentResult::new(spend, continuation(step, record))),
        verifier_result: None,
        exception_info: None,
        agent_execution: step.agent,
        verifier: step.verifier,
    }
}

/// As in Harbor, the mean is over the steps that were graded, and a key that one of them lacks is 0 there.
fn combined_rewards(steps: &[StepRecord], strategy: RewardStrategy) -> Option<Rewards> {
    if strategy == RewardStrategy::Final {
        return steps.last()?.written_rewards().cloned();
    }
    let graded = Vec::from_iter(steps.iter().filter_map(StepRecord::written_rewards));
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
        let passed = is_full(grading.reward);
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
    use crate::record::{InterimGrading, Phase};

    fn step(name: Option<&str>, rewards: Value, fault: Option<ExceptionType>) -> StepRecord {
        StepRecord {
            name: name.map(Into::into),
            rewards: serde_json::from_value(rewards).unwrap(),
            exception: fault.map(|fault| Exception::new(fault, "")),
            ..StepRecord::default()
        }
    }

    fn result(strategy: RewardStrategy, steps: &[StepRecord], fault: Option<ExceptionType>) -> TrialResult {
        let exception = fault.map(|fault| Exception::new(fault, ""));
        let mut result = TrialResult::default();
        fill_in(&mut result, TrialRecord { steps: steps.to_vec(), exception, ..TrialRecord::default() }, strategy);
        result
    }

    #[test]
    fn a_reward_counts_only_if_every_exception_lets_it() {
        let half = || json!({"reward": 0.5});
        for (rewards, of_step, of_trial, reward, class) in [
            (half(), None, None, Some(0.5), None),
            (json!({}), None, None, None, None),
            (half(), Some(ExceptionType::AgentTimeout), None, Some(0.5), Some("AgentTimeoutError")),
            (half(), Some(ExceptionType::Api), None, None, Some("ApiError")),
            (
                half(),
                Some(ExceptionType::AgentTimeout),
                Some(ExceptionType::ContainerDied),
                None,
                Some("ContainerDiedError"),
            ),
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
            step(Some("ship"), Value::Null, Some(ExceptionType::RewardFileNotFound)),
        ];
        let mean = result(RewardStrategy::Mean, &steps[..2], None);
        assert_eq!(json!(mean.valid_rewards()), json!({"reward": 0.75, "style": 0.5}));
        assert_eq!(result(RewardStrategy::Final, &steps[..2], None).reward(), Some(0.5));
        assert!(result(RewardStrategy::Final, &steps, None).verifier_result.is_none());

        assert!(result(RewardStrategy::Mean, &steps[..1], None).step_results.is_some());
        assert!(result(RewardStrategy::Mean, &steps[2..], None).verifier_result.is_none());
        assert!(result(RewardStrategy::Mean, &[], None).step_results.is_none());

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
