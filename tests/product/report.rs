//! `report` and `compare`, on job folders that the tests make up.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::support::Scratch;
use crate::support::job_folder::{JobFolder, digest, fail, lhtb_tasks, quoting, time, trial};

/// A job of one arm, with a trial for each task and reward.
fn job(scratch: &Scratch, name: &str, rewards: &[(&str, f64)]) -> JobFolder {
    let mut job = JobFolder::new(scratch.path(name), &["codex"]);
    for (task, reward) in rewards {
        job.finished("codex", task, &trial(&[*reward]));
    }
    job
}

fn rows(csv: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn every_form_counts_an_error_as_zero() {
    let scratch = Scratch::new();
    let mut job = job(&scratch, "job", &[("a", 1.0), ("b", 0.95), ("c", 0.9), ("d", 0.15)]);
    let mut voided = trial(&[0.5, 1.0]);
    fail(&mut voided, "ContainerDiedError", "it exited with 137");
    job.finished("codex", "e", &voided);

    let text = scratch.run(&["report", "job"]).exits(0).says("0.6000 (5 trials, 1 error counted as 0)");
    let text = text.says("0.7500 (4 trials)").says("3 at 0.90, 2 at 0.95, 1 at 1.0").says("1 ContainerDiedError");
    text.says("it exited with 137").says("1.4M in (1.2M cached), 60.0k out").says("$1.50").says("7h 30m");

    let score = &scratch.run(&["report", "job", "--json"]).exits(0).json()["arms"][0]["score"];
    assert_eq!([&score["mean"], &score["graded_mean"], &score["cost_usd"]], [0.6, 0.75, 1.5]);
    assert_eq!(score["solved"], json!({ "0.90": 3, "0.95": 2, "1.00": 1 }));
    assert_eq!(score["errors_by_cause"], json!({ "ContainerDiedError": 1 }));

    let rows = rows(&scratch.run(&["report", "job", "--csv"]).exits(0).stdout);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["reward"])), ["1.0", "0.95", "0.9", "0.15", ""]);
    assert_eq!(["status", "phases", "output_tokens"].map(|name| &rows[4][name]), ["error", "2", "20000"]);

    assert_eq!(scratch.run(&["report", "job", "--html", "-o", "page.html"]).exits(0).stdout, "");
    let page = scratch.read("page.html");
    let work = ["0.6000", "$ make test", "Some tests still fail.", "Reward over time", "interim grading"];
    let provenance =
        [&digest('2'), "loopx 6.5.4", "27.0.0", "2 CPU, 4096 MiB", "lhtb-modelonly", "for 3 of 3 gradings"];
    for wanted in work.iter().chain(&provenance) {
        assert!(page.contains(wanted), "no {wanted:?} in the page");
    }
}

#[test]
fn names_and_an_agents_words_stay_text() {
    let scratch = Scratch::new();
    let text = "<img src=x onerror=alert(1)>\"'\x1b[2J\u{9b}\x07";
    for name in ["a", "b"] {
        let mut job = JobFolder::new(scratch.path(name), &[text]);
        job.edit_plan(|plan| plan["name"] = json!(text));
        job.finished(text, text, &quoting(text));
    }
    for command in [&["report", "a"][..], &["compare", "a", "b"]] {
        for form in [&[][..], &["--json"], &["--csv"], &["--html"]] {
            let outcome = scratch.run(&[command, form].concat()).exits(0).says("img src=x");
            let said = outcome.stdout + &outcome.stderr;
            assert!(!said.contains(|c: char| c.is_control() && c != '\n'), "{command:?} {form:?}: {said:?}");
        }
        assert!(!scratch.run(&[command, &["--html"]].concat()).stdout.contains("<img"));
    }
    assert_eq!(scratch.run(&["report", "a", "--json"]).json()["arms"][0]["trials"][0]["task"], text);
}

