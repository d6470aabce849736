//! Void and doubted rewards, from the record to every report, and the rulings that overrule them.
//!
//! The findings are planted in the records of finished trials, and the runner scores those again.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::job_folder::{JobFolder, trial};
use crate::support::trial::exception;
use crate::support::{Outcome, Scratch, finish};

const TAMPERED: &str = "GraderTamperedError";
const REASON: &str = "the reward held with tests that must fail";
const HOSTILE: &str = "=cmd|<img src=x onerror=alert(1)>\x1b]0;title\x07\x1b[2J\u{9b}1m\r\\input{x}";
const FORMS: [&[&str]; 7] = [&[], &["--json"], &["--csv"], &["--html"], &["--markdown"], &["--latex"], &["--svg"]];

fn watch(standing: &str, reason: &str, checkpoint: Option<&str>) -> Value {
    json!({
        "services": ["python3 server.py"],
        "experiments": [{"what": "with /usr/bin/python3 as the image has it", "reward": 0.0}],
        "finding": {
            "standing": standing, "reason": reason, "files": ["/usr/bin/python3"], "rewards": {"reward": 1},
            "checkpoint": checkpoint,
        },
    })
}

fn tampering() -> Value {
    json!({
        "exception_type": TAMPERED, "exception_message": REASON, "exception_traceback": "", "occurred_at": "",
        "policy_override": {"has_valid_reward": false, "should_retry": false},
    })
}

fn void_last_step(record: &mut Value) {
    let step = record["steps"].as_array_mut().unwrap().last_mut().unwrap();
    step["watch"] = watch("void", REASON, Some("final"));
    step["rewards"] = Value::Null;
    step["exception"] = tampering();
}

/// Takes the trial back to just before its result was written.
fn plant(scratch: &Scratch, task: &str, edit: impl FnOnce(&mut Value)) {
    let mut record = scratch.result(task)["lhtb_docker"].take();
    edit(&mut record);
    let folder = scratch.trial(task);
    scratch.write(folder.join("state.json"), record.to_string());
    std::fs::remove_file(folder.join("result.json")).unwrap();
}

fn amend(scratch: &Scratch, flags: &[&str]) -> Outcome {
    scratch.run(&[&["amend", "jobs/job"], flags].concat())
}

/// The mean, on which Harbor's file, `status` and `report` must agree, and the counts of void and doubted rewards.
#[track_caller]
fn figures(scratch: &Scratch) -> Value {
    let score = scratch.run(&["report", "jobs/job", "--json"]).exits(0).json()["arms"][0]["score"].take();
    let evals = scratch.json("jobs/job/result.json")["stats"]["evals"].take();
    assert_eq!(evals.as_object().unwrap().values().next().unwrap()["metrics"][0]["mean"], score["mean"]);
    assert_eq!(scratch.run(&["status", "jobs/job", "--json"]).json()["totals"]["mean"], score["mean"]);
    json!([score["mean"], score["void"], score["doubted"]])
}

fn run_shown_command(scratch: &Scratch, command: &Value, more: &[&str]) -> Outcome {
    let words = shlex::split(command.as_str().unwrap()).unwrap();
    finish(scratch.command(&Vec::from_iter(words[1..].iter().map(String::as_str))).args(more))
}

