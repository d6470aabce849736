//! What must hold for every agent. Each test runs all six.

use std::io::{Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::six::{ARMS, OTHER_KEY, RESUMING, Six, assert_full_reward, containers, waiting_at_gates};
use crate::support::provider::KEY;
use crate::support::services::{ANSWERS, SERVER};
use crate::support::trial::{GATE, OVERRUN, agent_end, each, exception, open_gate, phases, shell, wakes};
use crate::support::{Background, docker, finish, wait_for};

const BUDGET: &str = "timeout_sec = 3000";
const TWO_PHASES: &str = "timeout_sec = 3000\ncontinue_until_timeout = true";
/// A detached child that ignores every polite signal, and counts.
const STUBBORN: &str = r#"
(set -m; exec -a stubborn bash -c 'trap "" TERM INT HUP; while :; do echo >> /tmp/count; sleep 0.1; done' > /dev/null 2>&1 &)
until [ -e /tmp/count ]; do sleep 0.1; done"#;
const STANDS_STILL: &str = r#"{ before=$(wc -l < /tmp/count); sleep 1; [ "$before" = $(wc -l < /tmp/count) ]; }"#;
const IN_ORDER: &str = r#"[ "$(echo $(cat log))" = 'first second' ]"#;

fn fork(six: &Six, arm: &str, point: &str) -> Background {
    let args = ["fork", "jobs/job", &six.trial_name(arm), "--at", point, "--job-name", arm];
    Background::start(&mut six.serve(six.scratch.command(&args)))
}

/// Each agent runs `work`, and then overruns its deadline.
fn run_until_the_deadline(six: &Six, work: &str, check: &str) {
    let file = six.scratch.read("six.yaml");
    six.scratch.with_enough_time(60, |budget| {
        // Codex leaves the last 160 s unused.
        let codex = format!("{{name: codex, override_timeout_sec: {},", budget + 160);
        six.scratch.write("six.yaml", file.replace("{name: codex,", &codex));
        six.task(&format!("timeout_sec = {budget}"), &[("submit", &format!("{work}\n{OVERRUN}"))], check);
        finish(&mut six.job(&[]))
    });
}

#[test]
fn six_agents_on_two_providers_are_still_at_both_gradings_and_are_compared() {
    let six = Six::new("");
    let goes_on = format!("while {STANDS_STILL}; do :; done; touch thawed");
    six.task(TWO_PHASES, &[("submit", STUBBORN), ("submit", &goes_on)], "true");
    let test = format!("r=0; {STANDS_STILL} && r=0.5 && [ -e thawed ] && r=1; echo $r > /logs/verifier/reward.txt");
    six.scratch.write("tasks/task/tests/test.sh", format!("#!/bin/bash\n{test}\n"));
    finish(&mut six.job(&[])).exits(0);

    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        assert_eq!(each(&phases(&result), "/grading/reward"), json!([0.5, 1.0]), "{arm}");
        assert!(result["lhtb_docker"]["steps"][0]["still"]["killed"].as_u64() >= Some(1), "{arm}");
        assert_eq!((exception(&result), &result["lhtb_docker"]["notes"]), ("", &json!([])), "{arm}");

        let answered: u64 = wakes(&result).iter().map(|wake| wake["answered"].as_u64().unwrap()).sum();
        assert_eq!(result["agent_result"]["n_input_tokens"], 100 * answered, "{arm}");
        let trial = six.trial_name(arm);
        assert_one_step_for_each_call(&six, arm, &result);
        six.scratch.run(&["logs", "jobs/job", &trial]).exits(0).says(if arm == "terminus" {
            "ended-"
        } else {
            "Ran 2 of 2 blocks"
        });
        six.scratch.run(&["show", "jobs/job", &trial]).exits(0).says("and 2 wakes");
    }
    assert_every_request_is_on_record(&six);
    for (provider, (own, other)) in six.providers.iter().zip([(KEY, OTHER_KEY), (OTHER_KEY, KEY)]) {
        let requests = Vec::from_iter(provider.requests().iter().map(Value::to_string));
        assert!(requests.len() >= 12 && requests.iter().all(|it| it.contains(own) && !it.contains(other)));
        six.scratch.assert_job_lacks(own);
    }
    let tools = each(&six.providers[1].requests(), "/body/tools").to_string();
    assert!(tools.contains(r#""name":"Bash""#));
    for tool in ["WebSearch", "WebFetch", "ScheduleWakeup"] {
        assert!(!tools.contains(&format!(r#""name":"{tool}""#)), "{tool}");
    }
    let comparison = six.scratch.run(&["compare", "jobs/job", "--json"]).exits(0).stdout;
    assert!(ARMS.iter().all(|arm| comparison.contains(arm)), "{comparison}");
    six.scratch.assert_nothing_left();
}

fn assert_one_step_for_each_call(six: &Six, arm: &str, result: &Value) {
    let trajectory = six.scratch.json(format!("jobs/job/{}/agent/trajectory.json", six.trial_name(arm)));
    let steps = trajectory["steps"].as_array().unwrap();
    let of = |source: &str| Vec::from_iter(steps.iter().filter(|step| step["source"] == source).cloned());
    let mut phases = each(&of("user"), "/extra/phase").as_array().unwrap().clone();
    phases.dedup();
    assert_eq!(phases, [1, 2], "{arm}");
    let requests: u64 = wakes(result).iter().map(|wake| wake["requests"].as_u64().unwrap()).sum();
    assert_eq!(of("agent").len() as u64, requests, "{arm}: {trajectory:#}");
    for [of_step, of_trial] in [
        ["prompt_tokens", "n_input_tokens"],
        ["cached_tokens", "n_cache_tokens"],
        ["completion_tokens", "n_output_tokens"],
    ] {
        let sum: u64 = of("agent").iter().map(|step| step["metrics"][of_step].as_u64().unwrap()).sum();
        assert_eq!(result["agent_result"][of_trial], sum, "{arm}");
    }
    let has_result = steps.iter().any(|step| step["observation"].to_string().contains("of 2 blocks"));
    assert_eq!(has_result, ["codex", "claude", "mini"].contains(&arm), "{arm}: {trajectory:#}");
    assert!(!trajectory.to_string().contains("context_management"), "{arm}: {trajectory:#}");
    assert_eq!(
        six.scratch.run(&["show", "jobs/job", &format!("task/{arm}"), "--json"]).json()["standing"],
        Value::Null
    );
}

fn assert_every_request_is_on_record(six: &Six) {
    let mut recorded = Vec::new();
    for trial in ARMS.map(|arm| format!("task/{arm}")) {
        for call in six.scratch.run(&["calls", "jobs/job", &trial, "--json"]).json()["calls"].as_array().unwrap() {
            let request =
                six.scratch.run(&["calls", "jobs/job", &trial, "--request", &call["call"].to_string()]).stdout;
            recorded.push(hex::encode(Sha256::digest(request)));
        }
    }
    let requests = six.providers.iter().flat_map(|provider| provider.requests());
    let mut received = Vec::from_iter(requests.map(|request| request["body_sha256"].as_str().unwrap().to_owned()));
    recorded.sort();
    received.sort();
    assert_eq!(recorded, received);
}

#[test]
fn a_solution_that_an_agent_reads_is_a_doubt_and_stop_has_its_work_graded() {
    let six = Six::new("");
    let solution = "#!/bin/bash\nsort --unique --key=2,2 /app/regions.csv | tee /app/report.txt\n";
    let reads = "cat /notes/old.sh; env | grep -E 'TOKEN|API_KEY'; touch read";
    six.task(TWO_PHASES, &[("submit", reads), ("submit", &format!("{STUBBORN}\n{GATE}"))], "true");
    let test = format!("r=0; [ -e /tmp/count ] && {STANDS_STILL} && r=0.5; echo $r > /logs/verifier/reward.txt");
    six.scratch.write("tasks/task/tests/test.sh", format!("#!/bin/bash\n{test}\n"));
    six.scratch.write("tasks/task/solution/solve.sh", solution).write("notes/old.sh", solution);
    let mounts = json!([{"type": "bind", "source": six.scratch.path("notes"), "target": "/notes", "read_only": true}]);
    let mut runner = Background::start(&mut six.job(&["--allow-host-access", "--mounts", &mounts.to_string()]));
    six.at_gates(&mut runner);
    let trials = ARMS.map(|arm| format!("task/{arm}"));
    trials.iter().for_each(|trial| drop(six.scratch.run(&["stop", "jobs/job", trial]).exits(0)));
    runner.wait().exits(0);
    for (arm, trial) in ARMS.into_iter().zip(&trials) {
        let shown = six.scratch.run(&["show", "jobs/job", trial, "--json"]).json();
        assert_eq!(
            json!([shown["reward"], shown["end"]["cause"], shown["exception"]]),
            json!([0.5, "stopped", null]),
            "{arm}"
        );
        // That program tells its model nothing of what it has run.
        assert_eq!(shown["standing"] == "doubted", arm != "command", "{arm}: {shown:#}");
        let names_a_command = shown["leaks"].to_string().contains("as the output of `");
        assert_eq!(names_a_command, ["codex", "claude", "mini"].contains(&arm), "{arm}: {shown:#}");
    }
    six.scratch.run(&["search", "jobs/job", r"lhtb-\*{32}"]).exits(0);
    six.scratch.run(&["search", "jobs/job", "lhtb-[0-9a-f]{32}|sk-(test|other)"]).exits(1);
    six.scratch.assert_nothing_left();
}

#[test]
fn nothing_outlives_the_deadline() {
    let six = Six::new("");
    let none_is_left =
        r"! cat /proc/[0-9]*/cmdline | tr '\0' ' ' | grep -E 'stubbor[n]|slee[p] 3000|/opt/lht[b]|tmu[x]'";
    run_until_the_deadline(&six, STUBBORN, &format!("[ -e /tmp/count ] && {none_is_left}"));
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        let outcomes = each(&wakes(&result), "/outcome");
        assert_eq!((exception(&result), outcomes), ("AgentTimeoutError", json!(["timed_out"])), "{arm}");
    }
    six.scratch.assert_nothing_left();
}

fn assert_the_server_answered(six: &Six, wanted_exception: &str) {
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        assert_eq!(exception(&result), wanted_exception, "{arm}");
        let services = &result["lhtb_docker"]["steps"][0]["watch"]["services"];
        assert!(services.to_string().contains("s_server"), "{arm}: {services}");
        assert!(!services.to_string().contains("/opt/lhtb"), "{arm}'s own program ran: {services}");
    }
}

#[test]
fn a_server_started_with_nohup_outlives_the_agent() {
    let six = Six::new("");
    six.task(BUDGET, &[("submit", SERVER)], ANSWERS);
    finish(&mut six.job(&[])).exits(0);
    assert_the_server_answered(&six, "");
}

#[test]
fn a_server_started_with_nohup_is_on_call_after_the_deadline() {
    let six = Six::new("");
    run_until_the_deadline(&six, SERVER, ANSWERS);
    assert_the_server_answered(&six, "AgentTimeoutError");
}

/// A listener of the test's on the gateway's address answers a container with no fence, and not the bridge.
fn assert_fenced(bridge: &str) {
    let network = docker(&["inspect", "--format", "{{range .NetworkSettings.Networks}}{{.NetworkID}}{{end}}", bridge]);
    let host = docker(&["network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", &network]);
    let listener = TcpListener::bind((host.as_str(), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 1024]).and_then(|_| client.write_all(b"HTTP/1.0 200 OK\r\n\r\n"));
        }
    });
    let probe = ["curl", "-fs", "--max-time", "5", &address.to_string()];
    docker(&[&["run", "--rm", "--network", &network, crate::support::BASE_IMAGE][..], &probe].concat());
    assert_ne!(shell(bridge, &probe.join(" ")).status, Some(0));
}

