//! Whether a reward that falls short is the agent's own, after what has become of its containers. Pure.

use super::blame;
use crate::record::{Exception, ExceptionType, Rewards, TrialRecord, headline, is_full};

/// The exception of the present step, if its agent's end or a loss in any step so far calls for one.
pub fn exception(record: &TrialRecord, rewards: Option<&Rewards>) -> Option<Exception> {
    let of_end = blame::exception(record, rewards);
    if is_full(rewards.and_then(headline)) || of_end.as_ref().is_some_and(|it| !it.reward_counts()) {
        return of_end;
    }
    let lost = record.steps.iter().find_map(|step| step.lost_processes.as_ref());
    let crash = record.steps.iter().find_map(|step| step.crashed_sidecar.as_ref());
    let of_machine = lost.map(|how| fell_short(ExceptionType::ProcessesLost, how));
    let of_task = crash.map(|how| fell_short(ExceptionType::SidecarCrashed, how));
    // A sidecar may well crash because of what the machine did to it.
    of_machine.or(of_task).or(of_end)
}

fn fell_short(kind: ExceptionType, how: &str) -> Exception {
    Exception::new(kind, format!("the reward fell short after {how}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Cause, End, StepRecord};

    #[test]
    fn after_a_loss_in_any_step_only_a_full_reward_counts() {
        let mut spoiled = 0;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut record = TrialRecord::default();
            for _ in 0..random.usize(1..4) {
                let cause = random.choice([Cause::Exited, Cause::Timeout, Cause::ProviderLimit]).unwrap();
                record.steps.push(StepRecord { agent_end: Some(End::new(cause, "")), ..StepRecord::default() });
            }
            let reward = random.choice([None, Some(0.0), Some(0.99), Some(1.0)]).unwrap();
            let rewards = reward.map(|it| serde_json::from_value(serde_json::json!({"reward": it})).unwrap());
            let class = |record: &TrialRecord| exception(record, rewards.as_ref()).map(|it| it.exception_type);
            let without_loss = blame::exception(&record, rewards.as_ref());
            assert_eq!(class(&record), without_loss.clone().map(|it| it.exception_type), "seed {seed}");

            let step = random.choice(&mut record.steps).unwrap();
            let mut wanted = "ProcessesLostError";
            if random.bool() {
                step.lost_processes = Some(String::new());
            } else {
                step.crashed_sidecar = Some(String::new());
                wanted = "SidecarCrashedError";
            }
            if reward == Some(1.0) || without_loss.as_ref().is_some_and(|it| !it.reward_counts()) {
                assert_eq!(class(&record), without_loss.map(|it| it.exception_type), "seed {seed}");
            } else {
                assert_eq!(class(&record).as_deref(), Some(wanted), "seed {seed}");
                assert!(!exception(&record, rewards.as_ref()).unwrap().reward_counts(), "seed {seed}");
                spoiled += 1;
            }
        }
        assert!((100..400).contains(&spoiled), "{spoiled}");
    }
}
