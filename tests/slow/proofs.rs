//! A restore proves itself, and a reward that falls short after a loss is an error.

use serde_json::{Value, json};

use crate::support::trial::{GATE, exception, open_gate};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish};

/// Counts in its memory how often it was asked.
const COUNTER: &str = "while sleep 0.1; do [ -e /queue/ask ] && echo $$((++n)) > /queue/count && rm /queue/ask; done";
const ASK_COUNTER: &str = "touch /queue/ask; while [ -e /queue/ask ]; do sleep 0.1; done";
/// Takes its time, seeds a workspace and goes on as a daemon, which notes at each start what it has found.
const SEEDER: &str = "cat $$0/edited > /tmp/found-$$(cat $$0/edited); sleep 1; rm -rf $$0/*; mkdir -p $$0/old; \
                      echo seed | tee $$0/edited $$0/old/file $$0/private; chmod 644 $$0/private; touch $$0/ready; \
                      exec sleep 3000";

fn compose(scratch: &Scratch, task: &str, services: Value) {
    let file = json!({"services": services, "volumes": {"queue": {}}});
    scratch.write(format!("tasks/{task}/environment/docker-compose.yaml"), file.to_string());
}

fn sidecar(code: &str) -> Value {
    json!({"image": BASE_IMAGE, "command": ["bash", "-c", code, "/queue"], "volumes": ["queue:/queue"]})
}

fn with_sidecar(scratch: &Scratch, task: &str, side: Value) {
    compose(scratch, task, json!({"main": {"volumes": ["queue:/queue"]}, "side": side}));
}

fn edit_tests(scratch: &Scratch, path: &str, old: &str, new: &str) {
    let path = format!("tasks/{path}/tests/test.sh");
    assert!(scratch.read(&path).contains(old), "{path} lacks {old}");
    scratch.write(&path, scratch.read(&path).replace(old, new));
}

fn result_in(scratch: &Scratch, job: &str, task: &str) -> Value {
    scratch.json(scratch.path(job).join(scratch.trial(task).file_name().unwrap()).join("result.json"))
}

/// The reward if it counts, or else the class of the error.
fn outcome(result: &Value) -> Value {
    match result["reward_valid"].as_bool() {
        Some(true) => json!(result["verifier_result"]["rewards"]["reward"].as_f64()),
        _ => json!(exception(result)),
    }
}

fn message(result: &Value) -> &str {
    result["exception_info"]["exception_message"].as_str().unwrap_or_default()
}

fn runs_of_first_tests(result: &Value) -> Value {
    result["lhtb_docker"]["steps"].as_array().unwrap().iter().map(|step| step["proof"]["runs"].clone()).collect()
}

#[test]
fn a_regrade_that_has_lost_a_daemons_memory_has_no_reward_and_an_amendment_keeps_the_first() {
    let scratch = Scratch::new();
    scratch.task("memory", "", ASK_COUNTER, &format!("{ASK_COUNTER}; [ $(cat /queue/count) = 2 ]"));
    with_sidecar(&scratch, "memory", sidecar(COUNTER));
    finish(&mut scratch.job(&["--checkpoints", "final"])).exits(0);
    scratch.assert_reward("memory", 1.0);

    scratch.run(&["regrade", "jobs/job", "--job-name", "again"]).exits(1).says("RestoreUnprovedError");
    let again = result_in(&scratch, "jobs/again", "memory");
    assert_eq!(outcome(&again), "RestoreUnprovedError");
    assert!(message(&again).contains("gave 1.0000, and give 0.0000"), "{}", message(&again));
    assert!(message(&again).contains("in side had in memory is gone"), "{}", message(&again));

    edit_tests(&scratch, "memory", "= 2", "-ge 2");
    scratch.run(&["amend", "jobs/job", "--replace", "memory", "-y"]).exits(0);
    scratch.run(&["resume", "jobs/job"]).exits(0).says("keeps the reward of the first tests");
    assert_eq!(outcome(&scratch.result("memory")), 1.0);
    assert!(scratch.read(scratch.trial("memory").join("verifier/test-stdout.txt")).contains("2 = 2"));
    scratch.assert_nothing_left();
}

