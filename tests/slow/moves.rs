//! A job that is renamed, copied or parted from its tasks, and what it holds on to.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::provider::Provider;
use crate::support::trial::{ASK, GATE, open_gate, outcomes};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish};

const OWN_AGENT: [&str; 9] = [
    "-a",
    "command",
    "-m",
    "openai/test-model",
    "--ak",
    r#"command=["work.sh"]"#,
    "--ak",
    "stage=agent",
    "--scripted-model",
];
const BASH: [&str; 7] = ["-a", "command", "-m", "openai/test-model", "--ak", r#"command=["bash"]"#, "--scripted-model"];

fn write_agent(scratch: &Scratch, reward: f64) {
    scratch.write("agent/work.sh", format!("#!/bin/bash\n{ASK}\necho {reward} > answer\n"));
}

/// Its reward is the content of `answer`.
fn write_task(scratch: &Scratch, toml: &str) {
    scratch.task("task", toml, "echo 1 > answer", "true");
    scratch.write("tasks/task/tests/test.sh", "#!/bin/bash\ncp answer /logs/verifier/reward.txt\n");
}

fn rewards(scratch: &Scratch, job: &str) -> Value {
    outcomes(scratch, job).iter().map(|outcome| outcome[3].clone()).collect()
}

fn rename(scratch: &Scratch, from: &str, to: &str) {
    std::fs::rename(scratch.path(from), scratch.path(to)).unwrap();
}

/// As an archiver that keeps neither modes nor links would.
fn copy_plainly(from: &Scratch, to: &Scratch, folder: &str, name: &str) {
    for (path, bytes) in from.job_files() {
        let place = std::path::Path::new(&path).strip_prefix(from.path(folder)).unwrap();
        let copy = to.path(name).join(place);
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(copy, bytes).unwrap();
    }
}

#[test]
fn a_job_that_is_unpacked_elsewhere_without_its_tasks_or_agent_grows_regrades_and_forks() {
    let home = Scratch::new();
    write_task(&home, "");
    write_agent(&home, 0.5);
    finish(&mut home.job(&OWN_AGENT)).exits(0);
    let away = Scratch::new();
    copy_plainly(&home, &away, "jobs/job", "jobs/received");
    drop(home);

    away.run(&["amend", "jobs/received", "-k", "2", "-y"]).exits(0);
    away.run(&["resume", "jobs/received"]).exits(0);
    assert_eq!(rewards(&away, "jobs/received"), json!([0.5, 0.5]));
    away.run(&["regrade", "jobs/received", "--job-name", "regraded"]).exits(0).says("0 of 2 rewards moved");
    let trial = away.json("jobs/received/plan.json")["trials"][0]["name"].take();
    away.run(&["fork", "jobs/received", trial.as_str().unwrap(), "--job-name", "forked"]).exits(0);
    assert_eq!(rewards(&away, "jobs/forked"), json!([0.5]));
    let kept = std::fs::read_dir(away.path("jobs/received/inputs/tasks")).unwrap().flatten();
    assert_eq!(kept.filter(|entry| entry.path().is_dir()).count(), 1);
    away.assert_nothing_left();
}

#[test]
fn a_fork_runs_the_old_task_and_the_old_code_and_takes_the_new_code_when_asked() {
    let scratch = Scratch::new();
    write_task(&scratch, "");
    write_agent(&scratch, 0.5);
    finish(&mut scratch.job(&OWN_AGENT)).exits(0);
    let fork = |flags: &[&str]| scratch.run(&[&["fork", "jobs/job", "task", "--job-name"], flags].concat()).exits(0);
    assert!(!fork(&["same"]).stderr.contains("-a command"));

    write_agent(&scratch, 0.75);
    scratch.write("tasks/task/tests/test.sh", "#!/bin/bash\necho 0 > /logs/verifier/reward.txt\n");
    fork(&["old"]).says("-a command");
    fork(&["new", "-a", "command"]);
    assert_eq!(["jobs/old", "jobs/new"].map(|job| rewards(&scratch, job)), [json!([0.5]), json!([0.75])]);
}

#[test]
fn a_folder_that_is_renamed_while_its_job_runs_loses_nothing() {
    let scratch = Scratch::new();
    write_task(&scratch, "");
    scratch.write("tasks/task/instruction.md", format!("{ASK}; {GATE}; echo 1 > answer"));
    let mut runner = Background::start(&mut scratch.job(&BASH));
    let container = scratch.at_gate("task", &mut runner);
    rename(&scratch, "jobs/job", "jobs/renamed");
    open_gate(&container);
    runner.wait().exits(0);

    assert!(!scratch.path("jobs/job").exists());
    assert_eq!(rewards(&scratch, "jobs/renamed"), json!([1.0]));
    scratch.run(&["regrade", "jobs/renamed", "--job-name", "again"]).exits(0).says("0 of 1 reward");
    scratch.assert_nothing_left();
}

#[test]
fn a_job_keeps_the_first_value_of_a_variable_or_refuses_by_its_name() {
    let scratch = Scratch::new();
    let toml = "[verifier]\nenv = {SCORE = \"${JUDGE_SCORE}\", JUDGE_KEY = \"${JUDGE_KEY}\"}";
    scratch.task("task", toml, "true", "true");
    scratch.write("tasks/task/tests/test.sh", "#!/bin/bash\necho $SCORE > /logs/verifier/reward.txt\n");
    let first_key = ("JUDGE_KEY", "k1-7c0e55a9b3f24d18");
    let second_key = ("JUDGE_KEY", "k2-91d4be07aa6c43f5");
    let run = |args: &[&str], variables: &[(&str, &str)]| finish(scratch.command(args).envs(variables.to_vec()));
    finish(scratch.job(&[]).envs([("JUDGE_SCORE", "0.5"), first_key])).exits(0);
    run(&["amend", "jobs/job", "-k", "2", "-y"], &[first_key]).exits(0);

    let resume = ["resume", "jobs/job"];
    run(&resume, &[("JUDGE_SCORE", "1"), first_key]).exits(2).says("--variable JUDGE_SCORE");
    let refusal = run(&resume, &[second_key]).exits(2).says("--variable JUDGE_KEY");
    assert!(!refusal.stderr.contains(second_key.1));
    run(&resume, &[first_key]).exits(0);
    assert_eq!(rewards(&scratch, "jobs/job"), json!([0.5, 0.5]));

    run(&["amend", "jobs/job", "-k", "3", "--variable", "JUDGE_KEY", "-y"], &[second_key]).exits(0);
    run(&resume, &[second_key]).exits(0);
    scratch.run(&["report", "jobs/job"]).says("a new value of JUDGE_KEY");
    let variables = scratch.run(&["report", "jobs/job", "--json"]).json()["variables"].take();
    assert_eq!(variables["JUDGE_SCORE"], json!({"value": "0.5"}));
    scratch.assert_job_lacks(first_key.1);
    scratch.assert_job_lacks(second_key.1);
}

/// The address of a file that is different each time.
fn changing_download() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let head = "HTTP/1.1 200 OK\r\ncontent-length: 16\r\nconnection: close\r\n\r\n";
            let _ = write!(stream, "{head}{:016x}", fastrand::u64(..));
        }
    });
    url
}

