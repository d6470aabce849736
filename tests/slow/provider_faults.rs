//! A provider's failures are waited out, park the job or are errors. None is a plain 0. And what the work costs.

use serde_json::{Value, json};

use crate::support::provider::{KEY, PLAIN, Provider};
use crate::support::trial::{agent_end, each, exception, phases, wakes};
use crate::support::{Outcome, Scratch, finish};

fn scratch(budget: u32) -> Scratch {
    let scratch = Scratch::new();
    scratch.task("task", &format!("[agent]\ntimeout_sec = {budget}"), "echo >> done", "[ $(wc -l < done) = 1 ]");
    scratch
}

fn lost_seconds(result: &Value) -> f64 {
    result["lhtb_docker"]["provider_lost_sec"].as_f64().unwrap()
}

/// The job was parked without a result, and a healthy provider brings the same container to its reward.
#[track_caller]
fn assert_parked_and_resumable(scratch: &Scratch, outcome: Outcome, reason: &str, flags: &[&str]) {
    let outcome = outcome.exits(1).says(reason).says("lhtb-docker resume jobs/job");
    assert!(!format!("{outcome:?}").contains(KEY));
    assert!(!scratch.trial("task").join("result.json").exists());
    let healthy = Provider::start("key: another-key");
    let mut resume = healthy.serve(scratch.command(&[&["resume", "jobs/job"], flags].concat()));
    finish(resume.env("OPENAI_API_KEY", "another-key")).exits(0).says("warning: the job has used the provider");
    scratch.assert_reward("task", 1.0);
    assert_eq!(scratch.result("task")["lhtb_docker"]["resumes"], 1);
    scratch.run(&["report", "jobs/job"]).exits(0).says(&healthy.url).says("provider");
    scratch.assert_job_lacks(KEY);
    scratch.assert_nothing_left();
}

#[test]
fn passing_faults_are_waited_out_and_their_time_is_recorded() {
    let faults = "faults: [{play: rate-limit}, {play: rate-limit, retry_after: 3}, {play: answer}, {play: server-error}, \
                  {play: dropped-stream}, {play: silent-stream}]";
    let scratch = scratch(3000);
    let provider = Provider::start(faults);
    finish(provider.job(&scratch, &PLAIN).env("LHTB_MODEL_IDLE_SEC", "2")).exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert!(exception(&result).is_empty() && lost_seconds(&result) >= 5.0, "{result:#}");
    assert_eq!(provider.requests().len(), 7 + provider.polls());
    assert_eq!(result["agent_result"]["n_input_tokens"], 100 * (2 + provider.polls()));
}

#[test]
fn a_bad_key_and_a_spent_quota_park_the_job() {
    for (play, reason) in [("bad-key", "refused the key"), ("spent-quota", "quota is spent")] {
        let scratch = scratch(3000);
        let provider = Provider::start(&format!("faults: [{{play: {play}, forever: true}}]"));
        let outcome = finish(&mut provider.job(&scratch, &PLAIN));
        assert_parked_and_resumable(&scratch, outcome, reason, &[]);
    }
}

#[test]
fn a_wrong_key_path_or_port_is_found_before_any_trial_starts() {
    let provider = Provider::start(&format!("key: {KEY}"));
    let ended = Provider::start("").url;
    for (variable, value, reason) in [
        ("OPENAI_API_KEY", "wrong", "refuses the key"),
        ("OPENAI_BASE_URL", provider.url.trim_end_matches("/v1"), "does not serve the Responses API"),
        ("OPENAI_BASE_URL", &ended, "cannot reach"),
    ] {
        let scratch = scratch(3000);
        finish(provider.job(&scratch, &PLAIN).env(variable, value)).exits(1).says(reason).says(variable);
        assert!(scratch.trials("task").is_empty());
    }
}

#[test]
fn a_lasting_outage_parks_the_job_even_if_its_status_is_200() {
    for play in ["server-error", "web-page"] {
        let scratch = scratch(3000);
        let provider = Provider::start(&format!("faults: [{{play: {play}, forever: true}}]"));
        let outcome = finish(provider.job(&scratch, &PLAIN).env("LHTB_PROVIDER_OUTAGE_SEC", "2"));
        assert_parked_and_resumable(&scratch, outcome, "has failed for 2 s without a break", &[]);
    }
}

#[test]
fn a_full_context_ends_the_wake_and_the_work_is_graded() {
    let provider = Provider::start("faults: [{play: answer}, {play: full-context, forever: true}]");
    let scratch = scratch(3000);
    finish(&mut provider.job(&scratch, &PLAIN)).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(exception(&scratch.result("task")), "ContextWindowExceededError");
}

#[test]
fn a_filtered_history_costs_its_wake_and_a_new_conversation_goes_on() {
    let scratch = scratch(3000);
    let provider = Provider::start("faults: [{play: answer}, {play: filtered}]");
    finish(&mut provider.job(&scratch, &PLAIN)).exits(0).says("refused the text of wake 0001");
    scratch.assert_whole("task");
    let wakes = wakes(&scratch.result("task"));
    assert_eq!(each(&wakes, "/provider_failure"), json!(["refused", null]));
    assert_ne!(wakes[0]["thread_id"], wakes[1]["thread_id"]);
}