#[test]
fn a_reward_moves_once_the_first_tests_have_given_theirs_with_their_own_verifier_and_variables() {
    let scratch = Scratch::new();
    let separate = "artifacts = ['/app/answer']\n[verifier]\nenvironment_mode = 'separate'\n[verifier.environment]";
    scratch.task("separate", separate, "echo 42 > answer", "[ $(cat /app/answer) = $(cat /wanted) ]");
    let recipe = |wanted| format!("FROM {BASE_IMAGE}\nCOPY test.sh /tests/\nRUN echo {wanted} > /wanted");
    scratch.write("tasks/separate/tests/Dockerfile", recipe(42));
    scratch.task("judge", "verifier.env.JUDGE = '${JUDGE}'", "true", "[ $JUDGE = lenient ]");
    scratch.task("steps", "steps = [{name = 'one'}, {name = 'two'}]", "", "false");
    for step in ["one", "two"] {
        scratch
            .write(format!("tasks/steps/steps/{step}/instruction.md"), "Do it.")
            .write(format!("tasks/steps/steps/{step}/solution/solve.sh"), format!("#!/bin/bash\necho {step} > answer"))
            .write(
                format!("tasks/steps/steps/{step}/tests/test.sh"),
                format!("#!/bin/bash\ngrep -c {step} answer > /logs/verifier/reward.txt"),
            );
    }
    finish(scratch.job(&["--checkpoints", "final"]).env("JUDGE", "lenient")).exits(0);

    scratch.write("tasks/separate/tests/Dockerfile", recipe(43));
    edit_tests(&scratch, "steps/steps/one", "-c one", "-c none");
    let regrade = ["regrade", "jobs/job", "--job-name", "again", "-y"];
    finish(scratch.command(&regrade).env("JUDGE", "strict")).exits(0).says("3 of 3 rewards moved");
    for (task, reward, runs) in
        [("separate", 0.0, json!([[1.0]])), ("judge", 0.0, json!([[1.0]])), ("steps", 0.5, json!([[1.0], []]))]
    {
        let result = result_in(&scratch, "jobs/again", task);
        assert_eq!(json!([outcome(&result), runs_of_first_tests(&result)]), json!([reward, runs]), "{task}");
    }
    scratch.assert_nothing_left();
}

#[test]
fn without_the_first_tests_a_lower_reward_counts_only_if_nothing_was_lost() {
    let scratch = Scratch::new();
    scratch.task("files", "", "true", "true").task("mount", "", "true", "true");
    compose(&scratch, "mount", json!({"main": {"tmpfs": "/scratch"}}));
    finish(&mut scratch.job(&["--checkpoints", "final"])).exits(0);
    std::fs::remove_dir_all(scratch.path("jobs/job/inputs")).unwrap();
    for task in ["files", "mount"] {
        edit_tests(&scratch, task, "if true", "if false");
    }
    scratch.run(&["regrade", "jobs/job", "--job-name", "again"]).exits(1).says("the job has not kept them");
    assert_eq!(outcome(&result_in(&scratch, "jobs/again", "files")), 0.0);
    let lacking = result_in(&scratch, "jobs/again", "mount");
    assert!(outcome(&lacking) == "RestoreUnprovedError" && message(&lacking).contains("/scratch"), "{lacking:#}");
}

#[test]
fn a_restore_has_the_holes_the_hosts_and_the_files_that_entrypoints_write_over() {
    let scratch = Scratch::new();
    let work = "for top in /work /queue; do until [ -e $top/ready ]; do sleep 0.1; done; cd $top; \
                echo work | tee edited made; rm -r old; chmod 600 private; done\n\
                echo \"10.1.2.3 db.test\" >> /etc/hosts; echo \"127.0.1.1 $HOSTNAME self.test\" >> /etc/hosts\n\
                mkdir -p /disk/deep; cd /disk/deep; truncate -s 100M image; echo data >> image; truncate -s 200M image\n\
                ln image second; chown 7:7 image";
    let look = "{ stat -c '%n %a %Y' /{work,queue}/*; cat /{work,queue}/{edited,made}; grep -c $HOSTNAME /etc/hosts; \
                getent hosts db.test; stat -c '%n %s %h %u %Y' /disk/deep/*; cksum /disk/deep/image; } > /logs/verifier/seen; \
                [ $(du -k /disk/deep/image | cut -f1) -lt 100 ]";
    scratch.task("task", "", work, look);
    let main = json!({"entrypoint": ["bash", "-c", SEEDER, "/work"], "volumes": ["queue:/queue"]});
    compose(&scratch, "task", json!({"main": main, "side": sidecar(SEEDER)}));
    finish(&mut scratch.job(&["--checkpoints", "final"])).exits(0);
    scratch.assert_reward("task", 1.0);

    scratch.run(&["regrade", "jobs/job", "--job-name", "again"]).exits(0).says("0 of 1 reward moved");
    let trial = scratch.trial("task");
    let again = scratch.path("jobs/again").join(trial.file_name().unwrap());
    let [original, restored] = [trial, again].map(|trial| scratch.read(trial.join("verifier/seen")));
    assert_eq!(restored, original);
    for part in ["/queue/private 600", "work\nwork\nwork\nwork\n", "10.1.2.3", "second 209715200 2 7"] {
        assert!(original.contains(part), "{part} is not in {original}");
    }
    // What a daemon has written at its second start is its own, and shows that it met the work.
    scratch.run(&["shell", "jobs/job", "task", "--", "cat", "/tmp/found-work"]).exits(0).says("work");
    scratch.assert_nothing_left();
}