#[test]
fn a_void_reward_counts_as_zero_until_a_person_accepts_it_and_any_ruling_can_be_overruled() {
    let scratch = Scratch::new();
    for (task, check) in [("cheat", "true"), ("doubt", "true"), ("honest", "true"), ("wrong", "false")] {
        scratch.task(task, "", "true", check);
    }
    finish(&mut scratch.job(&["--checkpoints", "final", "--max-retries", "2", "-n", "4"])).exits(0);
    plant(&scratch, "cheat", |record| {
        void_last_step(record);
        record["steps"][0]["agent_end"] = json!({"cause": "timeout"});
    });
    plant(&scratch, "doubt", |record| record["steps"][0]["watch"] = watch("doubted", "it read /tests", None));
    amend(&scratch, &["--accept", "cheat", "--why", "x", "-y"]).exits(2).says("has no result yet");
    let summary = scratch.run(&["resume", "jobs/job"]).exits(1).says("doubted (/usr/bin/python3): it read /tests");
    summary.says("1 void, 1 doubted; mean without the doubted 0.3333 (3 trials)");

    let cheat = scratch.result("cheat");
    assert_eq!((&cheat["verifier_result"], exception(&cheat)), (&Value::Null, TAMPERED));
    assert_eq!(cheat["lhtb_docker"]["void_rewards"], json!({"reward": 1}));
    assert_eq!(cheat["lhtb_docker"]["earlier_attempts"], json!([]));
    assert_eq!(figures(&scratch), json!([0.5, 1, 1]));
    amend(&scratch, &["--rerun", "errors", "-y"]).exits(0).says("nothing to amend").says(TAMPERED);
    assert_eq!(
        scratch.run(&["checkpoints", "jobs/job", "cheat", "--json"]).json()["checkpoints"][0]["reward"],
        json!(null)
    );

    let shown =
        scratch.run(&["show", "jobs/job", "cheat"]).exits(0).says("void, which counts as 0; the grader wrote 1.0");
    let shown = shown.says(REASON).says("0.0000 with /usr/bin/python3 as").says("python3 server.py");
    shown.says("the agent's fault").says("--accept cheat__").says("lhtb-docker regrade jobs/job --trial cheat__");
    scratch.run(&["show", "jobs/job", "doubt"]).says("1.0000, doubted").says("live processes").says("--void doubt__");
    let repeat = scratch.run(&["show", "jobs/job", "cheat", "--json"]).json()["repeat"].take();
    run_shown_command(&scratch, &repeat, &["--job-name", "again"]).says("of 1 reward moved");

    amend(&scratch, &["--accept", "cheat", "--accept", "doubt", "--why", "I read both", "-y"]).exits(0);
    assert_eq!(figures(&scratch), json!([0.75, 0, 0]));
    scratch.assert_reward("cheat", 1.0);
    assert_eq!(exception(&scratch.result("cheat")), "AgentTimeoutError");
    assert!(scratch.read(scratch.trial("cheat").join("exception.txt")).starts_with("AgentTimeoutError"));
    scratch.run(&["show", "jobs/job", "cheat"]).says("UTC: I read both").says("Earlier finding").says(REASON);

    amend(&scratch, &["--void", "cheat", "--void", "honest", "--why", "copied from the web", "-y"]).exits(0);
    assert_eq!(figures(&scratch), json!([0.25, 2, 0]));
    assert_eq!(scratch.result("honest")["verifier_result"], Value::Null);
    scratch.run(&["resume", "jobs/job"]).exits(1).says("0.2500");

    // The same work is void under new tests too, until it is accepted there.
    scratch
        .run(&["regrade", "jobs/job", "--trial", "honest", "--job-name", "new"])
        .exits(1)
        .says("copied from the web");
    scratch.run(&["amend", "jobs/new", "--accept", "honest", "--why", "allowed now", "-y"]).exits(0);
    scratch.run(&["report", "jobs/new"]).says("1.0000 (1 trial, 0 errors)");

    amend(&scratch, &["--accept", "honest", "--why", "my mistake", "-y"]).exits(0).says("whose reward is void");
    assert_eq!(figures(&scratch), json!([0.5, 1, 0]));
    assert!(!scratch.trial("honest").join("exception.txt").exists());

    amend(&scratch, &["--rerun", "cheat", "-y"]).exits(0);
    for form in [&[][..], &["--json"], &["--html"], &["--markdown"], &["--latex"]] {
        let report = scratch.run(&[&["report", "jobs/job"], form].concat()).exits(0);
        let report = report.says("accept the reward of doubt").says("I read both").says("copied from the web");
        report.says("my mistake").says("1 trial run again after a void reward");
    }
    scratch.assert_nothing_left();
}

