//! An amendment of every kind, with a crash at each of its steps.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::{Value, json};

use super::faults::{Odds, TOKENS_OF_AN_ANSWER};
use super::runner::{paused_runtime, resume, resume_through, run_job};
use super::tasks::Tasks;
use crate::config::{Override, Overrides, Schedule};
use crate::job::{Amending, Overruling, RulingRequest, StoredJob, Wishes};
use crate::record::{Decision, JobDir, read_json, simulated_disk};

/// Each planned trial's task, attempt, reward and answers so far, as a reader of the folder sees them.
fn view(dir: &JobDir) -> Value {
    let job = StoredJob::open(dir.0.clone()).unwrap();
    let mut trials = Vec::from_iter(job.plan.trials.iter().map(|trial| {
        let reward = dir.trial(&trial.name).result().unwrap().map(|result| result.reward());
        let answers = job.record(trial).unwrap().total_spend().usage.total() / TOKENS_OF_AN_ANSWER;
        format!("{} {} {reward:?} {answers}", trial.task, trial.attempt)
    }));
    trials.sort();
    json!([job.plan.amendments.len(), trials])
}

async fn amend(dir: &JobDir) {
    let flags = Overrides { job: vec![Override::new("-k", "n_attempts", 2)], ..Overrides::default() };
    let wishes = Wishes {
        rerun: vec!["errors".into()],
        replace: vec!["once".into()],
        drop: vec!["gives-up".into()],
        flags,
        ..Wishes::default()
    };
    Amending::draft(dir.0.clone(), &wishes, &|_| {}).await.unwrap().apply().unwrap();
}

/// Returns whether `work` came to so many steps.
async fn crashes(step: u32, work: impl Future<Output = ()>) -> bool {
    let steps = Cell::new(0);
    simulated_disk::SYNC.set(Some(Box::new(move |_| {
        let present = steps.get();
        steps.set(present + 1);
        if present == step {
            std::panic::resume_unwind(Box::new("amend has crashed"));
        }
        Ok(())
    })));
    let has_crashed = AssertUnwindSafe(work).catch_unwind().await.is_err();
    simulated_disk::SYNC.set(Some(Box::new(|_| Ok(()))));
    has_crashed
}

/// Returns whether it came to so many steps, and whether the amendment had been settled by then.
fn crash_at(step: u32) -> (bool, bool) {
    let tasks = Tasks::write();
    let chosen = ["once", "no-reward", "gives-up"].map(|name| tasks.named(name));
    let job = run_job(&chosen, "simulated", Schedule::default(), fastrand::Rng::with_seed(0), Odds::default());
    let dir = &job.dir;
    let before = view(&job.dir);
    fs_err::write(chosen[0].dir.join("tests/test.sh"), "test -e answer && echo 1 > /logs/verifier/reward.txt").unwrap();

    let runtime = paused_runtime();
    runtime.block_on(async {
        let has_crashed = crashes(step, amend(dir)).await;
        let is_settled = view(dir) != before;
        if !is_settled {
            amend(dir).await;
        }
        let planned = ["no-reward 1 None 2", "no-reward 2 None 0", "once 1 None 2", "once 2 None 0"];
        assert_eq!(view(dir), json!([1, planned]), "step {step}");
        // The regrade takes none, and each of the other three trials two.
        assert_eq!(resume(dir).await, 6, "step {step}");
        let ended = [
            "no-reward 1 Some(None) 4",
            "no-reward 2 Some(None) 2",
            "once 1 Some(Some(1.0)) 2",
            "once 2 Some(Some(1.0)) 2",
        ];
        assert_eq!(view(dir), json!([1, ended]), "step {step}");
        for name in job.results.keys() {
            let first_result = if name.starts_with("gives-up") { "result.json" } else { "attempts/1/result.json" };
            assert!(dir.0.join(name).join(first_result).exists(), "step {step}: {name}");
        }
        assert!(!dir.amended().exists() && !dir.0.join(".amending").exists(), "step {step}");
        simulated_disk::SYNC.set(None);
        (has_crashed, is_settled)
    })
}