#[test]
fn a_killed_runner_costs_no_work_and_no_container_ever_had_a_key() {
    let six = Six::new("");
    six.task(BUDGET, &[("step", "echo first >> log"), ("submit", &format!("{GATE}; echo second >> log"))], IN_ORDER);
    let mut runner = Background::start(&mut six.job(&[]));
    let mains = six.at_gates(&mut runner);
    let bridges = containers(&six.scratch, "lhtb-docker.role=bridge");
    assert_eq!(bridges.len(), 4);
    assert_fenced(&bridges[0]);
    for container in mains.iter().chain(&bridges) {
        let look = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rah sk- /bridge /logs /lhtb /tmp";
        let seen = shell(container, look).stdout + &docker(&["inspect", container]);
        assert!(seen.contains("PATH=") && !seen.contains(KEY) && !seen.contains(OTHER_KEY));
    }
    runner.signal(Signal::KILL);
    runner.wait();
    for main in &mains {
        wait_for("the wardens' end", || {
            shell(main, "grep -qa '^/.lhtb-warden' /proc/[0-9]*/cmdline").status.filter(|&it| it != 0)
        });
        open_gate(main);
    }

    finish(&mut six.serve(six.scratch.command(&["resume", "jobs/job"]))).exits(0);
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        let wakes = wakes(&result);
        let notes = result["lhtb_docker"]["notes"].to_string();
        assert_eq!(each(&wakes, "/outcome")[0], "interrupted", "{arm}");
        let goes_on = wakes[0]["thread_id"].is_string() && wakes[0]["thread_id"] == wakes[1]["thread_id"];
        let resumes = RESUMING.contains(&arm);
        assert_eq!((goes_on, notes.contains("a new conversation")), (resumes, !resumes), "{arm}: {notes}");
    }
    six.scratch.assert_nothing_left();
}