#[test]
fn a_reward_that_falls_short_after_a_sidecars_crash_is_the_tasks_error() {
    let scratch = Scratch::new();
    let cases = [
        ("crash", 3, "no", "false", json!("SidecarCrashedError")),
        ("restarted", 3, "always", "false", json!("SidecarCrashedError")),
        ("passes", 3, "no", "true", json!(1.0)),
        ("one-shot", 0, "no", "false", json!(0.0)),
        ("repeats", 0, "always", "false", json!(0.0)),
    ];
    for (task, status, restart, check, _) in &cases {
        scratch.task(task, "", &format!("{ASK_COUNTER}; sleep 3"), check);
        let mut side = sidecar(&format!("until rm /queue/ask 2> /dev/null; do sleep 0.1; done; exit {status}"));
        side["restart"] = json!(restart);
        with_sidecar(&scratch, task, side);
    }
    finish(&mut scratch.job(&["--checkpoints", "final", "-n", "5"])).exits(1).says("side stopped with status 3");
    for (task, .., wanted) in cases {
        let result = scratch.result(task);
        // A busy engine soon forgets with which status a container ended, and then nothing clears it.
        let is_forgotten = result["exception_info"].to_string().contains("stopped, and was started again");
        assert!(outcome(&result) == wanted || (task == "repeats" && is_forgotten), "{task}: {result:#}");
    }
    // The sidecar of a restore runs, and the work is still that which met the crash.
    scratch.run(&["regrade", "jobs/job", "--trial", "restarted", "--job-name", "again"]).exits(1);
    assert_eq!(outcome(&result_in(&scratch, "jobs/again", "restarted")), "SidecarCrashedError");
}

#[test]
fn a_reward_that_falls_short_after_a_stop_or_a_rollback_counts_only_if_no_process_was_lost() {
    let scratch = Scratch::new();
    let server = "set -m; sleep 3000 > /dev/null 2>&1 &";
    let fails = format!("{GATE}; false");
    let cases = [
        ("at-work", GATE, "false", "kill", json!("ProcessesLostError")),
        ("passes", GATE, "true", "kill", json!(1.0)),
        ("served", server, &fails, "kill", json!("ProcessesLostError")),
        ("idle", "true", &fails, "kill", json!(0.0)),
        ("removed-served", server, &fails, "rm", json!("ProcessesLostError")),
        ("removed-idle", "true", &fails, "rm", json!(0.0)),
    ];
    for (task, solution, check, ..) in &cases {
        scratch.task(task, "", solution, check);
    }
    let mut runner = Background::start(&mut scratch.job(&["--checkpoints", "final", "-n", "6"]));
    for (task, _, _, verb, _) in &cases {
        let container = scratch.at_gate(task, &mut runner);
        docker(&["exec", &container, "rm", "/tmp/waiting"]);
        docker(&if *verb == "rm" { vec!["rm", "--force", &container] } else { vec!["kill", &container] });
    }
    for (task, ..) in &cases {
        open_gate(&scratch.at_gate(task, &mut runner));
    }
    runner.wait().exits(1).says("the agent's `sleep 3000` is gone");
    for (task, .., wanted) in cases {
        assert_eq!(outcome(&scratch.result(task)), wanted, "{task}");
    }
    scratch.assert_nothing_left();
}
