//! A grading that the agent returns from, after a phase or at a boundary.

use super::attempt::Attempt;
use super::grading::{self, Graded, GradingKind, Occasion};
use crate::grading::Verdict;
use crate::record::{InterimGrading, Span};
use crate::sandbox::{Halt, StillSandbox};

const AGENT_HAS_RUN: &str = "a frozen process of the agent's ran during an interim grading, so all of them were ended";
pub const SERVICE_HAS_SPIED: &str =
    "a service of the agent's read the tests, so all of the agent's processes were ended";

pub struct Interim {
    pub grading: InterimGrading,
    pub still: StillSandbox,
    /// Why the agent's processes were ended, if they were.
    pub reason_to_kill: Option<&'static str>,
}

/// `span` began before the agent was frozen.
pub async fn grade(
    attempt: &Attempt<'_>,
    mut still: StillSandbox,
    span: Span,
    occasion: Occasion<'_>,
    receipt: &str,
) -> Result<Interim, Halt> {
    let trial = attempt.trial;
    let proof = still.proof.clone();
    let keeps_all_keys = occasion.kind == GradingKind::Timed;
    let Graded { verdict, watch, has_a_spy } = run_tests(attempt, &still, occasion, receipt).await?;
    let has_run = still.agent_has_run().await?;
    let rewards = verdict.clone().ok().filter(|_| keeps_all_keys && !has_run);
    let reward = if has_run { Err(AGENT_HAS_RUN.to_owned()) } else { reward_of(verdict) };
    let reason_to_kill = has_run.then_some(AGENT_HAS_RUN).or(has_a_spy.then_some(SERVICE_HAS_SPIED));
    if let Some(reason) = reason_to_kill {
        trial.journal.note(reason.to_owned());
        still = StillSandbox::kill(&attempt.sandbox, trial.exemptions()).await?;
    }
    let grading = InterimGrading {
        span: span.ended(),
        at_sec: trial.journal.step(|step| step.spent_sec),
        error: reward.clone().err(),
        reward: reward.ok(),
        rewards,
        still: proof,
        watch: Some(watch),
    };
    Ok(Interim { grading, still, reason_to_kill })
}

/// With artifacts that are not kept. The collect hooks run once for each `receipt`.
pub async fn run_tests(
    attempt: &Attempt<'_>,
    still: &StillSandbox,
    occasion: Occasion<'_>,
    receipt: &str,
) -> Result<Graded, Halt> {
    if !attempt.grader().is_separate() {
        return grading::grade(attempt, still, &occasion).await;
    }
    let passing_copy = attempt.trial.journal.dir.interim_artifacts();
    let artifacts = attempt.collect_artifacts(still, &passing_copy, receipt).await?;
    let graded = grading::grade(attempt, still, &Occasion { artifacts: Some(&artifacts), ..occasion }).await;
    fs_err::remove_dir_all(passing_copy)?;
    graded
}

/// As in LHTB's Harbor, only the key `reward` counts. An error says why there is none.
fn reward_of(verdict: Verdict) -> Result<f64, String> {
    let rewards = verdict.map_err(|failure| failure.exception_message)?;
    rewards.get("reward").and_then(|reward| reward.as_f64()).ok_or("there is no key `reward`".to_owned())
}
