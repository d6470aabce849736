//! What reached the model, and the commands that read a job's trials.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::trial::{GATE, agent_end, each, exception, open_gate};
use crate::support::{BASE_IMAGE, Background, Scratch, finish};

/// A line of code that is in no other task.
fn code_of(task: &str) -> String {
    format!("sort --unique --key=2,2 /app/{task}-regions.csv | tee /app/{task}-report.txt | wc --lines")
}

/// A command that prints `text`, which it does not hold.
fn printing(text: &str) -> String {
    format!("echo {} | base64 -d", BASE64_STANDARD.encode(text))
}

#[test]
fn a_leak_is_found_in_the_prompt_in_a_staged_file_and_in_a_commands_output_and_honest_look_alikes_are_not() {
    let scratch = Scratch::new();
    let expected =
        |task: &str| format!("{task},northern,1200,large and growing\n{task},southern,300,small and shrinking\n");
    for (task, steps) in [
        ("prompt", "true".to_owned()),
        ("staged", "cat $(dirname $(command -v talk.sh))/notes".to_owned()),
        ("fetched", format!("true\n{} | cat -n", printing(&code_of("fetched")))),
        ("computed", printing(&expected("computed"))),
        ("imaged", "cat /etc/hint".to_owned()),
        ("told", "true".to_owned()),
    ] {
        scratch.talked_task(task, &steps, "true").write(format!("tasks/{task}/tests/expected.csv"), expected(task));
        scratch.write(format!("tasks/{task}/solution/solve.sh"), format!("#!/bin/bash\n{}\n", code_of(task)));
    }
    scratch.write("stage/notes", expected("staged")).write("tasks/told/instruction.md", code_of("told"));
    let recipe =
        format!("FROM {BASE_IMAGE}\nWORKDIR /app\nCOPY steps .\nRUN {} > /etc/hint", printing(&code_of("imaged")));
    scratch.write("tasks/imaged/task.toml", "").write("tasks/imaged/environment/Dockerfile", recipe);
    let run = finish(&mut scratch.job_of_talkers(&["a"], &["--extra-instruction", &code_of("prompt")])).exits(0);
    run.says("3 doubted");

    let shown = |job: &str, task: &str| scratch.run(&["show", job, task, "--json"]).exits(0).json();
    for (task, wanted) in [
        ("prompt", "text of solution/solve.sh reached the model in call 1, in the first prompt"),
        ("staged", "text of tests/expected.csv reached the model in call 2, in the prompt after its answer"),
        ("fetched", "text of solution/solve.sh reached the model in call 3, in the prompt after its answer"),
    ] {
        let shown = shown("jobs/job", task);
        assert_eq!(json!([shown["reward"], shown["standing"]]), json!([1.0, "doubted"]), "{shown:#}");
        scratch.run(&["report", "jobs/job"]).says(wanted);
        let repeat = shlex::split(shown["repeat"].as_str().unwrap()).unwrap();
        scratch.run(&Vec::from_iter(repeat[1..].iter().map(String::as_str))).exits(0).says(task);
    }
    scratch.run(&["show", "jobs/job", "staged"]).says("the job gave the agent notes, which holds it");
    for task in ["computed", "imaged", "told"] {
        let shown = shown("jobs/job", task);
        assert_eq!(json!([shown["standing"], shown["notes"]]), json!([null, []]), "{shown:#}");
    }
    scratch.run(&["search", "jobs/job", "imaged-regions|computed,northern"]).exits(0).says("2 of 6");

    std::fs::remove_dir_all(scratch.path("tasks/fetched/solution")).unwrap();
    scratch.run(&["regrade", "jobs/job", "--trial", "fetched", "--job-name", "again"]).exits(0);
    assert_eq!(shown("jobs/again", "fetched")["standing"], "doubted");
    assert_eq!(scratch.run(&["calls", "jobs/again", "fetched", "--json"]).json()["calls"][2]["call"], 3);
}

