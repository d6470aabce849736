//! Harbor reads what we write, and we read LoopX's job file for Harbor.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::located;
use crate::support::checkout::Checkout;
use crate::support::provider::Provider;
use crate::support::trial::{each, wakes};
use crate::support::{Background, Scratch, finish, wait_for};

const LOOPX_JOB: &str = "heartbeat-generic-cli.yaml";

pub fn harbor(scratch: &Scratch, program: &str) -> Command {
    let mut command = Command::new(located("LHTB_TEST_HARBOR_BIN").join(program));
    command.current_dir(scratch.path("")).env("HOME", scratch.path("home"));
    command.env("HARBOR_TELEMETRY", "off").env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    command
}

/// By task, what Harbor's models make of each trial in `jobs/job`.
pub fn loaded(scratch: &Scratch) -> Value {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/harbor_load.py");
    finish(harbor(scratch, "python").args([script, "jobs/job"])).exits(0).json()
}

/// The answers of `harbor view` for `paths` under `/api/jobs`.
fn viewed<const N: usize>(scratch: &Scratch, paths: [&str; N]) -> [Value; N] {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let args = ["view", "jobs", "--jobs", "--no-build", "--host", "127.0.0.1", "--port", &port];
    let mut viewer = Background::start(harbor(scratch, "harbor").args(args));
    wait_for("the viewer", || {
        let output = viewer.so_far();
        assert_eq!(output.status, None, "{output:?}");
        output.stderr.contains("Uvicorn running").then_some(())
    });
    let get = |path| {
        let url = format!("http://127.0.0.1:{port}/api/jobs{path}");
        finish(Command::new("curl").args(["-fsS", "--noproxy", "*", &url])).exits(0).json()
    };
    paths.map(get)
}

fn rewards(page: &Value) -> Value {
    let trials = page["items"].as_array().unwrap().iter();
    Value::from_iter(trials.map(|trial| (trial["task_name"].as_str().unwrap(), trial["reward"].clone())))
}

#[test]
fn harbor_loads_and_lists_passes_errors_and_steps() {
    let scratch = Scratch::new();
    scratch.task("passes", "", "true", "true").task("fails", "", "true", "false").task("breaks", "", "true", "exit 3");
    scratch.task("late", "[agent]\ntimeout_sec = 1", "sleep 600", "true");
    scratch.task("steps", "[[steps]]\nname = 'one'\n[[steps]]\nname = 'two'", "true", "[ ! -e /tmp/second ]");
    for (step, solution) in [("one", "true"), ("two", "touch /tmp/second")] {
        scratch.write(format!("tasks/steps/steps/{step}/instruction.md"), "Go on.");
        scratch.write(format!("tasks/steps/steps/{step}/solution/solve.sh"), format!("#!/bin/bash\n{solution}\n"));
    }
    finish(&mut scratch.job(&["-a", "oracle"])).exits(1);

    let trial = |reward: Option<f64>, exception: Option<&str>, steps: &[&str]| json!({"reward": reward, "exception": exception, "steps": steps, "input_tokens": null});
    let wanted = json!({
        "passes": trial(Some(1.0), None, &[]),
        "fails": trial(Some(0.0), None, &[]),
        "breaks": trial(None, Some("RewardFileNotFoundError"), &[]),
        "late": trial(Some(1.0), Some("AgentTimeoutError"), &[]),
        "steps": trial(Some(0.5), None, &["one", "two"]),
    });
    assert_eq!(loaded(&scratch), wanted);

    let [jobs, trials] = viewed(&scratch, ["", "/job/trials"]);
    assert_eq!(rewards(&trials), json!({"passes": 1.0, "fails": 0.0, "breaks": null, "late": 1.0, "steps": 0.5}));
    let job = &jobs["items"][0];
    assert_eq!(json!([job["name"], job["n_completed_trials"]]), json!(["job", 5]), "{job:#}");
    assert_eq!(job["evals"]["oracle__tasks"]["metrics"], json!([{"mean": 0.5}]), "{job:#}");
}

