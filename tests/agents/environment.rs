//! A class finds what Harbor's Docker environment would give it, and is blamed only for what it has done itself.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::six::{assert_full_reward, containers, waiting_at_gates};
use crate::support::provider::Provider;
use crate::support::trial::{each, exception, open_gate, shell, wakes};
use crate::support::{Background, Scratch, docker, finish, wait_for};

const SKILLS: &str = "skills_dir = '/skills'";
const SERVER: &str = "mcp_servers = [{name = 'tools', url = 'http://side/sse'}]";
const SERVER_WITH_KEY: &str =
    "mcp_servers = [{name = 'tools', url = 'http://side/sse', headers.Authorization = 'Bearer ${TOOLS_TOKEN}'}]";

fn with_classes() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("environment.py", include_str!("environment.py"));
    scratch
}

/// With an arm for each class, and no model.
fn job(scratch: &Scratch, classes: &[&str], args: &[&str]) -> Command {
    let mut job = scratch.job(args);
    job.args(classes.iter().flat_map(|class| ["-a".to_owned(), format!("environment:{class}")]));
    job.env("TOOLS_TOKEN", "5e1f0c9b77d2a4c3");
    job
}

/// What a command that reads the job prints of a trial.
fn printed(scratch: &Scratch, command: &str, result: &Value) -> String {
    scratch.run(&[command, "jobs/job", result["trial_name"].as_str().unwrap()]).exits(0).stdout
}

fn trial_file(scratch: &Scratch, result: &Value, name: &str) -> String {
    scratch.read(format!("jobs/job/{}/{name}", result["trial_name"].as_str().unwrap()))
}

#[test]
fn a_class_with_no_model_has_the_tasks_settings_its_sidecars_and_its_logs() {
    let scratch = with_classes();
    let toml = format!(
        "[agent]\nuser = '4321'\nnetwork_mode = 'no-network'\ntimeout_sec = 300\n[environment]\ncpus = 1\nmemory_mb = 500\n\
         env.OF_TASK = 't'\nhealthcheck = {{command = 'true', retries = 5}}\n{SKILLS}\n{SERVER_WITH_KEY}"
    );
    scratch.task("task", &toml, "", "[ -s /logs/agent/last ]").write(
        "tasks/task/environment/docker-compose.yaml",
        "services: {side: {image: $PREBUILT_IMAGE_NAME, command: sleep 3000, environment: {SIDE: s}}}",
    );
    finish(&mut job(&scratch, &["Looks"], &["--ak", "depth=3", "--ae", "A=a", "--override-memory-mb", "700"]))
        .exits(0)
        .says("has no model");
    let result = scratch.result("task");
    assert_full_reward("Looks", &result);
    assert_eq!(result["lhtb_docker"]["notes"], json!([]));
    assert_eq!(result["id"], trial_file(&scratch, &result, "agent/last"));
    let logs = printed(&scratch, "logs", &result);
    assert!(logs.contains("noted in the set-up") && logs.contains("noted in the run"), "{logs}");
    printed(&scratch, "show", &result);
    scratch.run(&["report", "jobs/job"]).exits(0);
    scratch.assert_nothing_left();
}

