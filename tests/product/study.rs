//! `show`, `--dry-run`, `--by`, `--pool` and `status` of many jobs, none of which needs an engine.

use serde_json::{Value, json};

use crate::support::Scratch;
use crate::support::job_folder::{JobFolder, fail, quoting, trial};

fn job(scratch: &Scratch, name: &str, arms: &[(&str, &[f64])]) -> JobFolder {
    let mut job = JobFolder::new(scratch.path(name), &Vec::from_iter(arms.iter().map(|(arm, _)| *arm)));
    for (index, (arm, rewards)) in arms.iter().enumerate() {
        job.edit_plan(|plan| plan["experiment"]["arms"][index]["model_name"] = json!(arm));
        rewards
            .iter()
            .enumerate()
            .for_each(|(task, reward)| drop(job.finished(arm, &format!("t{task}"), &trial(&[0.1, *reward]))));
    }
    job
}

#[test]
fn show_names_the_failed_tests_and_whose_fault_it_was_and_no_text_drives_the_terminal() {
    let scratch = Scratch::new();
    let evil = "\x1b]0;title\x07\x1b[2J\u{9b}1m\r<img src=x>";
    let mut job = JobFolder::new(scratch.path("job"), &["codex"]);
    let graded = job.finished("codex", "graded", &trial(&[0.25, 0.5])).join("verifier");
    let tests = json!([{"name": "adds", "status": "passed"}, {"name": format!("carries{evil}"), "status": "failed"}]);
    let junit = r#"<testsuite><testcase name="fine"/><testcase classname="io" name="a &amp; b"><error/></testcase>"#;
    scratch.write(graded.join("ctrf.json"), json!({"results": {"tests": tests}}).to_string());
    scratch.write(graded.join("junit/report.xml"), junit).write(graded.join("deep.xml"), "<a>".repeat(200_000));
    scratch.write(graded.join("test-stdout.txt"), format!("{}{evil}\nthe last line\n", "noise\n".repeat(100_000)));
    let linked = job.finished("codex", "linked", &quoting(evil)).join("verifier");
    scratch.write("private", "a file of the host's").write(linked.join("other"), "");
    std::os::unix::fs::symlink(scratch.path("private"), linked.join("test-stdout.txt")).unwrap();
    let mut limited = trial(&[0.0]);
    fail(&mut limited, "ApiRateLimitError", "it took half of the time");
    job.finished("codex", "limited", &limited);
    job.pending("codex", "waiting");

    let shown = scratch
        .run(&["show", "job", "gra"])
        .exits(0)
        .says("0.25 0.50")
        .says("$ make test")
        .says("Some tests still fail.");
    let shown = shown.says("timeout, after 1h 30m").says("the last line").says("io.a & b").says("carries");
    assert!(shown.stdout.lines().count() < 35 && !shown.stdout.contains("adds"), "{}", shown.stdout);
    scratch.run(&["show", "job", "limited"]).exits(0).says("the provider's fault").says("amend job --rerun limited__");
    scratch.run(&["show", "job", "waiting"]).exits(0).says("pending").says("resume job");
    assert_eq!(scratch.run(&["show", "job", "linked", "--json"]).json()["fault"], "task");
    scratch.run(&["report", "job", "--html"]).says("the last line").says("io.a &#38; b");
    for args in [
        &["show", "job", "graded"][..],
        &["show", "job", "linked"],
        &["show", "job", "linked", "--json"],
        &["report", "job", "--html"],
    ] {
        let said = scratch.run(args).exits(0).stdout;
        assert!(!said.contains(|c: char| c.is_control() && c != '\n') && !said.contains("of the host"), "{args:?}");
    }
}

#[test]
fn a_dry_run_gives_the_bounds_and_a_pilot_the_likely_figures_and_nothing_is_written() {
    let scratch = Scratch::new();
    for (task, hours) in [("a", 3), ("b", 2), ("c", 2), ("d", 1)] {
        scratch.task(
            task,
            &format!("agent.timeout_sec = {}\n[environment]\nstorage_mb = 1000", hours * 3600),
            "true",
            "true",
        );
    }
    let dry_run = |flags: &[&str]| {
        scratch.run(&[&["run", "-p", "tasks", "-a", "codex", "-m", "low", "-n", "2", "--dry-run"], flags].concat())
    };
    dry_run(&[])
        .exits(0)
        .says("4 (4 tasks, 1 arm, 1 attempt), up to 2 at once")
        .says("4h 00m if every")
        .says("declare 2.10 GB")
        .says("no limit;");
    dry_run(&["-k", "2", "--max-trial-tokens", "1000"]).says("8h 00m if every").says("8.0k tokens");
    dry_run(&["--max-trial-tokens", "1000", "--max-job-tokens", "3000"]).says("3.0k tokens");

    // The differences are 0.1, 0.3 and 0.2. With t(0.975, 3) + t(0.8, 3) = 4.161, four tasks detect 4.161 × 0.1 / 2.
    let mut pilot = job(&scratch, "pilot", &[("low", &[0.1, 0.2, 0.7]), ("high", &[0.2, 0.5, 0.9])]);
    dry_run(&["--like", "pilot"]).exits(0).says("$2.00 ($2.00 to $2.00)").says("3h 03m").says("a difference of 0.208");
    // With costs of 0.5, 0.5, 0.5 and 1: 4 × (0.625 ± 3.182 × 0.25 × √(1/4 + 1/4)).
    pilot.finished("low", "t3", &trial(&[0.1, 0.2, 0.3, 0.4]));
    dry_run(&["--like", "pilot"]).says("$2.50 ($0.25 to $4.75)");
    JobFolder::new(scratch.path("empty"), &["low"]).pending("low", "t0");
    dry_run(&["--like", "empty"]).exits(2).says("no graded trial");
    assert!(!scratch.path("jobs").exists());
}