#[test]
fn a_firewall_that_blocks_one_trials_text_does_not_stop_the_others() {
    let scratch = scratch(3000);
    let provider = Provider::start("firewall: DROP TABLE");
    scratch.task("blocked", "[agent]\ntimeout_sec = 4000", "echo DROP TABLE", "true");
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["-n", "1"]].concat())).exits(1).says("HTTP 403");
    scratch.assert_whole("task");
    assert!(!scratch.trial("blocked").join("result.json").exists());
}

#[test]
fn requests_without_usage_are_shown_and_a_cap_counts_their_estimate() {
    let scratch = scratch(3000);
    let provider = Provider::start("faults: [{play: no-usage, forever: true}]");
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--max-trial-tokens", "100"]].concat()))
        .exits(0)
        .says("estimate");
    let result = scratch.result("task");
    assert_eq!((provider.requests().len(), &agent_end(&result)["cause"]), (1, &json!("cap_reached")));
    assert_eq!(result["lhtb_docker"]["spend"]["unmetered"]["requests"], 1);
    assert!(result["agent_result"]["n_input_tokens"].is_null());
    scratch.run(&["report", "jobs/job"]).exits(0).says("Unmetered");
}

#[test]
fn a_result_names_its_provider_its_model_and_the_options_that_were_ignored() {
    let scratch = scratch(3000);
    let provider = Provider::start("");
    let arm = "{name: codex, model_name: Qwen/Qwen3, kwargs: {execution_mode: plain, temperature: 0}}";
    scratch.write(
        "job.yaml",
        format!("agents: [{arm}]\nlhtb_docker: {{prices: {{other: {{input: 1, cached_input: 1, output: 1}}}}}}"),
    );
    let mut job = provider.serve(scratch.job(&["-c", "job.yaml"]));
    finish(job.env("OPENAI_BASE_URL", format!("{}?token=hidden-word", provider.url)))
        .exits(0)
        .says("which no arm of this job uses");
    let record = &scratch.result("task")["lhtb_docker"];
    assert_eq!(record["providers"], json!({&provider.url: ["Qwen/Qwen3"]}));
    assert_eq!(record["ignored_options"], json!(["temperature"]));
    scratch.run(&["report", "jobs/job"]).exits(0).says("temperature");
    scratch.assert_job_lacks("hidden-word");
}

#[test]
fn an_agent_that_only_prints_a_providers_error_earns_no_retry() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    scratch.scripted_task("task", "", "echo 429 Too Many Requests insufficient_quota; exit 1", "false");
    finish(provider.job(&scratch, &PLAIN).env("LHTB_MAX_RETRIES", "1")).exits(0);
    scratch.assert_reward("task", 0.0);
    assert_eq!(scratch.result("task")["lhtb_docker"]["earlier_attempts"], json!([]));
}

#[test]
fn a_model_that_does_nothing_is_stopped_by_the_idle_bound() {
    let scratch = scratch(3000);
    let provider = Provider::start("idle: true");
    finish(&mut provider.job(&scratch, &["--ak", "idle_wake_limit=3"])).exits(0);
    scratch.assert_reward("task", 0.0);
    let result = scratch.result("task");
    assert_eq!(
        (each(&wakes(&result), "/outcome"), &agent_end(&result)["cause"]),
        (json!(vec!["idle"; 3]), &json!("idle"))
    );
    assert_eq!(each(phases(&result)[0]["waits"].as_array().unwrap(), "/reason"), json!(["idle", "idle"]));
}

#[test]
fn a_trials_cap_ends_its_agent_and_a_cost_needs_a_price() {
    let scratch = scratch(3000);
    let provider = Provider::start("");
    let flags = [&PLAIN[..], &["--max-trial-usd", "0.01"]].concat();
    finish(&mut provider.job(&scratch, &flags)).exits(2).says("needs the price of openai/test-model");
    scratch.write("job.yaml", "lhtb_docker: {prices: {test-model: {input: 1000, cached_input: 100, output: 2000}}}");
    finish(&mut provider.job(&scratch, &[&flags[..], &["-c", "job.yaml"]].concat())).exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert_eq!((provider.requests().len(), &agent_end(&result)["cause"]), (1, &json!("cap_reached")));
    let cost = result["agent_result"]["cost_usd"].as_f64().unwrap();
    assert!((cost - (60.0 * 1000.0 + 40.0 * 100.0 + 20.0 * 2000.0) / 1e6).abs() < 1e-9, "{cost}");
}

#[test]
fn the_jobs_cap_parks_it_until_the_cap_is_raised() {
    let scratch = scratch(3000);
    let provider = Provider::start("");
    let outcome = finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--max-job-tokens", "100"]].concat()));
    assert_eq!(provider.requests().len(), 1);
    assert_parked_and_resumable(&scratch, outcome, "reached its cap", &["--max-job-tokens", "none"]);
    assert!(scratch.result("task")["agent_result"]["cost_usd"].is_null());
}