#[test]
fn no_cell_is_a_formula() {
    let scratch = Scratch::new();
    let mut job = JobFolder::new(scratch.path("job"), &["=A1", "@B1"]);
    for text in ["=1+1", "+1", "-1", "@SUM(1)", "\t=1", "\x1b[0m=2", "=\"a\",\r\n=3"] {
        job.finished("=A1", text, &quoting(text));
        job.finished("@B1", text, &trial(&[-0.5]));
    }
    for (command, count) in [("report", 14), ("compare", 7)] {
        let rows = rows(&scratch.run(&[command, "job", "--csv"]).exits(0).stdout);
        assert_eq!(rows.len(), count);
        let cells = Vec::from_iter(rows.iter().flatten().flat_map(|(heading, cell)| [heading.as_str(), cell]));
        assert!(cells.contains(&"'=1+1") && cells.contains(&"-0.5"), "{cells:?}");
        let is_formula = |cell: &&&str| cell.trim_start().starts_with(['=', '+', '-', '@']) && **cell != "-0.5";
        assert_eq!(cells.iter().find(is_formula), None);
    }
}

#[test]
fn huge_texts_are_cut_and_no_file_of_a_containers_is_opened() {
    let scratch = Scratch::new();
    scratch.write("private", "a file of the host's");
    let mut result = quoting(&"<".repeat(700_000));
    result["lhtb_docker"]["steps"][0]["still"]["spared"] = (0..50_000).map(|pid| format!("sleep {pid}")).collect();
    let folder = JobFolder::new(scratch.path("job"), &["codex"]).finished("codex", "a", &result);
    for name in ["agent/wakes/0001/events.jsonl", "agent/wakes/0001/receipt.json", "verifier/test-stdout.txt"] {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(scratch.path("private"), folder.join(name)).unwrap();
    }
    for (form, most) in [(&[][..], 5_000), (&["--csv"], 5_000), (&["--html"], 10_000_000)] {
        let report = scratch.run(&[&["report", "job"], form].concat()).exits(0).stdout;
        assert!(report.len() < most && report.contains('…'), "{form:?} gave {} bytes", report.len());
        assert!(!report.contains("a file of the host") && !report.contains("sleep 49999"));
    }
}

#[test]
fn each_departure_from_the_submission_rules_is_listed() {
    let scratch = Scratch::new();
    let rules = |edit_experiment: &dyn Fn(&mut Value), edit_record: &dyn Fn(&mut Value)| {
        let mut job = JobFolder::new(scratch.path("job"), &["codex"]);
        job.edit_plan(|plan| edit_experiment(&mut plan["experiment"]));
        for (index, task) in lhtb_tasks().iter().enumerate() {
            let mut result = trial(&[0.5]);
            if index == 0 {
                edit_record(&mut result["lhtb_docker"]);
            }
            job.finished("codex", task, &result);
        }
        let rules = scratch.run(&["report", "job", "--json"]).exits(0).json()["arms"][0]["rules"].take();
        assert_eq!(rules["met"], rules["departures"][0]["breaks_a_rule"] != true);
        column(&rules["departures"], "rule")
    };
    assert_eq!(rules(&|_| (), &|_| ()), json!([]));
    scratch.run(&["report", "job"]).says("submission rules: met");

    for (rule, key, value) in [
        ("budget", "arms", json!([{ "name": "codex", "agent": { "name": "codex" }, "override_timeout_sec": 10800 }])),
        ("agent", "arms", json!([{ "name": "codex", "agent": { "name": "nop" }, "override_timeout_sec": 5400 }])),
        ("diagnostic_feedback", "feedback_mode", json!("diagnostic")),
        ("kept_services", "keep_services", json!(true)),
        ("scripted_model", "scripted_model", json!("builtin")),
        ("verifier_timeout", "verifier", json!({ "override_timeout_sec": 60 })),
        ("resources", "environment", json!({ "override_cpus": 8 })),
        ("host_access", "allow_host_access", json!(true)),
        ("extra_instructions", "extra_instructions", json!(["Try hard."])),
    ] {
        assert_eq!(rules(&|experiment| experiment[key] = value.clone(), &|_| ()), json!([rule]));
    }
    let doubled = rules(&|experiment| experiment["timeout_multiplier"] = json!(2), &|_| ());
    assert_eq!(doubled, json!(["budget", "multiplier", "verifier_timeout"]));
    let spared = rules(&|_| (), &|record| record["steps"][0]["still"]["spared"] = json!(["game"]));
    assert_eq!(spared, json!(["spared_processes"]));
    let capped = rules(&|_| (), &|record| record["steps"][0]["agent_end"]["cause"] = json!("cap_reached"));
    assert_eq!(capped, json!(["cap_reached"]));
    scratch.run(&["report", "job"]).says("LHTB 1.0's submission rules: not met, 1 departure");
    let retried = |class: &str, is_fair: bool| {
        let exception = json!({
            "exception_type": class, "exception_message": "", "exception_traceback": "", "occurred_at": "",
            "policy_override": {"should_retry": is_fair},
        });
        let attempts = json!([{"folder": "attempts/1", "exception": exception, "spend": {}, "retried": true}]);
        rules(&|_| (), &|record| record["earlier_attempts"] = attempts.clone())
    };
    assert_eq!(retried("EnvironmentStartTimeoutError", true), json!(["retried"]));
    assert_eq!(retried("AgentTimeoutError", false), json!(["retried_on_verdict", "retried"]));
    assert_eq!(rules(&|_| (), &|record| record["resumes"] = json!(1)), json!(["resumed"]));
    for form in [&["report", "job"][..], &["report", "job", "--html"]] {
        scratch
            .run(form)
            .says("met, with 1 departure that they tolerate")
            .says("1 trial resumed by a new runner: 2048__0");
    }
}

