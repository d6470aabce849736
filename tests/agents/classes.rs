//! The user's own class and command, and the bridge under them.

use std::process::Command;

use serde_json::json;

use crate::six::assert_full_reward;
use crate::support::provider::{KEY, Provider};
use crate::support::trial::{agent_end, each, exception, wakes};
use crate::support::{BASE_IMAGE, Scratch, finish};

const SCRIPTED: [&str; 3] = ["--scripted-model", "-m", "openai/test-model"];

fn with_classes() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("probes.py", include_str!("probes.py"));
    scratch.write("library/environment.py", include_str!("environment.py"));
    scratch.write("stage/ask.sh", include_str!("stage/ask.sh"));
    scratch
}

fn job(scratch: &Scratch, args: &[&str]) -> Command {
    job_without_model(scratch, &[&SCRIPTED, args].concat())
}

/// Harbor then loads in a fraction of the time.
fn job_without_model(scratch: &Scratch, args: &[&str]) -> Command {
    let mut job = scratch.job(args);
    job.env("PYTHONPATH", scratch.path("library"));
    job
}

#[test]
fn the_manual_shows_the_class_that_these_tests_run() {
    assert!(include_str!("../../docs/agents.md").contains(include_str!("my_agent.py")));
}

#[test]
fn a_class_gets_its_options_and_packages_and_every_call_and_a_changed_one_does_not_join_its_job() {
    let scratch = with_classes();
    scratch.task("task", "", "", "[ -e done ]").write("notes.txt", "notes");
    let options = ["--ak", "count=3", "--ak", "notes_path=notes.txt", "--ae", "A=${TEXT}", "--with", "cowsay==6.1"];
    let run =
        || finish(job_without_model(&scratch, &[&["-a", "probes:Calls"][..], &options].concat()).env("TEXT", "${a}"));
    run().exits(0);
    let result = scratch.result("task");
    assert_eq!(exception(&result), "", "{}", scratch.read(scratch.trial("task").join("agent/wakes/0001/stderr.txt")));
    scratch.assert_reward("task", 1.0);
    assert_eq!(json!([result["agent_info"]["name"], result["agent_info"]["version"]]), json!(["plain", "1"]));
    assert!(scratch.trial("task").join("agent/down/folder/in/it's é").is_file());

    scratch.write("library/environment.py", include_str!("environment.py").replace("plain", "changed"));
    run().exits(2).says("digest");
}