#[test]
fn a_crash_at_any_step_leaves_the_job_as_it_was_or_wholly_amended() {
    let crashes = Vec::from_iter((0..100).map(crash_at).take_while(|(has_crashed, _)| *has_crashed));
    let settled = crashes.iter().filter(|(_, is_settled)| *is_settled).count();
    assert!(crashes.len() < 100 && settled >= 6 && crashes.len() - settled >= 3, "{crashes:?}");
}

#[test]
fn a_regrade_proves_its_restore_through_any_fault_and_the_first_reward_stays_if_it_cannot() {
    for seed in 0..40 {
        let tasks = Tasks::write();
        let task = tasks.named("once");
        let mut random = fastrand::Rng::with_seed(seed);
        let job =
            run_job(std::slice::from_ref(&task), "simulated", Schedule::default(), random.fork(), Odds::default());
        let trial = job.dir.trial(job.results.keys().next().unwrap());
        // The first tests give 0.5 on the saved work, so a first reward of 0.75 is one that it does not account for.
        let is_repeated = random.bool();
        let mut result = trial.result().unwrap().unwrap();
        if !is_repeated {
            result.lhtb_docker.as_mut().unwrap().steps[0].rewards =
                serde_json::from_value(json!({"reward": 0.75})).ok();
            fs_err::write(trial.result_path(), json!(result).to_string()).unwrap();
        }
        fs_err::write(task.dir.join("tests/test.sh"), "echo 0.25 > /logs/verifier/reward.txt").unwrap();

        let odds = Odds { quiet_points: random.u32(..60), one_in: 15, max_faults: 4, lasting: None };
        let runtime = paused_runtime();
        runtime.block_on(async {
            simulated_disk::SYNC.set(Some(Box::new(|_| Ok(()))));
            let wishes = Wishes { replace: vec!["once".into()], ..Wishes::default() };
            Amending::draft(job.dir.0.clone(), &wishes, &|_| {}).await.unwrap().apply().unwrap();
            assert_eq!(resume_through(&job.dir, random, odds).await, 0, "seed {seed}");
            simulated_disk::SYNC.set(None);
        });
        let result = trial.result().unwrap().unwrap();
        let runs = json!(result.lhtb_docker.as_ref().unwrap().steps[0].proof.as_ref().unwrap().runs);
        let wanted = if is_repeated { json!([0.25, [0.5]]) } else { json!([0.75, [0.5, 0.5, 0.5]]) };
        assert_eq!(json!([result.reward(), runs]), wanted, "seed {seed}");
    }
}

async fn void_two(dir: &JobDir) {
    let requests = ["once", "passes"].map(|trial| RulingRequest { trial: trial.into(), decision: Decision::Voided });
    Overruling::draft(dir.0.clone(), &requests, "a reason").await.unwrap().apply().unwrap();
}

/// Returns the same as `crash_at`.
fn crash_in_ruling_at(step: u32) -> (bool, bool) {
    let tasks = Tasks::write();
    let chosen = ["once", "passes"].map(|name| tasks.named(name));
    let job = run_job(&chosen, "nop", Schedule::default(), fastrand::Rng::with_seed(0), Odds::default());
    let dir = &job.dir;
    let before = view(dir);
    let voided = json!([1, ["once 1 Some(None) 0", "passes 1 Some(None) 0"]]);

    let runtime = paused_runtime();
    runtime.block_on(async {
        let has_crashed = crashes(step, void_two(dir)).await;
        let is_settled = view(dir) != before;
        if !is_settled {
            void_two(dir).await;
        }
        assert_eq!(view(dir), voided, "step {step}");
        resume(dir).await;
        assert_eq!(view(dir), voided, "step {step}");
        let tally: Value = read_json(&dir.0.join("result.json")).unwrap().unwrap();
        assert_eq!(tally["stats"]["n_errored_trials"], 2, "step {step}");
        assert!(!dir.amended().exists(), "step {step}");
        simulated_disk::SYNC.set(None);
        (has_crashed, is_settled)
    })
}

#[test]
fn a_crash_at_any_step_of_a_ruling_leaves_all_its_rewards_as_they_were_or_none() {
    let crashes = Vec::from_iter((0..100).map(crash_in_ruling_at).take_while(|(has_crashed, _)| *has_crashed));
    let settled = crashes.iter().filter(|(_, is_settled)| *is_settled).count();
    assert!(crashes.len() < 100 && settled >= 4 && crashes.len() - settled >= 3, "{crashes:?}");
}
