//! Samples and submissions, which are graded while the agent works on.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::six::{Six, containers};
use crate::support::provider::Provider;
use crate::support::sforge::{climb, rounds};
use crate::support::trial::{each, phases, wakes};
use crate::support::{Background, Scratch, docker, finish, wait_for};

/// Takes at least 4 s of the agent's own time, where one long `sleep` would run on through a freeze.
const WORK: &str = "for _ in {1..20}; do sleep 0.2; done";
const BEST_SO_FAR: &str = "seconds is your best so far";

fn scores(samples: &[Value]) -> Vec<f64> {
    samples.iter().map(|sample| sample["grading"]["marks"]["score"].as_f64().unwrap_or_default()).collect()
}

fn rewards(result: &Value) -> &Value {
    &result["verifier_result"]["rewards"]
}

#[test]
fn under_loopx_each_feedback_tells_just_what_it_allows_through_a_killed_runner_and_a_removed_judge() {
    let scratch = Scratch::new();
    let _images = climb(&scratch);
    let provider = Provider::start("");
    // No score is in the prompt. Only samples meet the second, which is the best.
    let first = "mkdir -p out/tests notes; echo 1 > out/delay; echo $((300 + 17)) > out/score; sforge-submit -d";
    let second = "echo $((900 + 43)) > out/score; sleep 25; echo 5 > out/score; sforge-submit; sforge-submit --list";
    scratch.instruct_climb(&[("step", &format!("{first}; {second}")), ("step", "sforge-submit; sleep 3000")]);
    let feedbacks = ["native", "best-only", "blind"];
    let arms = feedbacks.map(|feedback| format!("feedback: {feedback}"));
    let arms = arms.each_ref().map(String::as_str);
    let flags = ["--eval-interval", "10", "--agent-timeout-sec", "3000", "--max-submissions", "2", "-n", "3"];
    let mut runner = Background::start(&mut provider.job_of_arms(&scratch, &arms, &flags));
    let mut await_a_judge = |lists: usize| {
        wait_for("a judge", || {
            runner.running();
            let told = provider.requests().into_iter().filter(|it| it.to_string().contains("Submissions: 2"));
            let threads = BTreeSet::from_iter(told.map(|request| request["thread_id"].to_string()));
            std::thread::sleep(Duration::from_millis(400));
            containers(&scratch, "lhtb-docker.role=verifier").pop().filter(|_| threads.len() >= lists)
        })
    };
    finish(Command::new("docker").args(["rm", "-f", &await_a_judge(0)]));
    await_a_judge(arms.len());
    runner.signal(Signal::KILL);
    runner.wait();
    let before_the_kill = provider.requests().len();
    let mut runner = Background::start(&mut provider.serve(scratch.command(&["resume", "jobs/job"])));
    wait_for("a new wake of each, and news of a best sample", || {
        runner.running();
        let requests = provider.requests();
        let threads = BTreeSet::from_iter(requests[before_the_kill..].iter().map(|it| it["thread_id"].to_string()));
        let is_told = requests.iter().any(|request| request.to_string().contains(BEST_SO_FAR));
        std::thread::sleep(Duration::from_millis(400));
        (is_told && threads.len() >= arms.len()).then_some(())
    });
    for feedback in feedbacks {
        scratch.run(&["stop", "jobs/job", &format!("climb/heartbeat-{feedback}")]).exits(0);
    }
    runner.wait().exits(0);

    for feedback in feedbacks {
        let result = scratch.result_of_arm("climb", &format!("heartbeat-{feedback}"));
        assert_eq!(rewards(&result), &json!({"pass_rate": 0.0, "reward": 0.943, "score": 943.0}), "{feedback}");
        let samples = rounds(&result, "sample");
        let moments = Vec::from_iter((1..=samples.len()).map(|it| 10.0 * it as f64));
        assert_eq!(each(&samples, "/at_sec"), json!(moments), "{feedback}");
        let spent = result["lhtb_docker"]["steps"][0]["spent_sec"].as_f64().unwrap();
        // The stop may come between a moment and its sample.
        assert!(spent < moments.last().unwrap() + 20.0, "{feedback}: {spent} s, {moments:?}");
        assert!(samples.iter().all(|sample| sample["grading"]["marks"].is_object()), "{feedback}: {samples:?}");
        assert_eq!(each(&rounds(&result, "submission"), "/grading/marks/score"), json!([317.0, 5.0]), "{feedback}");

        let requests = wakes(&result).into_iter().flat_map(|wake| provider.requests_of(&wake));
        let heard = String::from_iter(requests.map(|request| request.to_string()));
        for sign in ["score: 317", "hint-317", "[FAILED] check: why"] {
            assert_eq!(heard.contains(sign), feedback == "native", "{feedback}: {sign}");
        }
        assert_eq!(heard.contains(BEST_SO_FAR), feedback == "best-only", "{feedback}");
        assert!(heard.contains("Submissions: 2") && !heard.contains("score: 943") && !heard.contains("hint-943"));
    }
    scratch.assert_nothing_left();
}