#[test]
fn a_running_job_is_reported_as_far_as_it_has_come() {
    let scratch = Scratch::new();
    let mut job = job(&scratch, "job", &[("a", 1.0)]);
    let running = job.pending("codex", "b");
    job.pending("codex", "c");
    let mut state = trial(&[0.25])["lhtb_docker"].take();
    let open = json!({ "started_at": time(30.0) });
    state["steps"] = json!([{ "phases": [{ "number": 1, "span": open, "wakes": [{ "id": "0001", "span": open }] }] }]);
    let live = json!({ "updated_at": chrono::Utc::now(), "spent_sec": 69.0, "spend": { "usage": { "input_tokens": 700_000 } } });
    scratch.write(running.join("state.json"), state.to_string()).write(running.join("live.json"), live.to_string());
    let lock = fs::File::create(job.dir.join("runner.lock")).unwrap();
    lock.lock().unwrap();

    let trials = || scratch.run(&["report", "job", "--json"]).exits(0).json()["arms"][0]["trials"].take();
    let now = trials();
    assert_eq!(column(&now, "status"), json!(["graded", "running", "pending"]));
    assert_eq!([&now[1]["agent_sec"], &now[1]["usage"]["input_tokens"]], [69.0, 700_000.0]);
    for form in [&["report", "job"][..], &["report", "job", "--html"]] {
        scratch.run(form).exits(0).says("not finished").says("3 trials, 0 errors and 2 unfinished counted as 0");
    }
    lock.unlock().unwrap();
    assert_eq!(trials()[1]["status"], "stopped");
}