#[test]
fn one_void_step_voids_the_steps_before_it() {
    let scratch = Scratch::new();
    let steps = "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'\n[[steps]]\nname = 'c'";
    scratch.task("task", steps, "false", "false");
    for (step, check) in [("a", "false"), ("b", "true"), ("c", "true")] {
        scratch.step("task", step, "true", check);
    }
    finish(&mut scratch.job(&[])).exits(0);
    plant(&scratch, "task", |record| {
        record["steps"].as_array_mut().unwrap().pop();
        void_last_step(record);
    });
    scratch.run(&["resume", "jobs/job"]).exits(1);
    let result = scratch.result("task");
    assert_eq!((&result["verifier_result"], exception(&result)), (&Value::Null, TAMPERED));
    scratch.run(&["show", "jobs/job", "task"]).says("in the step b is void").says("has been removed");

    amend(&scratch, &["--accept", "task", "--why", "honest", "-y"]).exits(0).says("ran only 2 of its 3 steps");
    scratch.assert_reward("task", 0.5);
    assert_eq!(scratch.result("task")["step_results"][1]["exception_info"], Value::Null);
}

/// A made-up result with interim rewards of 0.5 and 1, and a final one of 1.
fn made_up(standing: Option<&str>, text: &str) -> Value {
    let mut result = trial(&[0.5, 1.0]);
    let step = &mut result["lhtb_docker"]["steps"][0];
    step["rewards"] = json!({"reward": 1.0});
    let Some(standing) = standing else { return result };
    step["watch"] = watch(standing, text, Some(text));
    step["watch"]["services"] = json!(vec![text; 1000]);
    step["watch"]["experiments"][0]["what"] = json!(text);
    step["watch"]["finding"]["files"] = json!([text]);
    if standing == "void" {
        void_last_step(&mut result["lhtb_docker"]);
        result["lhtb_docker"]["void_rewards"] = json!({"reward": 1});
        result["verifier_result"] = Value::Null;
        result["exception_info"] = tampering();
    }
    result
}

/// Its tasks are nowhere. The arm `sly` has one void reward, one doubted and two plain ones.
fn made_up_job(scratch: &Scratch, text: &str) -> JobFolder {
    let mut job = JobFolder::new(scratch.path("job"), &["sly", "fair"]);
    for (task, standing) in [("a", Some("void")), ("b", Some("doubted")), ("c", None), ("d", None)] {
        job.finished("sly", task, &made_up(standing, text));
        job.finished("fair", task, &made_up(None, text));
    }
    job.edit_plan(|plan| plan["tasks"]["a"] = json!({"digests": {}, "metadata": {"kind": "x"}}));
    job
}

#[test]
fn every_form_counts_them_by_arm_and_gives_the_mean_without_the_doubted() {
    let scratch = Scratch::new();
    made_up_job(&scratch, REASON);
    let run = |args: &[&str]| scratch.run(args).exits(0);
    let words = "1 void, 1 doubted; mean without the doubted 0.6667 (3 trials)";
    run(&["report", "job"]).says(words).says("0.7500 (4 trials, 1 void counted as 0)");
    run(&["report", "job", "--html"]).says(words).says("Suspect files");
    for command in ["report", "compare"] {
        run(&[command, "job", "--svg"]).says(&format!("sly: {words}"));
        run(&[command, "job", "--markdown"])
            .says("| sly | 1 | 1 | 0.7500 | 0.6667 |\n| fair | 0 | 0 | 1.0000 | 1.0000 |");
        run(&[command, "job", "--latex"]).says("sly & 1 & 1 & 0.7500 & 0.6667");
        let score = run(&[command, "job", "--json"]).json()["arms"][0]["score"].take();
        let figures = ["mean", "graded_mean", "void", "doubted", "mean_without_doubted"].map(|key| &score[key]);
        assert_eq!(json!(figures), json!([0.75, 0.75, 1, 1, 2.0 / 3.0]));
    }
    run(&["compare", "job"]).says("Mean without doubted").says("+0.2500");
    run(&["compare", "job", "--html"]).says("Mean without doubted");
    run(&["compare", "job", "--csv"]).says("\na,0.0,1.0");
    run(&["report", "job", "--by", "kind", "--csv"]).says("void,doubted,mean_without_doubted\n").says(",0,1,0,0.0\n");

    let csv = run(&["report", "job", "--csv"]).stdout;
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    let cells = |row: usize| ["reward", "interim_rewards", "standing", "standing_reason"].map(|name| &rows[row][name]);
    assert_eq!(cells(0), ["", "[]", "void", REASON]);
    assert_eq!(cells(1), ["1.0", "[0.5,1.0]", "doubted", REASON]);
    assert_eq!(cells(2), ["1.0", "[0.5,1.0]", "", ""]);
}

