//! `full` on generated tasks of both editions, with Codex, LoopX and the scripted model: `cargo test --test full -- --nocapture`.
#![allow(clippy::print_stdout, reason = "the counts are this target's report")]

#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use support::checkout::Checkout;
use support::hub::{Hub, LHTB_2};
use support::job_folder::lhtb_tasks;
use support::provider::Provider;
use support::proxy::Proxy;
use support::shapes::repeat_until_done;
use support::{BASE_IMAGE, Background, Scratch};

#[test]
fn all_46_tasks_pass_through_faults_of_the_engine_and_the_provider_and_nothing_is_left() {
    let checkout = Checkout::generate();
    let proxy = Proxy::spoiling_one_in(200, 46);
    let scratch = checkout.scratch.write("model.yaml", "fail_one_in: 20");
    let runs = repeat_until_done(10, || {
        let mut full = scratch.command(&["full", "--scripted-model=model.yaml", "--job-name", "job"]);
        full.env("DOCKER_HOST", proxy.host());
        full
    });
    assert_eq!(checkout.tasks.len(), 46);
    let mut requests = 0;
    let mut answered = 0;
    for task in &checkout.tasks {
        // A trial's name holds only the start of its task's.
        let name = task[..task.len().min(32)].trim_end_matches(['-', '_']);
        scratch.assert_whole(name);
        for wake in support::trial::wakes(&scratch.result(name)) {
            requests += wake["requests"].as_u64().unwrap();
            answered += wake["answered"].as_u64().unwrap();
        }
    }
    println!(
        "{runs} runs, {} engine calls spoiled, {} of {requests} requests failed",
        proxy.spoiled(),
        requests - answered
    );
    assert!(proxy.spoiled() > 0 && answered < requests);
    scratch.assert_nothing_left();
}

#[test]
fn the_77_tasks_of_the_second_edition_go_from_the_hub_to_a_submission() {
    let scratch = Scratch::new();
    let new_tasks = (1..=31).map(|number| format!("generated_peak__{number:02}"));
    for (index, name) in lhtb_tasks().into_iter().chain(new_tasks).enumerate() {
        let mut toml =
            "artifacts = ['answer']\n[agent]\ntimeout_sec = 3600\ncontinue_until_timeout = true\n".to_owned();
        if index % 26 == 0 {
            toml += &format!("[verifier.environment]\ndocker_image = '{BASE_IMAGE}'\n");
        }
        if name.contains("__") {
            toml += "[environment]\nnetwork = false";
        }
        scratch.task(&name, &toml, &format!("echo {index} > answer"), &format!("[ $(cat answer) = {index} ]"));
        if index > 46 {
            std::fs::remove_dir_all(scratch.path(format!("tasks/{name}/solution"))).unwrap();
        }
    }
    let hub = Hub::start();
    hub.publish(LHTB_2, &scratch.path("tasks"));
    let provider = Provider::start("").unmarked();
    let full = scratch.command(&["full", "-d", LHTB_2, "-n", "3", "--job-name", "job", "-y"]);
    let runner = Background::start(&mut hub.serve(&scratch, provider.serve(full)));
    runner.wait_at_most(Duration::from_secs(3600)).exits(0).says("Mean reward: 1.0000 (77 trials");
    scratch.assert_nothing_left();

    let entry = scratch.run(&["submission", "jobs/job", "-o", "out", "--organization", "Tests"]).exits(0).stdout;
    assert_eq!(entry, "out/submissions/long-horizon-terminal-bench/2.0/codex__gpt-5.6-sol\n");
    let report = scratch.run(&["report", &format!("{}/job", entry.trim())]).exits(0);
    report.says("1.0000 (77 trials").says("LHTB 2.0's submission rules: met");
    let trial = scratch.trial("generated_peak__31");
    let copy = format!("{}/job/{}", entry.trim(), trial.file_name().unwrap().display());
    assert!(scratch.read(format!("{copy}/process_reward.jsonl")).contains(r#""reward":1"#));
}