#[test]
fn scores_break_down_by_metadata_and_new_columns_come_last() {
    let scratch = Scratch::new();
    let mut job = job(&scratch, "job", &[("low", &[0.2, 0.4, 1.0])]);
    let task = |metadata: Value| json!({"digests": {}, "metadata": metadata});
    job.edit_plan(|plan| {
        plan["tasks"] = json!({"t0": task(json!({"tags": ["x", "y"]})), "t1": task(json!({"tags": "x", "=size": 3}))})
    });
    let by_tags = scratch.run(&["report", "job", "--by", "tags", "--json"]).exits(0).json();
    let group = |it: &Value| format!("{} {} {:.1}", it["value"], it["tasks"], it["score"]["mean"].as_f64().unwrap());
    let groups = Vec::from_iter(by_tags["by"]["groups"].as_array().unwrap().iter().map(group));
    assert_eq!(groups, [r#""(none)" 1 1.0"#, r#""x" 2 0.3"#, r#""y" 1 0.2"#]);
    for form in ["--csv", "--html", "--markdown", "--latex"] {
        scratch.run(&["report", "job", "--by", "tags", form]).exits(0).says("(none)");
    }
    scratch.run(&["report", "job", "--by", "tag"]).exits(2).says("one of =size, tags");
    let csv = scratch.run(&["report", "job", "--csv"]).says(
        "unmetered_requests,interim_rewards,rewards.reward,metadata.=size,metadata.tags,cost_sources,tests_sec\n",
    );
    csv.says(",\"[0.1,0.4]\",0.4,3,x,result,60.0\n");
}

#[test]
fn pooling_joins_equal_arms_and_warns_of_what_else_differs() {
    let scratch = Scratch::new();
    job(&scratch, "jobs/first", &[("low", &[0.0, 1.0]), ("high", &[1.0, 1.0])]);
    let mut second = job(&scratch, "jobs/second", &[("high", &[1.0, 0.0]), ("low", &[0.0, 0.0])]);
    second.edit_plan(|plan| plan["experiment"]["extra_instructions"] = json!(["Try hard."]));
    let compare =
        |flags: &[&str]| scratch.run(&[&["compare", "jobs/first", "jobs/second", "--json"], flags].concat()).exits(0);
    assert_eq!(compare(&[]).json()["arms"].as_array().unwrap().len(), 4);
    let pooled = compare(&["--pool"]).says("which differ in extra_instructions").json();
    let summary = |arm: &Value| json!([arm["name"], arm["score"]["mean"], arm["score"]["passes"][1]]);
    let wanted = [("low", 0.25, 0.5, 0.0), ("high", 0.75, 1.0, 0.5)];
    let wanted = wanted.map(|(arm, mean, at, hat)| json!([arm, mean, {"k": 2, "pass_at_k": at, "pass_hat_k": hat}]));
    assert_eq!(Vec::from_iter(pooled["arms"].as_array().unwrap().iter().map(summary)), wanted);

    scratch.write("jobs/damaged/plan.json", "{").write("jobs/notes.txt", "");
    scratch
        .run(&["status", "jobs"])
        .exits(0)
        .says("first   finished    4 of 4")
        .says("second")
        .says("damaged/plan.json");
}

#[test]
fn a_bad_mount_is_not_blamed_on_the_task() {
    let scratch = Scratch::new();
    scratch.task("innocent", "", "true", "true").write("data/file", "");
    for mount in [
        json!({"type": "bind", "source": "missing", "target": "/data"}),
        json!({"type": "bind", "source": "data", "target": "/opt/lhtb"}),
        json!({"type": "bind", "source": "data", "target": "/data", "bind": {"propagation": 3, "odd": true}}),
        json!({"type": "volume", "source": "undeclared", "target": "/data"}),
        json!({"type": "image", "source": "any", "target": "/data"}),
    ] {
        let refusal =
            scratch.run(&["run", "-p", "tasks", "--dry-run", "--mounts", &json!([mount]).to_string()]).exits(2);
        assert!(refusal.stderr.starts_with("error: --mounts") && !refusal.stderr.contains("innocent"), "{refusal:?}");
    }
}