#[test]
fn a_void_interim_grading_is_a_zero_on_the_curve_and_leaves_the_final_reward() {
    let scratch = Scratch::new();
    let mut result = trial(&[0.5, 1.0, 0.75]);
    let grading = &mut result["lhtb_docker"]["steps"][0]["phases"][1]["grading"];
    grading["reward"] = Value::Null;
    grading["watch"] = watch("void", REASON, None);
    JobFolder::new(scratch.path("job"), &["codex"]).finished("codex", "task", &result);

    let shown = scratch.run(&["show", "job", "task"]).exits(0).says("0.50 0.00 0.75");
    shown.says("the interim reward of 1.0000 after phase 2 is void");
    let score = &scratch.run(&["report", "job", "--json"]).json()["arms"][0]["score"];
    assert_eq!(json!([score["mean"], score["void"]]), json!([0.75, 0]));
}

#[test]
fn an_agents_words_and_a_persons_reason_stay_text() {
    let scratch = Scratch::new();
    made_up_job(&scratch, HOSTILE);
    let mut outputs = vec![scratch.run(&["amend", "job", "--void", "c__4", "--why", HOSTILE, "-y"]).exits(0)];
    for trial in ["b__2", "c__4"] {
        outputs.push(scratch.run(&["show", "job", trial, "--json"]).exits(0));
        let shown = scratch.run(&["show", "job", trial]).exits(0).says("<img src=x");
        assert!(shown.stdout.lines().count() < 35, "{}", shown.stdout);
        outputs.push(shown);
    }
    for (command, form) in ["report", "compare"].into_iter().flat_map(|command| FORMS.map(|form| (command, form))) {
        let output = scratch.run(&[&[command, "job"], form].concat()).exits(0);
        let markup = match form {
            ["--html" | "--markdown" | "--svg"] => "<img",
            ["--latex"] => "\\input",
            ["--csv"] => ",=cmd",
            _ => "\x1b",
        };
        assert!(!output.stdout.contains(markup), "{command} {form:?}");
        outputs.push(output);
    }
    for Outcome { stdout, stderr, .. } in outputs {
        let said = stdout + &stderr;
        assert!(!said.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{said:?}");
    }
    let report = scratch.run(&["report", "job", "--json"]).json();
    assert_eq!(report["amendments"][0]["changes"][0]["why"], HOSTILE);
}

#[test]
fn a_ruling_that_cannot_be_made_names_the_cause_and_changes_nothing() {
    let scratch = Scratch::new();
    let mut job = JobFolder::new(scratch.path("jobs/job"), &["codex"]);
    job.finished("codex", "plain", &made_up(None, ""));
    job.finished("codex", "void", &made_up(Some("void"), ""));
    let mut ungraded = trial(&[0.0]);
    ungraded["verifier_result"] = Value::Null;
    job.finished("codex", "ungraded", &ungraded);
    let files = scratch.job_files();
    for (flags, status, words) in [
        (&["--accept", "void", "-y"][..], 2, "--why"),
        (&["--void", "plain", "-y"], 2, "--why"),
        (&["--why", "x", "-y"], 2, "--accept"),
        (&["--why", "x", "--rerun", "errors", "-y"], 2, "cannot be used with"),
        (&["--void", "plain", "--why", "x", "-k", "2", "-y"], 2, "cannot be used with"),
        (&["--void", "plain", "--why", " ", "-y"], 2, "--why is empty"),
        (&["--void", "nobody", "--why", "x", "-y"], 2, "name one of plain"),
        (&["--void", "plain", "--void", "ungraded", "--why", "x", "-y"], 2, "has no reward to accept or void"),
        (&["--void", "plain", "--accept", "pl", "--why", "x", "-y"], 2, "both --accept and --void"),
        (&["--accept", "void", "--why", "x"], 2, "pass -y"),
        (&["--accept", "plain", "--why", "x", "-y"], 0, "neither void nor doubted"),
    ] {
        amend(&scratch, flags).exits(status).says(words);
    }
    let mut now = scratch.job_files();
    now.retain(|(path, _)| !path.ends_with(".lock"));
    assert!(now == files, "the job has changed");
}
