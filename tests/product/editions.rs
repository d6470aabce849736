//! A job is judged by its own edition, scored at a moment, and written out for the leaderboard.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::Scratch;
use crate::support::job_folder::{JobFolder, digest, fail, lhtb_tasks, time, trial};

const ENTRY: &str = "out/submissions/long-horizon-terminal-bench/1.0/codex__model";

fn lhtb(scratch: &Scratch, arms: &[&str]) -> JobFolder {
    let mut job = JobFolder::new(scratch.path("job"), arms);
    for (arm, task) in arms.iter().flat_map(|arm| lhtb_tasks().into_iter().map(move |task| (arm, task))) {
        let folder = job.finished(arm, &task, &trial(&[0.5]));
        std::fs::write(folder.join("config.json"), json!({"agent": {"name": arm}}).to_string()).unwrap();
    }
    scratch.write("job/config.json", json!({"agents": arms}).to_string());
    job
}

fn arm(scratch: &Scratch, flags: &[&str]) -> Value {
    scratch.run(&[&["report", "job", "--json"], flags].concat()).exits(0).json()["arms"][0].take()
}

fn broken_rules(scratch: &Scratch) -> Value {
    let departures = arm(scratch, &[])["rules"]["departures"].take();
    departures
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["breaks_a_rule"] == true)
        .map(|it| it["rule"].clone())
        .collect()
}

#[test]
fn other_tasks_of_lhtbs_number_and_budget_meet_none_of_its_rules() {
    let scratch = Scratch::new();
    JobFolder::new(scratch.path("job"), &["codex"]).repeat("codex", 46, 1, &trial(&[0.5]));
    for form in [&[][..], &["--html"], &["--markdown"], &["--json"]] {
        let report = scratch.run(&[&["report", "job"], form].concat()).exits(0).stdout;
        assert!(!report.contains("LHTB") && !report.contains("submission"), "{form:?}: {report}");
    }
    assert_eq!(arm(&scratch, &[])["rules"], json!({"met": null, "departures": [], "unchecked": []}));
    scratch.run(&["submission", "job", "-o", "out"]).exits(2).says("is not a run of an edition");
}

#[test]
fn each_edition_has_its_own_attempts_times_score_and_digests() {
    let scratch = Scratch::new();
    let mut job = JobFolder::new(scratch.path("job"), &["codex"]);
    for (task, reward) in [("a", 1.0), ("a", 0.99), ("b", 1.0), ("b", 1.0)] {
        job.finished("codex", task, &trial(&[reward]));
    }
    let mut judge = |edition: Value| {
        job.edit_plan(|plan| plan["experiment"]["edition"] = edition);
        broken_rules(&scratch)
    };
    let own = json!({"title": "Own", "shape": {"tasks": 2}, "attempts": 2, "budget_sec": 5400, "score": "accuracy"});
    assert_eq!(judge(own.clone()), json!([]));
    // The root of 1/4 · (1/2 · 1/2 + 0).
    scratch.run(&["report", "job"]).says("Own's submission rules: met").says("75.0%, with a standard error of 25.0");
    for (key, value, wanted) in [
        ("shape", json!({"tasks": 3}), "tasks"),
        ("task_names", json!(["a", "c"]), "tasks"),
        ("attempts", json!(1), "attempts"),
        ("attempts", json!(3), "attempts"),
        ("budget_sec", json!(null), "budget"),
        ("grading_interval_sec", json!(1800), "timed_gradings"),
    ] {
        let mut other = own.clone();
        other[key] = value;
        assert_eq!(judge(other), json!([wanted]));
    }
    let of_tasks = format!("sha256:{}", hex::encode(Sha256::digest(&digest('3')[7..])));
    for (official, is_said) in [(of_tasks, true), (digest('4'), false)] {
        judge(json!({"title": "Own", "dataset": {"name": "org/own", "digest": official}}));
        let report = scratch.run(&["report", "job"]).stdout;
        assert_eq!(report.contains("digests are the official ones of Own"), is_said, "{report}");
        assert_eq!(report.contains("the tasks are those of Own, unchanged"), !is_said, "{report}");
    }
}