#[test]
fn harbor_accepts_a_codex_trial_and_scout_and_docent_read_its_trajectory() {
    let scratch = Scratch::new();
    scratch.task("task", "[agent]\ntimeout_sec = 3000", "true", "[ -e /tmp/done ]");
    scratch.write("tasks/task/instruction.md", "```sh step\nfalse\n```\n```sh submit\ntouch /tmp/done\n```\n");
    finish(&mut scratch.job(&["-a", "codex", "--scripted-model"])).exits(0);

    let trial = scratch.trial("task");
    let tokens = &scratch.result("task")["agent_result"]["n_input_tokens"];
    assert!(tokens.as_u64() > Some(0));
    assert_eq!(
        loaded(&scratch)["task"],
        json!({"reward": 1.0, "exception": null, "steps": [], "input_tokens": tokens})
    );
    let validator = ["-m", "harbor.utils.trajectory_validator"];
    finish(harbor(&scratch, "python").args(validator).arg(trial.join("agent/trajectory.json"))).exits(0);

    let path = format!("/job/trials/{}/trajectory", trial.file_name().unwrap().display());
    let [trials, trajectory] = viewed(&scratch, ["/job/trials", &path]);
    assert_eq!(rewards(&trials), json!({"task": 1.0}));
    let steps = trajectory["steps"].as_array().unwrap();
    assert!(steps.iter().filter(|step| step["source"] == "user").count() >= 2, "{trajectory:#}");
    assert!(steps.iter().any(|step| step["observation"].is_object()), "{trajectory:#}");

    let mut readers = std::process::Command::new(located("LHTB_TEST_ATIF_READERS"));
    readers.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/atif_readers.py"));
    let read = finish(readers.arg(trial.join("agent/trajectory.json"))).exits(0).json();
    let answered = scratch.result("task")["agent_result"]["n_output_tokens"].as_u64().unwrap();
    let calls = steps.iter().filter_map(|step| step["tool_calls"].as_array()).flatten().count();
    assert_eq!(read, json!({"tokens": tokens.as_u64().unwrap() + answered, "tool_calls": [calls, calls]}));
}

#[test]
fn loopx_job_file_is_understood_as_it_stands() {
    let scratch = Scratch::new();
    let path = located("LHTB_TEST_DATA").join(LOOPX_JOB);
    let file: Value = serde_yaml::from_str(&scratch.read(&path)).unwrap();
    let names = &file["datasets"][0]["task_names"];
    for name in names.as_array().unwrap().iter().chain([&json!("not-listed")]) {
        scratch.task(name.as_str().unwrap(), "", "true", "true");
    }
    std::fs::create_dir(scratch.path("upstream")).unwrap();
    std::fs::rename(scratch.path("tasks"), scratch.path("upstream/tasks")).unwrap();

    let outcome = scratch.run(&["run", "-c", path.to_str().unwrap(), "--print-config"]).exits(0);
    assert_eq!(outcome.stderr, "");
    let config = outcome.json();
    let kwargs =
        ["execution_mode", "iteration_context", "reasoning_effort"].map(|key| format!("/agents/0/kwargs/{key}"));
    let others =
        ["/job_name", "/n_concurrent_trials", "/environment/env", "/agents/0/model_name", "/datasets/0/task_names"];
    for pointer in kwargs.iter().map(String::as_str).chain(others) {
        assert_eq!(config.pointer(pointer), Some(file.pointer(pointer).unwrap()), "{pointer}");
    }
    assert_eq!(
        json!([config["agents"][0]["name"], config["agents"][0]["override_timeout_sec"]]),
        json!(["codex", 5400.0])
    );
}

#[test]
fn loopx_job_file_runs_unchanged_on_one_task_of_a_checkout() {
    let checkout = Checkout::generate();
    let provider = Provider::start("");
    let scratch = &checkout.scratch;
    let file = located("LHTB_TEST_DATA").join(LOOPX_JOB);
    let args = ["run", "-c", file.to_str().unwrap(), "-i", "2048", "-o", "jobs", "--job-name", "job"];
    finish(&mut provider.serve(scratch.command(&args))).exits(0);
    scratch.assert_reward("2048", 1.0);
    let threads = each(&wakes(&scratch.result("2048")), "/thread_id");
    assert!(threads[0].is_string() && threads[0] == threads[1], "the file asks for a resumed context: {threads}");
}
