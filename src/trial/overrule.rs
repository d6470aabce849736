//! A finished trial's result under a person's ruling. What the watch found stays in its record as it was. Pure.

use super::score;
use crate::record::{Ruling, TrialRecord, TrialResult, headline};

/// The ruling takes the place of any earlier one. A result that Harbor wrote has no record, and stays as it is.
pub fn overrule(result: &mut TrialResult, ruling: Ruling) {
    let written = result.written_rewards().cloned();
    let Some(mut record) = result.lhtb_docker.take() else { return };
    record.ruling = Some(ruling);
    set_rewards_of_checkpoints(&mut record);
    score::judge(result, record, written);
}

/// A checkpoint that ends a step has the reward of that step.
fn set_rewards_of_checkpoints(record: &mut TrialRecord) {
    let mut rewards = Vec::new();
    for checkpoint in &record.checkpoints {
        let ends_own_step = checkpoint.ends_a_step() && !checkpoint.inherited;
        let was_graded = ends_own_step || record.ends_regraded_step(&checkpoint.name);
        if was_graded && let Some(step) = record.steps.get(checkpoint.step) {
            let reward = score::rewards_of_step(record, step).and_then(headline);
            rewards.push((checkpoint.name.clone(), reward));
        }
    }
    for (name, reward) in rewards {
        record.set_reward_of(&name, reward);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::record::{
        Cause, CheckpointRecord, Decision, End, Exception, ExceptionType, Finding, GradingWatch, Rewards, Standing,
        StepRecord, Time,
    };
    use crate::task::RewardStrategy;
    use crate::trial::blame;

    /// One trial, as it ends if the watch finds nothing, and as it ends with findings. Only its last step can be void.
    fn twins(random: &mut fastrand::Rng) -> [TrialResult; 2] {
        let count = random.usize(1..4);
        let has_names = count > 1 || random.bool();
        let mut clean = TrialRecord::default();
        for index in 0..count {
            let reward = random.choice([0.0, 0.25, 1.0]).unwrap();
            let rewards: Rewards = serde_json::from_value(json!({"reward": reward})).unwrap();
            let cause = random.choice([Cause::Exited, Cause::Exited, Cause::Timeout, Cause::ProviderLimit]).unwrap();
            clean.steps.push(StepRecord {
                name: has_names.then(|| format!("s{index}")),
                agent_end: Some(End::new(cause, "")),
                rewards: Some(rewards.clone()),
                ..StepRecord::default()
            });
            clean.steps[index].exception = blame::exception(&clean, Some(&rewards));
            let name = format!("step-{}", index + 1);
            clean.checkpoints.push(CheckpointRecord { name, step: index, reward: Some(reward), ..Default::default() });
        }
        if random.u8(..8) == 0 {
            clean.exception = Some(Exception::new(ExceptionType::ContainerDied, ""));
        }

        let mut watched = clean.clone();
        for (index, step) in watched.steps.iter_mut().enumerate() {
            let worst = if index + 1 == count { Standing::Void } else { Standing::Doubted };
            let Some(standing) = random.choice([None, Some(Standing::Doubted), Some(worst)]).unwrap() else { continue };
            let rewards = step.rewards.clone().unwrap();
            let finding = Finding { standing, reason: String::new(), files: Vec::new(), rewards, checkpoint: None };
            step.watch = Some(GradingWatch { finding: Some(finding), ..GradingWatch::default() });
            if standing == Standing::Void {
                step.rewards = None;
                step.exception = Some(Exception::new(ExceptionType::GraderTampered, ""));
                watched.checkpoints[index].reward = None;
            }
        }
        let strategy = random.choice([RewardStrategy::Mean, RewardStrategy::Final]).unwrap();
        [clean, watched].map(|record| {
            let mut result = TrialResult::default();
            score::fill_in(&mut result, record, strategy);
            result
        })
    }

    fn outcome(result: &TrialResult) -> Value {
        let class = |exception: &Option<Exception>| exception.as_ref().map(|it| it.exception_type.clone());
        let steps =
            result.step_results.iter().flatten().map(|it| json!([it.verifier_result, class(&it.exception_info)]));
        let checkpoints = result.lhtb_docker.iter().flat_map(|record| &record.checkpoints).map(|it| it.reward);
        json!({
            "rewards": result.verifier_result,
            "valid": result.reward_valid,
            "exception": class(&result.exception_info),
            "steps": Vec::from_iter(steps),
            "checkpoints": Vec::from_iter(checkpoints),
        })
    }

    #[track_caller]
    fn assert_void(result: &TrialResult, clean: &TrialResult, seed: u64) {
        let exception = result.exception_info.as_ref().unwrap();
        assert_eq!(exception.exception_type, "GraderTamperedError", "seed {seed}");
        assert!(!exception.reward_counts() && !exception.may_retry(), "seed {seed}");
        assert!(result.verifier_result.is_none() && result.reward_valid == Some(false), "seed {seed}");
        assert_eq!(result.written_rewards(), clean.written_rewards(), "seed {seed}");
    }

    #[test]
    fn one_void_step_voids_the_trial_and_a_doubt_changes_no_reward() {
        let mut voids = 0;
        for seed in 0..500 {
            let [clean, watched] = twins(&mut fastrand::Rng::with_seed(seed));
            if watched.lhtb_docker.as_ref().unwrap().steps.iter().any(|step| step.rewards.is_none()) {
                assert_void(&watched, &clean, seed);
                voids += 1;
            } else {
                assert_eq!(outcome(&watched), outcome(&clean), "seed {seed}");
            }
        }
        assert!((100..400).contains(&voids), "{voids}");
    }

    #[test]
    fn only_the_last_ruling_matters_and_the_evidence_outlives_all() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [clean, mut result] = twins(&mut random);
            let steps = |result: &TrialResult| json!(result.lhtb_docker.as_ref().unwrap().steps);
            let evidence = steps(&result);
            for _ in 0..4 {
                let decision = random.choice([Decision::Accepted, Decision::Voided]).unwrap();
                overrule(&mut result, Ruling { decision, why: String::new(), at: Time::default() });
                result = serde_json::from_value(json!(result)).unwrap();
                assert_eq!(steps(&result), evidence, "seed {seed}");
                if decision == Decision::Accepted {
                    assert_eq!(outcome(&result), outcome(&clean), "seed {seed}");
                } else {
                    assert_void(&result, &clean, seed);
                    assert!(result.step_results.iter().flatten().all(|step| step.verifier_result.is_none()));
                    assert!(result.lhtb_docker.iter().flat_map(|it| &it.checkpoints).all(|it| it.reward.is_none()));
                }
            }
        }
    }
}