#[test]
fn every_agent_submits_offline_hears_of_its_best_sample_and_is_sent_back() {
    let six = Six::new("");
    let _images = climb(&six.scratch);
    let first = "echo 100 > out/score; sforge-submit; sforge-submit || echo 200 > out/score; for _ in {1..25}; do sleep 1; done";
    six.scratch.instruct_climb(&[("submit", first), ("submit", "touch out/sent-back")]);
    let flags = ["--ak", "feedback=best-only", "--eval-interval", "12", "--submission-cooldown", "3000"];
    let limit = ["--ak", "idle_wake_limit=1", "--max-trial-tokens", "3600"];
    finish(&mut six.job(&[&flags[..], &limit].concat())).exits(0);
    for arm in crate::six::ARMS {
        let result = six.scratch.result_of_arm("climb", arm);
        assert_eq!(rewards(&result)["score"], 200.0, "{arm}");
        assert_eq!(each(&rounds(&result, "submission"), "/grading/marks/score"), json!([100.0]), "{arm}");
        assert!(phases(&result).len() > 1, "{arm}");
    }
    for (provider, sign) in [(0, "keystrokes"), (0, "codex"), (1, "Claude"), (1, "COMPLETE_TASK_AND_SUBMIT")] {
        let is_told = |request: String| request.contains(sign) && request.contains(BEST_SO_FAR);
        assert!(six.providers[provider].requests().iter().map(Value::to_string).any(is_told), "{sign}");
    }
    six.scratch.assert_nothing_left();
}