#[test]
fn the_work_of_a_class_that_raises_exits_or_hangs_is_graded_as_it_stood() {
    let scratch = with_classes();
    // The deaf class has 10 s more to hear of its deadline, and its child must not.
    scratch.task("task", "[agent]\ntimeout_sec = 10", "", "[ -e done ] || [ $(cat last) -lt 15 ]");
    let arms = ["-a", "probes:Deaf", "-a", "probes:Raises", "-a", "probes:Exits", "-n", "3"];
    finish(&mut job_without_model(&scratch, &arms)).exits(0);
    let mut ends = Vec::new();
    for trial in scratch.trials("task") {
        let result = scratch.json(trial.join("result.json"));
        assert_full_reward(&trial.to_string_lossy(), &result);
        let end = agent_end(&result);
        ends.push(format!(
            "{} {} {}",
            end["cause"],
            end["exit_status"],
            end["detail"].to_string().contains("a slip of")
        ));
    }
    ends.sort();
    assert_eq!(ends, [r#""agent_failed" 1 true"#, r#""agent_failed" 5 false"#, r#""timeout" null false"#]);
    scratch.assert_nothing_left();
}

#[test]
fn what_a_class_lacks_or_must_not_bring_is_named_before_any_trial() {
    let scratch = with_classes();
    scratch
        .task("task", "", "", "true")
        .write("needy.py", "import not_installed_here")
        .write("plain.py", "class A: ...");
    scratch.write("leaky.py", format!("KEY = '{KEY}'"));
    for (class, named) in [
        ("needy:A", "--with"),
        ("plain:A", "BaseAgent"),
        ("probes:Absent", "Absent"),
        ("absent:A", "PYTHONPATH"),
        ("leaky:A", "holds a provider's key"),
    ] {
        finish(job_without_model(&scratch, &["-a", class]).env("OPENAI_API_KEY", KEY)).exits(2).says(named);
    }
    finish(&mut job(&scratch, &["-a", "command", "--ak", r#"command=["ls"]"#, "--ak", "stage=."]))
        .exits(2)
        .says("tests");
    assert!(scratch.trials("task").is_empty());
}

#[test]
fn a_command_gets_the_prompt_the_gateway_and_a_folder_that_it_cannot_change() {
    let scratch = with_classes();
    let code = "cat > prompt; touch /opt/lhtb/stage/x || echo $OPENAI_MODEL $ANTHROPIC_MODEL $1 > seen; \
                curl -f -H \"x-api-key: $ANTHROPIC_API_KEY\" $ANTHROPIC_BASE_URL/v1/messages \
                -d '{\"model\": \"test-model\", \"messages\": []}'";
    let check = "grep 'Do this' prompt && [ \"$(cat seen)\" = 'test-model test-model $(x);' ]";
    scratch.task("task", "", "", check);
    let command = format!("command={}", json!(["bash", "-c", code, "-", "$(x);"]));
    finish(&mut job(&scratch, &["-a", "command", "--ak", &command, "--ak", "stage=stage"])).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(each(&wakes(&scratch.result("task")), "/answered"), json!([1]));
}

#[test]
fn a_dead_provider_holds_back_only_its_own_arm_and_one_with_no_shared_format_is_named() {
    let scratch = with_classes();
    scratch.task("one", "", "true", "true").task("two", "", "true", "true");
    let dead = Provider::start("faults: [{play: spent-quota, forever: true}]");
    let healthy = Provider::start("");
    let arm = |name: &str, url: &str| json!({"name": "command", "model_name": "m", "base_url": url, "kwargs": {"arm": name, "command": ["ask.sh"], "stage": "stage"}});
    scratch.write("arms.json", json!({"agents": [arm("dead", &dead.url), arm("healthy", &healthy.url)]}).to_string());
    finish(&mut scratch.job(&["-c", "arms.json", "-n", "1"])).exits(1).says("quota");
    let outcomes = crate::support::trial::outcomes(&scratch, "jobs/job");
    assert!(outcomes.len() == 4 && outcomes.iter().all(|it| (it[1] == "healthy") == (it[3] == 1.0)), "{outcomes:?}");
    assert_eq!(dead.requests().len(), 1);

    let chat_only = Provider::start("formats: [openai_chat_completions]");
    let preflight = ["preflight", "-p", "tasks", "-a", "claude-code", "-m", "m", "--base-url", &chat_only.url];
    scratch.run(&preflight).exits(1).says("share no format: it speaks Messages, and Chat Completions is served");
}

#[test]
fn claude_code_does_not_outlive_its_result() {
    let scratch = Scratch::new();
    // With a version, the image's own program runs. This one stays as Claude Code does that waits for a background task.
    let claude = "#!/bin/bash\n[ $1 = --version ] && echo 1.0.0 && exit\n\
                  touch done; echo '{\"is_error\":false,\"type\":\"result\"}'; sleep 3000\n";
    scratch.task("task", "", "", "[ -e done ]").write("tasks/task/task.toml", "[agent]\ntimeout_sec = 2000");
    scratch.write("tasks/task/environment/claude", claude);
    scratch.write("tasks/task/environment/Dockerfile", format!("FROM {BASE_IMAGE}\nCOPY claude /usr/local/bin/"));
    finish(&mut job(&scratch, &["-a", "claude-code", "--ak", "version=1.0.0", "--ak", "skip_install=true"])).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(agent_end(&scratch.result("task"))["cause"], "exited");
}