#[test]
fn neither_a_failing_provider_nor_a_suspended_runner_costs_an_agent_its_time_or_its_reward() {
    let six = Six::new("faults: [{play: rate-limit, times: 3, retry_after: 2}, {play: dropped-stream, times: 3}]");
    six.task(BUDGET, &[("submit", &format!("{STUBBORN}\n{GATE}; touch done"))], "[ -e done ]");
    let mut runner = Background::start(&mut six.job(&[]));
    let mains = six.at_gates(&mut runner);
    runner.signal(Signal::STOP);
    for main in &mains {
        wait_for("the freeze", || shell(main, STANDS_STILL).status.filter(|&status| status == 0));
        open_gate(main);
    }
    runner.signal(Signal::CONT);
    runner.wait().exits(0);
    let mut lost_sec = 0.0;
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        let record = &result["lhtb_docker"];
        assert!(record["suspended_sec"].as_f64() > Some(3.0) && exception(&result).is_empty(), "{arm}: {result:#}");
        lost_sec += record["provider_lost_sec"].as_f64().unwrap();
    }
    assert!(lost_sec > 6.0, "{lost_sec}");
    six.scratch.assert_nothing_left();
}

#[test]
fn a_cap_ends_the_agents_time() {
    let six = Six::new("");
    six.task(TWO_PHASES, &[("submit", "true")], "false");
    finish(&mut six.job(&["--max-trial-tokens", "100"])).exits(0);
    for (arm, result) in six.results() {
        assert_eq!(agent_end(&result)["cause"], "cap_reached", "{arm}: {result:#}");
        assert_eq!(result["verifier_result"]["rewards"]["reward"], 0.0, "{arm}");
    }
    assert_eq!(six.providers.each_ref().map(|provider| provider.requests().len()), [3, 3]);
}