#[test]
fn a_submission_has_its_metadata_and_the_trials_and_nothing_that_a_link_leads_to() {
    let scratch = Scratch::new();
    let mut job = lhtb(&scratch, &["codex"]);
    scratch.write("job/2048__0/artifacts/answer", "42").write("job/2048__0/checkpoints/final.json", "{}");
    scratch.write("job/inputs/tasks/solution", "").write("private", "the host's");
    std::os::unix::fs::symlink(scratch.path("private"), scratch.path("job/2048__0/artifacts/link")).unwrap();
    let submit = ["submission", "job", "-o", "out", "--organization", "no: yes"];
    scratch.run(&submit).exits(0).says(ENTRY).says("left out: 2048__0/artifacts/link");
    let metadata: Value = serde_yaml::from_str(&scratch.read(format!("{ENTRY}/metadata.yaml"))).unwrap();
    assert_eq!(metadata, json!({"agent": "codex", "model": "example/model", "organization": "no: yes"}));
    assert_eq!(scratch.read(format!("{ENTRY}/job/2048__0/artifacts/answer")), "42");
    for absent in ["2048__0/artifacts/link", "2048__0/checkpoints", "inputs"] {
        assert!(scratch.path(format!("{ENTRY}/job/{absent}")).symlink_metadata().is_err(), "{absent}");
    }
    scratch
        .run(&["report", &format!("{ENTRY}/job")])
        .says("0.5000 (46 trials")
        .says("LHTB 1.0's submission rules: met");
    scratch.run(&submit).exits(2).says("exists already");

    job.edit_plan(|plan| plan["experiment"]["timeout_multiplier"] = json!(2));
    job.pending("codex", "2048");
    let refusal = scratch.run(&["submission", "job", "-o", "other"]).exits(1).stderr;
    for rule in ["multiplier:", "budget:", "attempts:", "unfinished:"] {
        assert!(refusal.contains(rule), "{refusal}");
    }
    assert!(!scratch.path("other").exists());
}

#[test]
fn a_submission_is_of_one_arm() {
    let scratch = Scratch::new();
    lhtb(&scratch, &["plain", "heartbeat"]);
    scratch.run(&["submission", "job", "-o", "out"]).exits(2).says("--arm with one of: plain, heartbeat");
    scratch.run(&["submission", "job", "-o", "out", "--arm", "heartbeat"]).exits(0).says("`organization`");
    assert_eq!(scratch.json(format!("{ENTRY}/job/config.json"))["agents"], json!([{"name": "heartbeat"}]));
    assert_eq!(std::fs::read_dir(scratch.path(format!("{ENTRY}/job"))).unwrap().count(), 46 + 2);
}

/// With a timed grading every 900 s for each reward but the last, and a request of $1 before each grading.
fn timed_trial(job: &mut JobFolder, arm: &str, task: &str, rewards: &[f64], edit: impl FnOnce(&mut Value)) {
    let mut result = trial(&rewards[rewards.len() - 1..]);
    let at = |index: usize| 900.0 * (index + 1) as f64;
    let grading =
        |(index, reward)| json!({"span": {"started_at": time(at(index))}, "at_sec": at(index) + 0.2, "reward": reward});
    let record = &mut result["lhtb_docker"];
    record["spend"] = json!({"usage": {"input_tokens": 1000 * rewards.len()}});
    let step = &mut record["steps"][0];
    step["timed_gradings"] = rewards[..rewards.len() - 1].iter().enumerate().map(grading).collect();
    step["grading_interval_sec"] = json!(900);
    step["phases"][0]["grading"] = Value::Null;
    step["budget_sec"] = json!(at(rewards.len() - 1));
    step["spent_sec"] = json!(at(rewards.len() - 1) + 3.0);
    edit(&mut result);
    let request = |index| format!("{}\n", json!({"at": time(at(index) - 1.0), "usage": {"input_tokens": 1000}}));
    let log = String::from_iter((0..rewards.len()).map(request));
    std::fs::write(job.finished(arm, task, &result).join("requests.jsonl"), log).unwrap();
}

fn priced_job(scratch: &Scratch, arms: &[&str]) -> JobFolder {
    let mut job = JobFolder::new(scratch.path("job"), arms);
    job.edit_plan(|plan| {
        plan["experiment"]["prices"] = json!({"model": {"input": 1000, "cached_input": 0, "output": 0}})
    });
    job
}

#[test]
fn a_trial_at_a_time_or_a_cost_has_its_last_reward_by_then_and_what_that_cost() {
    let scratch = Scratch::new();
    let mut job = priced_job(&scratch, &["codex"]);
    let mut random = fastrand::Rng::with_seed(23);
    let rewards = |_| Vec::from_iter((0..random.usize(1..=6)).map(|_| f64::from(random.u8(..=8)) / 8.0));
    let all = Vec::from_iter((0..20).map(rewards));
    for (number, rewards) in all.iter().enumerate() {
        timed_trial(&mut job, "codex", &format!("t{number:02}"), rewards, |_| ());
    }
    let seen = |moment: &str| {
        let trials = arm(&scratch, &["--at", moment])["trials"].take();
        Vec::from_iter(
            trials
                .as_array()
                .unwrap()
                .iter()
                .map(|it| ["reward", "cost_usd"].map(|key| it[key].as_f64().unwrap_or(0.0))),
        )
    };
    for gradings in 0..=7 {
        let by_then = |rewards: &Vec<f64>| {
            let count = rewards.len().min(gradings);
            [rewards[..count].last().copied().unwrap_or(0.0), count as f64]
        };
        let wanted = Vec::from_iter(all.iter().map(by_then));
        let exact = [format!("{}m", 15 * gradings), format!("${gradings}")].into_iter().filter(|_| gradings > 0);
        for moment in exact.chain([format!("{}s", 900 * gradings + 899), format!("${gradings}.99")]) {
            assert_eq!(seen(&moment), wanted, "{moment}");
        }
    }
    let best = Vec::from_iter(all.iter().map(|rewards| rewards.iter().copied().fold(0.0, f64::max)));
    assert_eq!(Vec::from_iter(seen("best").iter().map(|[reward, _]| *reward)), best);

    job.edit_plan(|plan| plan["experiment"]["prices"] = json!({}));
    scratch.run(&["report", "job", "--at", "$5"]).exits(2).says("tokens that have no price");
    scratch.run(&["report", "job", "--at", "90"]).exits(2).says("a time such as 90m");
}