#[test]
fn no_agent_is_run_on_a_task_whose_tools_it_cannot_use() {
    let scratch = with_classes();
    for (task, setting) in [("skills", SKILLS), ("server", SERVER), ("key", SERVER_WITH_KEY)] {
        scratch.task(task, &format!("[environment]\n{setting}"), "touch done", "[ -e done ]");
    }
    let lacks = [
        ("skills", "cannot use the skills"),
        ("server", "cannot use the MCP server `tools`"),
        ("key", "cannot send the `headers`"),
    ];
    for (agent, lacking) in [
        ("environment:Plain", ["skills", "server"].as_slice()),
        ("environment:HasServers", &["skills", "key"]),
        ("mini-swe-agent", &["skills", "key"]),
        ("command --ak command=[\"true\"]", &["skills", "server"]),
    ] {
        let args = Vec::from_iter(["--scripted-model", "-a"].into_iter().chain(agent.split(' ')));
        let refusal = finish(&mut job(&scratch, &[], &args)).exits(2).says("-x").stderr;
        for (task, lack) in lacks {
            let is_named = refusal.contains(&format!("task {task}: its agent {lack}"));
            assert_eq!(is_named, lacking.contains(&task), "{agent}, {task}: {refusal}");
        }
        assert!(scratch.trials("skills").is_empty());
    }

    finish(&mut job(&scratch, &["HasServers"], &["-a", "oracle", "-i", "server"])).exits(0);
    ["HasServers", "oracle"].iter().for_each(|arm| assert_full_reward(arm, &scratch.result_of_arm("server", arm)));
    // A task that joins later gets an error, and no reward.
    scratch.run(&["amend", "jobs/job", "-p", "tasks/skills", "-y"]).exits(0);
    scratch.run(&["resume", "jobs/job"]);
    let result = scratch.result_of_arm("skills", "HasServers");
    assert_eq!(json!([exception(&result), result["verifier_result"]]), json!(["AgentSetupError", null]));
}

#[test]
fn a_classes_own_failures_are_kept_and_shown_and_its_set_up_has_its_own_time() {
    let scratch = with_classes();
    scratch.task("task", "", "", "[ -e done ]");
    finish(&mut job(&scratch, &["Plain", "Unready"], &[])).exits(2).says("`Unready`").says("in preflight");

    let arm = |class: &str| json!({"import_path": format!("environment:{class}")});
    let mut arms = Vec::from(["SlipsInSetUp", "SlipsInRun", "Crashes", "SlowToSetUp", "SlowToSetUp"].map(arm));
    arms[4]["override_setup_timeout_sec"] = 100.into();
    arms[4]["kwargs"] = json!({"arm": "patient"});
    scratch.write("arms.json", json!({"agents": arms}).to_string());
    finish(&mut job(&scratch, &[], &["-c", "arms.json", "-n", "5"]));

    for (arm, wanted) in [("SlipsInSetUp", "AgentSetupError"), ("SlipsInRun", "NonZeroAgentExitCodeError")] {
        let result = scratch.result_of_arm("task", arm);
        assert_eq!(exception(&result), wanted);
        let traceback = result["exception_info"]["exception_traceback"].to_string();
        for text in [traceback, printed(&scratch, "show", &result), printed(&scratch, "logs", &result)] {
            assert!(text.contains("in slip") && text.contains("KeyError: 'a slip'"), "{arm}: {text}");
        }
    }
    assert_eq!(trial_file(&scratch, &scratch.result_of_arm("task", "SlipsInSetUp"), "agent/install.txt"), "so far");

    let crashed = scratch.result_of_arm("task", "Crashes");
    assert_full_reward("Crashes", &crashed);
    assert_eq!(each(&wakes(&crashed), "/outcome"), json!(["interrupted", "failed"]));
    assert!(printed(&scratch, "logs", &crashed).contains("environment.py\", line"));

    let slow = scratch.result_of_arm("task", "SlowToSetUp");
    assert_eq!(exception(&slow), "AgentSetupTimeoutError");
    assert!(printed(&scratch, "logs", &slow).contains("beginning to install"));
    assert_full_reward("patient", &scratch.result_of_arm("task", "patient"));
}

fn harm(bridge: &str, how: &str) {
    let network = docker(&["inspect", "--format", "{{range .NetworkSettings.Networks}}{{.NetworkID}}{{end}}", bridge]);
    match how {
        // The runner removes a bridge that has ended, so these two may lose a race. The wakes show that they took hold.
        "removed" => drop(finish(Command::new("docker").args(["rm", "--force", bridge]))),
        "stopped" => drop(finish(Command::new("docker").args(["stop", "-t", "1", bridge]))),
        "unplugged" => drop(docker(&["network", "disconnect", &network, bridge])),
        signal => {
            let python = "$(grep -la 'bin/python[3]' /proc/[0-9]*/cmdline | cut -d/ -f3)";
            shell(bridge, &format!("kill -{signal} {python}"));
        }
    }
}

