//! Tasks that change under a job, amendments, and errors that name what is at fault.

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{GATE, open_gate};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish};

#[test]
fn a_changed_task_holds_back_only_its_own_trials_until_it_is_replaced_or_dropped() {
    let scratch = Scratch::new();
    for task in ["a-mended", "b-broken", "c-unread"] {
        scratch.task(task, "", if task == "a-mended" { GATE } else { "true" }, "false");
    }
    let mut runner = Background::start(&mut scratch.job(&["-n", "1"]));
    let container = scratch.at_gate("a-mended", &mut runner);
    let amend = |flags: &[&str]| scratch.run(&[&["amend", "jobs/job"], flags].concat());
    amend(&["-k", "2", "-y"]).exits(1).says("is running");
    runner.signal(Signal::TERM);
    runner.wait().exits(130);

    scratch
        .write("tasks/a-mended/tests/test.sh", scratch.read("tasks/a-mended/tests/test.sh").replace("false", "true"));
    scratch.write("tasks/b-broken/task.toml", "[broken").write("tasks/c-unread/README.md", "New.");
    scratch
        .write("tasks/c-unread/task.toml", format!("metadata.new = 1\n{}", scratch.read("tasks/c-unread/task.toml")));
    scratch.run(&["resume", "jobs/job"]).exits(1).says("--replace a-mended").says("task.toml is not valid");
    scratch.assert_reward("c-unread", 0.0);
    scratch.run(&["resume", "jobs/job"]).exits(2).says("a change to its tests");
    finish(&mut scratch.job(&["-x", "b-broken", "-k", "2"])).exits(2).says("-k N -p TASKS");

    let files = scratch.job_files();
    amend(&["--replace", "a-mended", "--drop", "b-broken"]).exits(2).says("1 trial dropped").says("pass -y");
    amend(&["--replace", "b-broken", "-y"]).exits(2).says("task.toml is not valid");
    amend(&["--drop", "b-brokn", "-y"]).exits(2).says("did you mean `b-broken`");
    amend(&["--rerun", "a-mended", "-y"]).exits(2).says("add `--replace a-mended`");
    amend(&["--rerun", "NoSuchError", "-y"]).exits(2).says("or errors");
    amend(&["--rerun", "errors", "-k", "1", "-y"]).exits(0).says("nothing to amend");
    scratch.write("other.yaml", "timeout_multiplier: 2");
    amend(&["-c", "other.yaml", "-y"]).exits(2).says("`timeout_multiplier`");
    assert!(scratch.job_files() == files, "the job has changed");

    amend(&["--replace", "tasks/a-mended/", "--drop", "b-broken", "--rerun", "c-", "-y"])
        .exits(0)
        .says("valid reward 0.0000");
    assert_eq!(scratch.run(&["status", "jobs/job", "--json"]).json()["parked_reason"], "it was amended");
    open_gate(&container);
    scratch.run(&["resume", "jobs/job"]).exits(0).says("0.5000 (2 trials");
    let main = scratch.result("a-mended")["lhtb_docker"]["services"][0]["container_id"].clone();
    assert!(main.as_str().unwrap().starts_with(&container), "its work was not kept");
    assert!(scratch.trial("c-unread").join("attempts/1/result.json").exists());
    scratch.run(&["report", "jobs/job"]).says("1 trial run again after a valid reward").says("drop the task b-broken");
    scratch.assert_nothing_left();
}

#[test]
fn an_edited_solution_holds_no_model_back_and_a_new_arm_gets_the_programs_that_it_needs() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", "", GATE, "true");
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    let container = scratch.at_gate("task", &mut runner);
    scratch.write("tasks/task/solution/solve.sh", "#!/bin/bash\n# edited");
    open_gate(&container);
    runner.wait().exits(0);

    scratch.write("arm.yaml", "agents: [{name: codex, kwargs: {execution_mode: heartbeat}}]");
    scratch.instruct("task", &[("submit", "true")]);
    scratch
        .run(&["amend", "jobs/job", "-c", "arm.yaml", "--replace", "task", "-y"])
        .exits(0)
        .says("add the arm heartbeat");
    finish(&mut provider.serve(scratch.command(&["resume", "jobs/job"]))).exits(0);
    assert_eq!(scratch.result_of_arm("task", "heartbeat")["verifier_result"]["rewards"], json!({"reward": 1.0}));
    let tokens = scratch.json("jobs/job/result.json")["stats"]["n_input_tokens"].clone();
    assert_eq!(tokens, 100 * provider.requests().len());
}

#[test]
fn a_failed_build_shows_its_step_and_heredocs_name_the_docker_that_they_need() {
    let scratch = Scratch::new();
    for (task, steps) in
        [("buildkit", "RUN --mount=type=tmpfs,target=/t seq 30; exit 3"), ("heredoc", "RUN <<END\nexit 3\nEND")]
    {
        scratch.task(task, "", "true", "true").write(format!("tasks/{task}/task.toml"), "");
        scratch.write(format!("tasks/{task}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\n{steps}"));
    }
    let outcome = finish(&mut scratch.job(&[])).exits(1).says("\n    Step [").says(" 30\n");
    let major: u32 =
        docker(&["version", "--format", "{{.Server.Version}}"]).split('.').next().unwrap().parse().unwrap();
    assert_eq!(outcome.stdout.contains("need Docker 23 or later"), major < 23, "{outcome:?}");
}

#[test]
fn no_amendment_brings_in_a_task_that_shows_the_agent_its_tests() {
    let scratch = Scratch::new();
    scratch.task("first", "", "true", "true");
    finish(&mut scratch.job(&[])).exits(0);
    scratch.task("second", "", "true", "true");
    let with_bind = |task: &str, bind: &str, flags: &[&str]| {
        let compose = json!({"services": {"main": {"volumes": [bind]}}});
        scratch.write(format!("tasks/{task}/environment/data/input"), "1");
        scratch.write(format!("tasks/{task}/environment/docker-compose.yaml"), compose.to_string());
        scratch.run(&[&["amend", "jobs/job", "-y"], flags].concat())
    };
    for (task, flags) in [("first", ["--replace", "first"]), ("second", ["-p", "tasks/second"])] {
        let files = scratch.job_files();
        with_bind(task, "../tests:/t:ro", &flags).exits(2).says("services.main.volumes");
        assert!(scratch.job_files() == files, "the job has changed");
        with_bind(task, "./data:/data:ro", &flags).exits(0).says("The job is amended");
    }
}

#[test]
fn a_job_that_took_such_a_task_before_it_was_refused_can_still_grow() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true").write("tasks/task/environment/data/input", "1");
    let compose = json!({"services": {"main": {"volumes": ["./data:/data"]}}});
    scratch.write("tasks/task/environment/docker-compose.yaml", compose.to_string());
    finish(&mut scratch.job(&["--allow-host-access"])).exits(0);
    let mut plan = scratch.json("jobs/job/plan.json");
    plan["experiment"]["allow_host_access"] = json!(false);
    scratch.write("jobs/job/plan.json", plan.to_string());

    scratch.run(&["amend", "jobs/job", "-k", "2", "-y"]).exits(0).says("The job is amended");
}