#[test]
fn an_early_reward_survives_a_later_fault_but_neither_a_void_nor_one_steps_pass_counts() {
    let scratch = Scratch::new();
    let mut job = priced_job(&scratch, &["codex"]);
    let rewards = [1.0, 0.5, 0.25];
    timed_trial(&mut job, "codex", "a-broke", &rewards, |it| fail(it, "VerifierTimeoutError", ""));
    timed_trial(&mut job, "codex", "b-spoiled", &rewards, |it| fail(it, "ApiError", ""));
    timed_trial(&mut job, "codex", "c-steps", &rewards, |it| it["lhtb_docker"]["steps"][0]["name"] = json!("one"));
    timed_trial(&mut job, "codex", "d-void", &rewards, |it| {
        fail(it, "GraderTamperedError", "");
        it["lhtb_docker"]["steps"][0]["watch"] = json!({"finding": {"standing": "void"}});
    });
    for (moment, wanted) in [
        ("30m", json!([0.5, 0.5, 0.0, null])),
        ("45m", json!([null, null, 0.25, null])),
        ("best", json!([1.0, null, 0.25, null])),
    ] {
        let trials = arm(&scratch, &["--at", moment])["trials"].take();
        assert_eq!(
            Value::from_iter(trials.as_array().unwrap().iter().map(|it| it["reward"].clone())),
            wanted,
            "{moment}"
        );
    }
}

#[test]
fn every_form_of_both_commands_names_its_moment_and_the_figure_has_a_band_for_each_arm() {
    let scratch = Scratch::new();
    let mut job = priced_job(&scratch, &["slow", "quick"]);
    for (task, early) in [("a", 0.5), ("b", 0.75), ("c", 1.0)] {
        timed_trial(&mut job, "slow", task, &[0.0, 1.0], |_| ());
        timed_trial(&mut job, "quick", task, &[early, 1.0], |_| ());
    }
    let paired = scratch.run(&["compare", "job", "--json", "--at", "15m"]).exits(0).json()["comparisons"][0].take();
    assert_eq!(json!([paired["mean_difference"], paired["wins"]]), json!([0.75, 3]));
    assert!(paired["interval"][0].as_f64() > Some(0.0));
    for command in ["report", "compare"] {
        let output = |form: &str| {
            scratch.run(&Vec::from_iter([command, "job", "--at", "15m"].into_iter().chain(form.split_whitespace())))
        };
        for form in ["", "--html", "--markdown", "--latex", "--svg"] {
            output(form).exits(0).says("last grading within 15m");
        }
        assert_eq!(output("--json").json()["at"], json!({"agent_sec": 900.0}));
        output("--csv").says(",at\n").says(",900s\n");
        for form in ["--svg", "--html"] {
            assert_eq!(scratch.run(&[command, "job", form]).stdout.matches("<polygon").count(), 2, "{command} {form}");
        }
    }
}

#[test]
fn the_timed_gradings_of_lhtbs_harbor_are_read() {
    let scratch = Scratch::new();
    let config = json!({"agents": [{"name": "terminus-2", "override_timeout_sec": 10800}], "datasets": [{"path": "./tasks-2.0"}]});
    scratch.write("job/config.json", config.to_string()).write("job/result.json", r#"{"n_total_trials": 1}"#);
    let mut result = trial(&[0.9]);
    result["lhtb_docker"] = Value::Null;
    result["config"] = json!({"agent": config["agents"][0], "task": {"path": "tasks-2.0/peak__01"}});
    result["agent_execution"] = json!({"started_at": time(0.0), "finished_at": time(11_500.0)});
    scratch.write("job/peak__01__x/result.json", result.to_string());
    assert_eq!(broken_rules(&scratch), json!(["tasks", "timed_gradings", "artifacts"]));
    let line = json!({"checkpoint_kind": "timed", "active_agent_time_sec": 1801.7, "rewards": {"reward": 0.25}});
    scratch.write("job/peak__01__x/process_reward.jsonl", format!("{line}\n"));
    assert_eq!(broken_rules(&scratch), json!(["tasks", "artifacts"]));
    let rewards = ["29m", "30m", "3h"].map(|moment| arm(&scratch, &["--at", moment])["score"]["mean"].take());
    assert_eq!(json!(rewards), json!([0.0, 0.25, 0.9]));
}