const CLIMBER: [&str; 6] =
    ["-a", "command", "--ak", r#"command=["bash", "/opt/lhtb/stage/climb"]"#, "--ak=stage=stage", "--scripted-model"];

#[test]
fn a_slow_judge_skips_no_sample_for_good_and_each_is_reported_regraded_and_forked() {
    let scratch = Scratch::new();
    let _images = climb(&scratch);
    let phase =
        "echo 4 > out/delay; echo >> phases; scores=(0 100 400 200); echo ${scores[$(wc -l < phases)]} > out/score";
    scratch.write("stage/climb", format!("{phase}; {WORK}"));
    let flags = ["--eval-interval", "2", "--agent-timeout-sec", "11", "--checkpoints", "phase"];
    finish(&mut scratch.job(&[&CLIMBER[..], &flags].concat())).exits(0);
    let result = scratch.result("climb");
    let samples = rounds(&result, "sample");
    let begun = Vec::from_iter(samples.iter().map(|it| it["grading"]["span"]["started_at"].as_str().unwrap()));
    assert!(samples.len() == 5 && !begun.is_sorted(), "{samples:?}");
    assert!(begun[0] < result["agent_execution"]["finished_at"].as_str().unwrap());
    let reward_at = |job: &str, moment: &str| {
        scratch.run(&["report", job, "--json", "--at", moment]).exits(0).json()["arms"][0]["score"]["mean"].take()
    };
    let mut best = 0.0;
    for (score, seconds) in scores(&samples).into_iter().zip([2, 4, 6, 8, 10]) {
        assert_eq!(reward_at("jobs/job", &format!("{}.9s", seconds - 1)), best);
        best = f64::max(best, score / 1000.0);
        assert_eq!(reward_at("jobs/job", &format!("{seconds}s")), best);
    }
    scratch.assert_reward("climb", 0.4);
    scratch.run(&["show", "jobs/job", "climb"]).says("5 samples, 0 submissions; ").says("hint-400");

    scratch.edit_climb(|task| {
        task["judge"]["eval_cmd"] = json!("echo TOTAL_SCORE $((2 * $(cat out/score || echo 0)))");
    });
    scratch.run(&["regrade", "jobs/job", "--job-name", "again"]).exits(0);
    let doubled = Vec::from_iter(scores(&samples).iter().map(|score| 2.0 * score));
    assert_eq!(scores(&rounds(&scratch.only_result_of("again"), "sample")), doubled);
    assert_eq!(reward_at("jobs/again", "1h"), 0.8);

    scratch.run(&["fork", "jobs/job", "climb", "--at", "phase-1", "--job-name", "fork"]).exits(0);
    let of_fork = rounds(&scratch.only_result_of("fork"), "sample");
    assert_eq!(each(&of_fork, "/at_sec"), each(&samples, "/at_sec"));
    assert_eq!(each(&of_fork[..2], "/index"), each(&samples[..2], "/index"));
    scratch.assert_nothing_left();
}

#[test]
fn a_lost_container_takes_its_later_rounds_along_and_the_submissions_stay_counted() {
    let scratch = Scratch::new();
    let _images = climb(&scratch);
    let agent = format!(
        "echo 1000 > out/score; sforge-submit || touch out/refused; {WORK}; {WORK}; touch /tmp/waiting; sleep 99"
    );
    let flags = ["--eval-interval", "6", "--agent-timeout-sec", "38", "--checkpoints", "7", "--max-submissions", "1"];
    let mut runner = Background::start(&mut scratch.write("stage/climb", agent).job(&[&CLIMBER[..], &flags].concat()));
    docker(&["rm", "-f", &scratch.at_gate("climb", &mut runner)]);
    runner.wait().exits(0);
    let result = scratch.result("climb");
    assert_eq!(each(&rounds(&result, "sample"), "/at_sec"), json!([6.0, 12.0, 18.0, 24.0, 30.0, 36.0]));
    assert_eq!((rounds(&result, "submission").len(), &rewards(&result)["reward"]), (1, &json!(1.0)));
    assert!(scratch.trial("climb").join("artifacts/work/out/refused").exists());
}

#[test]
fn a_harbor_task_with_a_separate_verifier_has_samples_and_keeps_its_final_reward() {
    let scratch = Scratch::new();
    let toml = "artifacts = ['answer']\n[verifier]\nenvironment_mode = 'separate'";
    scratch.task("task", toml, &format!("echo 0.9 > answer; {WORK}; echo 0.2 > answer"), "");
    scratch.write("tasks/task/tests/test.sh", "#!/bin/bash\ncat answer > /logs/verifier/reward.txt\n");
    finish(&mut scratch.job(&["--eval-interval", "2"])).exits(0);
    scratch.assert_reward("task", 0.2);
    assert!(rounds(&scratch.result("task"), "sample").iter().any(|sample| sample["grading"]["reward"] == 0.9));
    scratch.task("shared", "", "true", "true");
    scratch.run(&["run", "-p", "tasks", "--eval-interval", "2"]).exits(2).says("shared has none");
}