#[test]
fn a_second_build_of_an_image_is_taken_only_by_an_amendment_and_is_reported() {
    let scratch = Scratch::new();
    write_task(&scratch, "");
    let dockerfile = format!("FROM {BASE_IMAGE}\nADD {} /download\n", changing_download());
    scratch.write("tasks/task/task.toml", "").write("tasks/task/environment/Dockerfile", dockerfile);
    let remove_image = || {
        let id = scratch.json("jobs/job/plan.json")["images"]["task"]["main"]["id"].take();
        docker(&["rmi", "--force", id.as_str().unwrap()]);
    };
    finish(&mut scratch.job(&[])).exits(0);
    scratch.run(&["amend", "jobs/job", "-k", "2", "-y"]).exits(0);
    remove_image();

    scratch.run(&["resume", "jobs/job"]).exits(1).says("--rebuild");
    scratch.run(&["amend", "jobs/job", "--rebuild", "-y"]).exits(0);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    assert_eq!(rewards(&scratch, "jobs/job"), json!([1.0, 1.0]));
    let rules = scratch.run(&["report", "jobs/job", "--json"]).json()["arms"][0]["rules"]["departures"].take();
    assert!(rules.as_array().unwrap().iter().any(|it| it["rule"] == "image_builds"), "{rules:#}");
    remove_image();
}

