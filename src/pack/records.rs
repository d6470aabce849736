//! Holds each trial's result to the rest of its record.

use serde_json::json;

use super::figures::Check;
use crate::error::Result;
use crate::grading::read_rewards;
use crate::record::{JobDir, JobPlan, TrialDir, TrialResult};
use crate::task::RewardStrategy;
use crate::trial::fill_in;

/// One sentence for each that does not fit.
pub fn contradictions(job: &JobDir, plan: &JobPlan) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for name in plan.trials.iter().map(|trial| &trial.name) {
        let dir = job.trial(name);
        if let Some(result) = dir.result()? {
            found.extend(contradiction(&dir, &result).map(|what| format!("the reward of {name} {what}")));
        }
    }
    Ok(found)
}

fn contradiction(dir: &TrialDir, result: &TrialResult) -> Option<String> {
    let Some(record) = &result.lhtb_docker else { return Some("has no record".to_owned()) };
    let follows = |strategy| {
        let mut again = TrialResult::default();
        fill_in(&mut again, record.clone(), strategy);
        again.valid_rewards() == result.valid_rewards()
    };
    if ![RewardStrategy::Mean, RewardStrategy::Final].into_iter().any(follows) {
        return Some("does not follow from the gradings in its record".to_owned());
    }
    // A judge leaves no such file.
    record.steps.iter().filter(|step| step.judge.is_none()).find_map(|step| {
        let recorded = step.rewards.as_ref()?;
        let written = read_rewards(&dir.step(step.name.as_deref()).join("verifier"));
        let recorded = json!(recorded);
        let written = json!(written.ok());
        let mut check = Check::default();
        check.compare("", &recorded, &written);
        (!check.differences.is_empty())
            .then(|| format!("is recorded as {recorded}, and its grader's file has {written}"))
    })
}
