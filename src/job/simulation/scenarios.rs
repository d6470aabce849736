//! Rules of a job that need no engine, each shown by one simulated job.

use std::time::Duration;

use super::faults::{Fault, Odds, TOKENS_OF_AN_ANSWER};
use super::runner::{Finished, run_job};
use super::tasks::Tasks;
use crate::config::{Caps, Schedule};
use crate::record::{Cause, TrialRecord, TrialResult, WakeOutcome};
use crate::task::Task;
use crate::warden::Owner;

fn run(tasks: &[Task], schedule: Schedule, lasting: Option<Fault>) -> Finished {
    run_job(tasks, "simulated", schedule, fastrand::Rng::with_seed(0), Odds { lasting, ..Odds::default() })
}

fn only_trial(job: &Finished) -> (&TrialResult, &TrialRecord) {
    let result = job.results.values().next().unwrap();
    (result, result.lhtb_docker.as_ref().unwrap())
}

fn runs_of(job: &Finished, owner: Owner) -> usize {
    job.runs.iter().filter(|run| run.owner == owner).count()
}

#[test]
fn tests_that_fail_run_again_without_the_agent() {
    let tasks = Tasks::write();
    let job = run(&[tasks.named("no-reward")], Schedule { max_retries: 2, ..Schedule::default() }, None);
    assert_eq!([runs_of(&job, Owner::Agent), runs_of(&job, Owner::Verifier)], [1, 3]);
    assert_eq!(only_trial(&job).0.exception().unwrap().exception_type, "RewardFileNotFoundError");
}

#[test]
fn rate_limits_that_take_the_whole_budget_are_an_error_and_earn_a_retry() {
    let tasks = Tasks::write();
    let mut task = tasks.named("once");
    task.steps[0].agent.timeout = Some(Duration::from_secs(100));
    let job = run(&[task], Schedule { max_retries: 1, ..Schedule::default() }, Some(Fault::RateLimit));
    let (result, record) = only_trial(&job);
    assert_eq!((result.exception().unwrap().exception_type.as_str(), result.reward()), ("ApiRateLimitError", None));
    assert_eq!(record.retries(), 1);
}

#[test]
fn a_trials_cap_ends_its_agent_and_its_work_is_graded() {
    let tasks = Tasks::write();
    let trial_caps = Caps { tokens: Some(3 * TOKENS_OF_AN_ANSWER), usd: None };
    let job = run(&[tasks.named("passes")], Schedule { trial_caps, ..Schedule::default() }, None);
    let (result, record) = only_trial(&job);
    assert_eq!((job.history.answers.len(), result.reward()), (3, Some(0.25)));
    assert_eq!(record.steps[0].agent_end.as_ref().unwrap().cause, Cause::CapReached);
    assert_eq!(record.wakes().last().unwrap().outcome, WakeOutcome::CapReached);
}

#[test]
fn the_longest_budget_starts_first_and_no_more_run_at_once_than_there_is_memory_for() {
    let tasks = Tasks::write();
    let mut chosen = ["times-out", "passes", "once"].map(|name| tasks.named(name));
    chosen.iter_mut().for_each(|task| task.environment.memory_mb = Some(600));
    let order = |admit_memory_mb| {
        let job = run(&chosen, Schedule { admit_memory_mb, ..Schedule::default() }, None);
        let mut tasks = Vec::from_iter(job.runs.iter().map(|run| run.trial.split("__").next().unwrap().to_owned()));
        tasks.dedup();
        tasks
    };
    assert_eq!(order(Some(1000)), ["once", "passes", "times-out"]);
    assert!(order(None).len() > 3);
}