#[test]
fn a_move_to_a_separate_verifier_is_a_regrade_that_keeps_the_works_cost() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    write_task(&scratch, "");
    scratch.write("tasks/task/instruction.md", format!("{ASK}; echo 0.5 > answer"));
    finish(&mut provider.serve(scratch.job(&BASH[..6]))).exits(0);
    let work = || {
        let trial = scratch.run(&["report", "jobs/job", "--json"]).json()["arms"][0]["trials"][0].take();
        json!([trial["usage"], trial["agent_sec"], trial["wall_sec"]])
    };
    let before = work();

    let separate = format!(
        "artifacts = [\"/app/answer\"]\n[verifier]\nenvironment_mode = \"separate\"\n\
         [verifier.environment]\ndocker_image = \"{BASE_IMAGE}\""
    );
    scratch.task("task", &separate, "echo 1 > answer", "[ $(cat /app/answer) = 0.5 ]");
    scratch.write("tasks/task/instruction.md", format!("{ASK}; echo 0.5 > answer"));
    scratch.run(&["amend", "jobs/job", "--replace", "task", "-y"]).exits(0).says("1 trial regraded");
    finish(&mut provider.serve(scratch.command(&["resume", "jobs/job"]))).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(provider.requests().len(), 1);
    assert_eq!(work(), before);
}

#[test]
fn a_mended_test_of_a_finished_step_costs_a_trial_under_way_nothing() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let steps = "[[steps]]\nname = \"one\"\n[[steps]]\nname = \"two\"";
    scratch.write("tasks/task/task.toml", format!("[environment]\ndocker_image = \"{BASE_IMAGE}\"\n{steps}"));
    let write_test = |step: &str, file: &str| {
        let test = format!("#!/bin/bash\nls {file} | wc -l > /logs/verifier/reward.txt\n");
        scratch.write(format!("tasks/task/steps/{step}/tests/test.sh"), test);
    };
    scratch.write("tasks/task/steps/one/instruction.md", format!("{ASK}; touch one"));
    scratch.write("tasks/task/steps/two/instruction.md", format!("{ASK}; {GATE}; touch two"));
    write_test("one", "eno");
    write_test("two", "two");
    let mut runner = Background::start(&mut provider.serve(scratch.job(&BASH[..6])));
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::TERM);
    runner.wait().exits(130);

    write_test("one", "one");
    scratch.run(&["amend", "jobs/job", "--replace", "task", "-y"]).exits(0);
    open_gate(&container);
    finish(&mut provider.serve(scratch.command(&["resume", "jobs/job"]))).exits(0);
    scratch.assert_reward("task", 1.0);
    // The second step's wake was cut off, and asks again.
    assert_eq!(provider.requests().len(), 3);
    scratch.assert_nothing_left();
}

#[test]
fn a_task_that_is_parted_from_its_job_is_taken_from_under_p() {
    let scratch = Scratch::new();
    write_task(&scratch, "");
    scratch.write("tasks/task/environment/given", "0.25\n");
    scratch.write("tasks/task/solution/solve.sh", "#!/bin/bash\ncp given answer\n");
    finish(&mut scratch.job(&[])).exits(0);
    scratch.run(&["amend", "jobs/job", "-k", "2", "-y"]).exits(0);
    rename(&scratch, "tasks", "elsewhere");

    scratch.run(&["resume", "jobs/job"]).exits(2).says("pass -p");
    scratch.run(&["resume", "jobs/job", "-p", "elsewhere"]).exits(0);
    assert_eq!(rewards(&scratch, "jobs/job"), json!([0.25, 0.25]));
}

#[test]
fn a_task_gets_neither_a_variable_that_was_unset_at_first_nor_a_key_under_the_scripted_model() {
    let scratch = Scratch::new();
    let toml = "[verifier]\nenv = {LATE = \"${LATE:-first}\", JUDGE = \"${GEMINI_API_KEY}\"}";
    scratch.task("task", toml, "", "[ $LATE,$JUDGE = first,no-key-under-the-scripted-model ]");
    scratch.write("tasks/task/instruction.md", ASK);
    let run = |mut command: Command| finish(command.env("GEMINI_API_KEY", "AIza7c0e55a9b3f24d187c0e55a9"));
    run(scratch.job(&BASH)).exits(0);
    run(scratch.command(&["amend", "jobs/job", "-k", "2", "-y"])).exits(0);

    let mut resume = scratch.command(&["resume", "jobs/job"]);
    resume.env("LATE", "second");
    run(resume).exits(0).says("LATE was not set when the job began");
    assert_eq!(rewards(&scratch, "jobs/job"), json!([1.0, 1.0]));
}