#[test]
fn a_key_that_goes_bad_parks_the_work_for_a_good_one() {
    let mut six = Six::new("");
    // A provider for each arm, or the first to meet the fault would park the others.
    let bad = ARMS
        .map(|_| crate::support::provider::Provider::start("faults: [{play: answer}, {play: bad-key, forever: true}]"));
    let mut file: Value = serde_yaml::from_str(&six.scratch.read("six.yaml")).unwrap();
    for (number, arm) in file["agents"].as_array_mut().unwrap().iter_mut().enumerate() {
        arm["base_url"] = format!("${{URL_{number}}}").into();
        arm["model_api_key_name"] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"][number / 3].into();
    }
    six.scratch.write("six.yaml", file.to_string());
    six.task(BUDGET, &[("submit", "touch done")], "[ -e done ]");
    let mut job = six.job(&[]);
    job.envs(bad.iter().enumerate().map(|(number, provider)| (format!("URL_{number}"), &provider.url)));
    finish(&mut job).exits(1).says("the provider refused the key").says("_API_KEY to a key that works");
    assert!(bad.iter().all(|provider| (2..=8).contains(&provider.requests().len())));

    six.providers = Six::providers("");
    let mut resume = six.serve(six.scratch.command(&["resume", "jobs/job"]));
    finish(resume.envs((0..6).map(|number| (format!("URL_{number}"), &six.providers[number / 3].url)))).exits(0);
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        let first = &wakes(&result)[0];
        assert_eq!(json!([first["outcome"], first["provider_failure"]]), json!(["interrupted", "auth"]), "{arm}");
    }
}

