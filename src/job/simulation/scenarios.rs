//! Rules of a job that need no engine, each shown by one simulated job.

use super::faults::{Fault, Odds, TOKENS_OF_AN_ANSWER};
use super::runner::{Finished, run_job, run_like};
use super::tasks::Tasks;
use crate::config::{Caps, Schedule};
use crate::record::{Cause, TrialRecord, TrialResult, WakeOutcome};
use crate::sandbox::Halt;
use crate::task::Task;
use crate::warden::Owner;

fn run(tasks: &[Task], schedule: Schedule, lasting: Option<(Fault, &'static str)>) -> Finished {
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
fn ten_minutes_of_rate_limits_park_the_trial_and_cost_it_none_of_its_time() {
    let tasks = Tasks::write();
    let job = run(&[tasks.named("tight")], Schedule::default(), Some((Fault::MinuteQuota, "")));
    let (result, record) = only_trial(&job);
    assert!(matches!(job.history.halts[..], [Halt::ParkTrial(_)]), "{:?}", job.history.halts);
    assert!(result.reward() == Some(0.5) && record.provider_lost_sec > 600.0, "{record:#?}");
}

#[test]
fn a_providers_failure_parks_other_trials_only_once_one_of_them_has_met_it_too() {
    let tasks = Tasks::write();
    let chosen = ["once", "passes", "separate"].map(|name| tasks.named(name));
    for fault in [Fault::NotFound, Fault::ServerError, Fault::RateLimit] {
        for concurrency in 1..=3 {
            let run = |failing| run(&chosen, Schedule { concurrency, ..Schedule::default() }, Some((fault, failing)));
            let job = run("once");
            let resumed = job.results.values().flat_map(|it| &it.lhtb_docker).filter(|record| record.resumes > 0);
            assert_eq!(Vec::from_iter(resumed.map(|record| &record.task)), ["once"], "{fault:?} {concurrency}");
            assert!(matches!(job.history.halts[..], [Halt::ParkTrial(_)]), "{:?}", job.history.halts);
            assert!(matches!(run("").history.halts[..], [Halt::ParkJob(_)]), "{fault:?} {concurrency}");
        }
    }
}

#[test]
fn auto_takes_checkpoints_within_a_long_wake() {
    let tasks = Tasks::write();
    let mut task = tasks.named("times-out");
    task.steps[0].agent.timeout = Some(std::time::Duration::from_secs(2000));
    let job = run(&[task], Schedule::default(), None);
    let names = Vec::from_iter(only_trial(&job).1.checkpoints.iter().map(|it| it.name.as_str()));
    assert_eq!(names, ["start", "sec-900", "sec-1800", "final"]);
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

#[test]
fn a_job_like_an_earlier_one_ends_within_a_twentieth_of_the_least_time() {
    const SLOTS: usize = 8;
    let mut has_order_mattered = false;
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let lengths = Vec::from_iter((0..77).map(|_| 1.0 + 59.0 * random.f64().powi(2)));
        let tasks = Tasks::lasting(&lengths);
        let least = lengths.iter().sum::<f64>() / SLOTS as f64;
        // The earlier job's times are off by up to a fifth.
        let earlier =
            tasks.all.iter().zip(&lengths).map(|(task, it)| (task.dir_name.clone(), it * (0.8 + 0.4 * random.f64())));
        let share_of_least = |likely_sec| {
            let schedule = Schedule { concurrency: SLOTS, fits_machine: false, ..Schedule::default() };
            let job =
                run_like(&likely_sec, &tasks.all, "oracle", schedule, fastrand::Rng::with_seed(0), Odds::default());
            job.wall.as_secs_f64() / least
        };
        let share = share_of_least(earlier.collect());
        assert!((1.0..1.05).contains(&share), "seed {seed}: {share}");
        has_order_mattered = has_order_mattered || share_of_least(Default::default()) > 1.05;
    }
    assert!(has_order_mattered);
}