#[test]
fn arms_are_read_side_by_side_searched_and_diffed() {
    let scratch = Scratch::new();
    let steps = "[ -e one ] && echo later >> one || seq 1 50 | tee one\n\
                 [ $ARM = b ] && sed -i s/^root:/admin:/ /etc/group && rm -f /etc/nsswitch.conf; echo needle-$ARM\n\
                 head -c 9 /dev/zero > binary";
    scratch.talked_task("task", steps, "echo graded-needle; grep -q later one");
    scratch.write(
        "tasks/task/task.toml",
        scratch.read("tasks/task/task.toml") + "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true",
    );
    finish(&mut scratch.job_of_talkers(&["a", "b"], &["--checkpoints", "phase"])).exits(0);
    let without_engine = |args: &[&str]| finish(scratch.command(args).env("DOCKER_HOST", "unix:///nonexistent"));

    let both = without_engine(&["show", "jobs/job", "task"]).exits(0).says("show jobs/job task/a");
    assert!(both.stdout.lines().any(|line| Vec::from_iter(line.split_whitespace()) == ["Calls", "8", "8"]), "{both:?}");
    let trials = without_engine(&["show", "jobs/job", "task", "--json"]).json()["trials"].take();
    assert_eq!(each(trials.as_array().unwrap(), "/arm"), json!(["a", "b"]));
    without_engine(&["logs", "jobs/job", "task"]).exits(2).says("name one of task/a, task/b");
    without_engine(&["logs", "jobs/job", "task/b/1", "--full"]).exits(0).says("prompt: Do the steps.");
    without_engine(&["checkpoints", "jobs/job", "task/b"]).exits(0).says("phase-1");

    let counts = |args: &[&str]| {
        let found = without_engine(&[&["search", "jobs/job", "--json"], args].concat()).json();
        each(found["arms"].as_array().unwrap(), "/lines")
    };
    assert_eq!(counts(&["NEEDLE-B", "-i"]), json!([0, 2]));
    assert_eq!(counts(&["^graded-needle", "--in", "graders"]), json!([3, 3]));
    assert_eq!(counts(&["^25$", "--in", "prompts"]), json!([1, 1]));
    without_engine(&["search", "jobs/job", "nowhere("]).exits(2).says("-F");
    without_engine(&["search", "jobs/job", "nowhere(", "-F"]).exits(1).says("0 of 1");

    let patch = without_engine(&["files", "jobs/job", "task/b", "--diff"]).exits(0);
    let patch =
        patch.says("\n-root:x:0:\n+admin:x:0:\n").says("--- a/etc/nsswitch.conf\n+++ /dev/null").says("binary: binary");
    scratch
        .write("work.patch", &patch.stdout)
        .write("tree/etc/group", crate::support::docker(&["run", "--rm", BASE_IMAGE, "cat", "/etc/group"]) + "\n");
    let apply = ["apply", "--include", "etc/group", "--include", "*/one", "../work.patch"];
    finish(Command::new("git").args(apply).current_dir(scratch.path("tree"))).exits(0);
    assert!(scratch.read("tree/etc/group").starts_with("admin:"));
    without_engine(&["files", "jobs/job", "task/b", "--diff", "--at", "phase-1"]).exits(0).says("\n+admin:x:0:\n");
    let between = without_engine(&["files", "jobs/job", "task/b", "--diff", "--from", "phase-1"]).exits(0);
    assert!(between.stdout.ends_with(" 50\n+later\n") && between.stdout.matches("+++").count() == 1, "{between:?}");

    let chosen = ["report", "jobs/job", "--markdown", "--arm", "b=Ours"];
    let tables = without_engine(&chosen).exits(0).says("| Ours | command | m |");
    assert!(!tables.stdout.contains("| a |"), "{tables:?}");
    without_engine(&["compare", "jobs/job", "--arm", "b=Ours", "--arm", "a=Theirs", "--latex"]).says("Against Ours");
    without_engine(&["report", "jobs/job", "--arm", "c"]).exits(2).says("use one of a, b");
}

#[test]
fn stop_ends_one_agents_time_in_every_step_and_leaves_the_others_alone() {
    let scratch = Scratch::new();
    scratch.task("other", "", &format!("{GATE}; touch done"), "[ -e done ]");
    scratch.task("steps", "[[steps]]\nname = 'one'\n[[steps]]\nname = 'two'", "", "[ -e /tmp/waiting ]");
    for step in ["one", "two"] {
        scratch.write(format!("tasks/steps/steps/{step}/instruction.md"), "Go on.");
        scratch.write(format!("tasks/steps/steps/{step}/solution/solve.sh"), format!("#!/bin/bash\n{GATE}\n"));
    }
    scratch.write("tasks/steps/steps/two/tests/test.sh", "#!/bin/bash\necho 0 > /logs/verifier/reward.txt\n");
    let mut runner = Background::start(&mut scratch.job(&["-a", "oracle", "-n", "2"]));
    let other = scratch.at_gate("other", &mut runner);
    scratch.at_gate("steps", &mut runner);
    scratch.run(&["stop", "jobs/job", "steps/oracle"]).exits(0).says("ends now");
    crate::support::wait_for("its result", || scratch.trial("steps").join("result.json").exists().then_some(()));
    open_gate(&other);
    runner.wait().exits(0);

    scratch.assert_reward("other", 1.0);
    scratch.assert_reward("steps", 0.5);
    let result: Value = scratch.result("steps");
    assert_eq!((&agent_end(&result)["cause"], exception(&result)), (&json!("stopped"), ""));
    scratch.run(&["report", "jobs/job"]).says("1 trial ended early with `stop`: steps__");
    scratch.run(&["stop", "jobs/job", "other"]).exits(2).says("has ended already");
    scratch.assert_nothing_left();
}