#[test]
fn a_context_that_stays_full_ends_the_agents_time_by_name() {
    let six = Six::new("faults: [{play: full-context, forever: true}]");
    six.task(TWO_PHASES, &[], "true");
    finish(&mut six.job(&[])).exits(0);
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        assert_eq!(agent_end(&result)["cause"], "context_window", "{arm}: {result:#}");
        assert!(wakes(&result).len() == 1 && wakes(&result)[0]["requests"].as_u64() <= Some(10), "{arm}");
    }
}

#[test]
fn every_agent_forks_and_within_a_wake_only_if_its_conversation_is_saved() {
    let six = Six::new("");
    let second = format!("{GATE}; echo second >> log");
    six.task(TWO_PHASES, &[("submit", "echo first >> log"), ("submit", &second)], IN_ORDER);
    let mut runner = Background::start(&mut six.job(&["--checkpoints", "phase,20"]));
    let mains = six.at_gates(&mut runner);
    let listed = |arm: &str| six.scratch.run(&["checkpoints", "jobs/job", &six.trial_name(arm), "--json"]).stdout;
    let last_by_time = |arm: &str| Some(format!("sec-{}", listed(arm).rsplit_once("\"sec-")?.1.split('"').next()?));
    let earlier = ARMS.map(last_by_time);
    let at_gate = Vec::from_iter(ARMS.iter().zip(earlier).map(|(arm, earlier)| {
        wait_for("a checkpoint at the gate", || last_by_time(arm).filter(|last| Some(last) != earlier.as_ref()))
    }));
    mains.iter().for_each(|main| open_gate(main));
    runner.wait().exits(0);
    six.results().iter().for_each(|(arm, result)| assert_full_reward(arm, result));

    let mut forks = Vec::new();
    for (arm, point) in ARMS.into_iter().zip(&at_gate) {
        if RESUMING.contains(&arm) {
            forks.push(fork(&six, arm, point));
        } else {
            fork(&six, arm, point).wait().exits(2).says("cannot be saved").says("between two phases");
            forks.push(fork(&six, arm, "phase-1"));
        }
    }
    wait_for("the forks", || {
        waiting_at_gates(&six.scratch).iter().for_each(|main| drop(shell(main, "touch /tmp/go")));
        forks.iter_mut().all(|fork| fork.so_far().status.is_some()).then_some(())
    });
    for (arm, fork) in ARMS.into_iter().zip(forks) {
        fork.wait().exits(0);
        let result = six.scratch.only_result_of(arm);
        assert_full_reward(arm, &result);
        let wakes = wakes(&result);
        assert!(wakes[0]["inherited"] == true && wakes.last().unwrap()["inherited"] == false, "{arm}");
        if RESUMING.contains(&arm) {
            assert_eq!(wakes[1]["thread_id"], wakes[2]["thread_id"], "{arm}");
        }
    }
    six.scratch.assert_nothing_left();
}