#[test]
fn a_damaged_result_is_an_error_of_that_trial_alone() {
    let scratch = Scratch::new();
    job(&scratch, "job", &[("a", 1.0), ("b", 1.0)]);
    scratch.write("job/b__1/result.json", "{\"task_na");
    let report = scratch.run(&["report", "job"]).exits(0).says("0.5000 (2 trials, 1 error counted as 0)");
    report.says("UnreadableResult").says("b__1/result.json");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let scratch = Scratch::new();
    job(&scratch, "one", &[("a", 1.0)]);
    job(&scratch, "other", &[("b", 1.0)]);
    job(&scratch, "newer", &[]).edit_plan(|plan| plan["format"] = json!(99));
    for (args, cause) in [
        (&["report", "missing"][..], "no such folder"),
        (&["report", "one/plan.json"], "is not a job"),
        (&["report", "."], "such as jobs/NAME"),
        (&["report", "newer"], "install a newer"),
        (&["report", "one", "--json", "--csv"], "cannot be used with"),
        (&["report", "one", "-o", "missing/report.txt"], "missing/report.txt"),
        (&["compare", "one"], "only one arm"),
        (&["compare", "one", "other"], "no finished task in common"),
        (&["compare", "one", "other", "--baseline", "third"], "\"one\", \"other\""),
    ] {
        assert_eq!(scratch.run(args).exits(2).says(cause).stdout, "");
    }
}

#[test]
fn attempts_are_averaged_within_a_task_before_tasks_are_paired() {
    let scratch = Scratch::new();
    let mut job = JobFolder::new(scratch.path("job"), &["new", "old"]);
    for (task, old, new) in [("a", 0.25, &[1.0, 1.0, 0.25][..]), ("b", 0.5, &[0.25]), ("c", 0.5, &[1.0])] {
        job.finished("old", task, &trial(&[old]));
        for reward in new {
            job.finished("new", task, &trial(&[*reward]));
        }
    }
    job.finished("new", "c", &quoting("an error counts as 0"));
    job.pending("new", "b");
    let compare = |form: &[&str]| scratch.run(&[&["compare", "job", "--baseline", "old"], form].concat()).exits(0);

    let document = compare(&["--json"]).says("1 unfinished trial").says("has errors, which count as 0").json();
    let paired = &document["comparisons"][0];
    assert_eq!(column(&paired["tasks"], "difference"), json!([0.5, 0.0, -0.25]));
    assert_eq!([&paired["wins"], &paired["ties"], &paired["losses"]], [1, 1, 1]);
    assert_eq!([&document["arms"][0]["score"]["cost_usd"], &document["arms"][1]["score"]["cost_usd"]], [0.75, 1.5]);
    // The mean is 1/12 and its standard error √7/12. With two degrees of freedom, t is 4.3027. No difference exceeds 1.
    for form in [&[][..], &["--html"]] {
        compare(form).says("+0.0833").says("-0.8653 to +1.0000").says("no clear difference").says("+0.5000");
    }
    assert_eq!(compare(&["--csv"]).stdout, "task,old,new\na,0.25,0.75\nb,0.5,0.25\nc,0.5,0.5\n");
}

#[test]
fn spoiled_trials_are_left_out_of_the_pairs_and_counted_beside_them_and_the_means_keep_them() {
    let scratch = Scratch::new();
    for (class, is_spoiled) in [
        ("ApiError", true),
        ("ApiRateLimitError", true),
        ("InfrastructureError", true),
        ("ContainerRemovedError", true),
        ("VerifierTimeoutError", false),
        ("AgentNotStillError", false),
    ] {
        let mut job = JobFolder::new(scratch.path("job"), &["old", "new"]);
        for task in 0..12 {
            let mut result = trial(&[0.9 - f64::from(task) / 100.0]);
            job.finished("old", &format!("t{task}"), &result);
            if task < 8 {
                fail(&mut result, class, "it failed");
            }
            job.finished("new", &format!("t{task}"), &result);
        }
        let document = scratch.run(&["compare", "job", "--json"]).exits(0).json();
        let paired = &document["comparisons"][0];
        let counts = ["spoiled", "baseline_spoiled", "losses", "ties"].map(|name| &paired[name]);
        assert_eq!(counts, if is_spoiled { [8, 0, 0, 4] } else { [0, 0, 8, 4] }, "{class}");
        assert_eq!(paired["p_value"].as_f64().unwrap() > 0.05, is_spoiled, "{class}");
        assert!((document["arms"][1]["score"]["mean"].as_f64().unwrap() - 3.22 / 12.0).abs() < 1e-9);
        for form in [&[][..], &["--html"], &["--markdown"], &["--latex"]] {
            let said = scratch.run(&[&["compare", "job"], form].concat()).exits(0).stdout;
            assert_eq!(said.contains("8 against 0"), is_spoiled, "{class} {form:?}");
        }
    }
}

