//! `demo`, in an empty folder.

use crate::support::{Scratch, finish};

#[test]
fn the_demo_passes_its_four_tasks_and_regrades_one_whatever_the_users_model_settings() {
    let scratch = Scratch::new();
    let mut demo = scratch.command(&["demo", "--job-name", "job"]);
    demo.envs([
        ("OPENAI_BASE_URL", "not an address"),
        ("OPENAI_API_KEY", "not a key"),
        ("MODEL_NAME", "openai/paid-model"),
        ("LOOPX_EXECUTION_MODE", "plain"),
        ("AGENT_TIMEOUT_SEC", "1"),
    ]);
    let outcome = finish(&mut demo).exits(0);
    assert!(outcome.stdout.contains("scripted"), "{outcome:?}");

    for (task, wanted_phases) in [
        ("offline-log-report", 2),
        ("online-default-route", 1),
        ("separate-roman-numerals", 1),
        ("unprivileged-dedupe", 1),
    ] {
        assert!(outcome.stdout.contains(task), "{outcome:?}");
        scratch.assert_reward(task, 1.0);
        let result = scratch.result(task);
        assert_eq!(result["lhtb_docker"]["scripted_model"], true);
        assert!(!result.to_string().contains("paid-model"));
        let phases = result["lhtb_docker"]["steps"][0]["phases"].as_array().unwrap();
        assert_eq!(phases.len(), wanted_phases, "{task}: {phases:#?}");
        let wakes = phases[0]["wakes"].as_array().unwrap();
        let threads: std::collections::HashSet<_> =
            wakes.iter().filter_map(|wake| wake["thread_id"].as_str()).collect();
        assert!(wakes.len() >= 2 && threads.len() == wakes.len(), "{task}: {wakes:#?}");
    }
    let rejected = &scratch.result("offline-log-report")["lhtb_docker"]["steps"][0]["phases"][0];
    assert_eq!(rejected["grading"]["reward"], 0.0);
    let moved = outcome.says("1 of 1 reward moved").stdout;
    assert!(moved.contains("1.0000  0.5000") && scratch.path("jobs/job__regrade/result.json").exists(), "{moved}");
    scratch.assert_nothing_left();
}