#[test]
fn a_bridge_that_is_harmed_from_outside_is_replaced_and_its_class_is_not_blamed() {
    let harms = ["TERM", "INT", "HUP", "KILL", "SEGV", "STOP", "removed", "stopped", "unplugged"];
    let scratch = with_classes();
    for harm in harms {
        scratch.task(harm, "", "", "[ -e done ]");
    }
    let mut runner = Background::start(&mut job(&scratch, &["Waits"], &["-n", "9"]));
    for how in harms {
        let main = scratch.at_gate(how, &mut runner);
        let trial = format!("lhtb-docker.trial={}", scratch.trial(how).file_name().unwrap().display());
        let bridges = containers(&scratch, "lhtb-docker.role=bridge");
        harm(containers(&scratch, &trial).iter().find(|id| bridges.contains(id)).unwrap(), how);
        open_gate(&main);
    }
    runner.wait().exits(0);
    for how in harms {
        let result = scratch.result(how);
        assert_full_reward(how, &result);
        let seen = json!([exception(&result), each(&wakes(&result), "/outcome")]);
        assert_eq!(seen, json!(["", ["interrupted", "completed"]]), "{how}");
    }
    scratch.assert_nothing_left();
}

#[test]
fn a_class_finds_its_logs_after_parking_and_in_a_fork_or_else_begins_anew() {
    let scratch = with_classes();
    let provider = Provider::start("");
    scratch.task("task", "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true", "", "[ $(wc -l < work) = 2 ]");
    let args =
        ["-m", "openai/test-model", "--ak", "continue_mode=same_conversation", "--checkpoints", "phase", "-n", "2"];
    let mut runner = Background::start(&mut provider.serve(job(&scratch, &["Writes", "Remembers"], &args)));
    let mains = wait_for("both at the gate", || {
        runner.running();
        Some(waiting_at_gates(&scratch)).filter(|waiting| waiting.len() == 2)
    });
    runner.signal(Signal::TERM);
    runner.wait();
    mains.iter().for_each(|main| open_gate(main));
    finish(&mut provider.serve(scratch.command(&["resume", "jobs/job"]))).exits(0);

    let assert_conversations = |arm: &str, result: &Value, wanted: usize| {
        assert_full_reward(arm, result);
        assert_eq!(exception(result), "", "{arm}");
        let threads = BTreeSet::from_iter(wakes(result).iter().map(|wake| wake["thread_id"].to_string()));
        assert_eq!(threads.len(), wanted, "{arm}");
        assert_eq!(result["lhtb_docker"]["notes"].to_string().contains("a new conversation"), wanted > 1, "{arm}");
    };
    let writes = scratch.result_of_arm("task", "Writes");
    assert_conversations("Writes", &writes, 1);
    assert_conversations("Remembers", &scratch.result_of_arm("task", "Remembers"), 2);

    let trial = writes["trial_name"].as_str().unwrap();
    let fork = ["fork", "jobs/job", trial, "--at", "phase-1", "--job-name", "fork"];
    finish(&mut provider.serve(scratch.command(&fork))).exits(0);
    let name = scratch.json("jobs/fork/plan.json")["trials"][0]["name"].clone();
    let forked = scratch.json(format!("jobs/fork/{}/result.json", name.as_str().unwrap()));
    assert_conversations("its fork", &forked, 1);
    assert_ne!(forked["id"], writes["id"]);
}

#[test]
fn a_class_that_shrugs_off_the_providers_failure_gets_no_zero_for_it() {
    let scratch = with_classes();
    let provider = Provider::start("faults: [{play: server-error}]");
    scratch.task("task", "", "", "[ -e done ]");
    finish(&mut provider.serve(job(&scratch, &["Shrugs"], &["-m", "openai/test-model"])));
    let result = scratch.result("task");
    assert!(result["verifier_result"]["rewards"]["reward"] == 1.0 || result["reward_valid"] == false, "{result:#}");
}