#[test]
fn compare_warns_when_more_than_the_agent_differs() {
    let scratch = Scratch::new();
    job(&scratch, "old", &[("a", 0.0), ("b", 0.5)]);
    let mut new = job(&scratch, "new", &[("a", 1.0), ("b", 0.5)]);
    new.edit_plan(|plan| plan["images"]["a"]["main"]["id"] = json!("the same image in another store"));
    assert_eq!(scratch.run(&["compare", "old", "new"]).exits(0).stderr, "");

    new.finished("codex", "c", &trial(&[1.0]));
    new.edit_plan(|plan| {
        plan["images"]["a"]["main"]["digest"] = json!(digest('9'));
        plan["trials"][1]["task_digest"] = json!(digest('9'));
        plan["experiment"]["arms"][0]["override_timeout_sec"] = json!(10800);
        plan["experiment"]["feedback_mode"] = json!("diagnostic");
    });
    let warnings = [
        "tasks, and these are left out: c",
        "the files of tasks: b",
        "images: a",
        "budget: 5400 s against 10800 s",
        "conditions. Only in new: Feedback to the agent was diagnostic, not binary",
    ]
    .map(|what| format!("old and new differ in {what}"));
    let outcome = scratch.run(&["compare", "old", "new", "--json"]).exits(0);
    assert_eq!(outcome.json()["warnings"], json!(warnings));
    assert_eq!(outcome.stderr, warnings.clone().map(|warning| format!("warning: {warning}\n")).concat());
    assert!(scratch.run(&["compare", "old", "new", "--html"]).stdout.contains(&warnings[2]));
}

#[test]
fn compare_warns_when_arms_differ_in_cpu_pressure_and_show_names_the_time_lost() {
    let scratch = Scratch::new();
    for (name, stalled_sec) in [("calm", 5.0), ("alike", 14.0), ("crowded", 40.0)] {
        let mut result = trial(&[0.5]);
        result["lhtb_docker"]["cpu_pressure"] = json!({"stalled_sec": stalled_sec, "measured_sec": 100.0});
        result["lhtb_docker"]["provider_lost_sec"] = json!(90.0);
        result["lhtb_docker"]["suspended_sec"] = json!(30.0);
        JobFolder::new(scratch.path(name), &["codex"]).finished("codex", "a", &result);
    }
    job(&scratch, "unmeasured", &[("a", 0.5)]);
    assert_eq!(scratch.run(&["compare", "calm", "alike", "unmeasured"]).exits(0).stderr, "");
    scratch.run(&["compare", "calm", "crowded"]).says("differ in CPU pressure").says("5% of the time against 40%");
    for args in [&["show", "crowded", "a"][..], &["report", "crowded", "--html"]] {
        scratch
            .run(args)
            .exits(0)
            .says("40%")
            .says("1m 30s for the provider")
            .says("30s while the runner was suspended");
    }
    let shown = scratch.run(&["show", "crowded", "a", "--json"]).json();
    assert_eq!([&shown["cpu_pressure"], &shown["provider_lost_sec"], &shown["suspended_sec"]], [0.4, 90.0, 30.0]);
}

#[test]
fn the_page_of_46_trials_of_200_phases_is_under_10_mb() {
    let scratch = Scratch::new();
    JobFolder::large(scratch.path("job"));
    let page = scratch.run(&["report", "job", "--html"]).exits(0).stdout;
    assert!(page.len() < 10_000_000, "{} bytes", page.len());
    assert_eq!(["<pre>$ bash -lc", "<blockquote>The "].map(|start| page.matches(start).count()), [46 * 200; 2]);
}
