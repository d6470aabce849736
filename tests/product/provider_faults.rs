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
    finish(resume.env("OPENAI_API_KEY", "another-key")).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(scratch.result("task")["lhtb_docker"]["resumes"], 1);
    scratch.assert_job_lacks(KEY);
    scratch.assert_nothing_left();
}

#[test]
fn passing_faults_are_waited_out_and_their_time_is_recorded() {
    let faults = "faults: [{play: rate-limit}, {play: rate-limit, retry_after: 3}, {play: answer}, {play: server-error}, \
                  {play: dropped-stream}, {play: silent-stream}]";
    let (scratch, provider) = (scratch(3000), Provider::start(faults));
    finish(provider.job(&scratch, &PLAIN).env("LHTB_MODEL_IDLE_SEC", "2")).exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert!(exception(&result).is_empty() && lost_seconds(&result) >= 5.0, "{result:#}");
    assert_eq!(provider.requests().len(), 7);
    assert_eq!(result["agent_result"]["n_input_tokens"], 200);
}

#[test]
fn a_bad_key_and_a_spent_quota_park_the_job() {
    for (script, reason) in
        [("key: right", "refused the key"), ("faults: [{play: spent-quota, forever: true}]", "quota is spent")]
    {
        let scratch = scratch(3000);
        let outcome = finish(&mut Provider::start(script).job(&scratch, &PLAIN));
        assert_parked_and_resumable(&scratch, outcome, reason, &[]);
    }
}

#[test]
fn a_lasting_outage_parks_the_job() {
    let down = Provider::start("faults: [{play: server-error, forever: true}]");
    let (first, second) = (scratch(3000), scratch(3000));
    // The provider of the second command has ended, so its port refuses connections.
    let commands = [down.job(&first, &PLAIN), { Provider::start("").job(&second, &PLAIN) }];
    for (scratch, mut command) in [first, second].into_iter().zip(commands) {
        let outcome = finish(command.env("LHTB_PROVIDER_OUTAGE_SEC", "2"));
        assert_parked_and_resumable(&scratch, outcome, "has failed for 2 s without a break", &[]);
    }
}

#[test]
fn rate_limits_that_take_the_whole_budget_are_an_error_and_earn_a_retry() {
    let (scratch, provider) = (scratch(166), Provider::start("faults: [{play: rate-limit, forever: true}]"));
    finish(provider.job(&scratch, &PLAIN).env("LHTB_MAX_RETRIES", "1")).exits(1).says("1 error");
    let result = scratch.result("task");
    assert_eq!((exception(&result), &result["reward_valid"]), ("ApiRateLimitError", &json!(false)));
    assert_eq!(result["lhtb_docker"]["earlier_attempts"].as_array().unwrap().len(), 1);
}

#[test]
fn an_agent_that_only_prints_a_providers_error_earns_no_retry() {
    let (scratch, provider) = (Scratch::new(), Provider::of_agent_scripts());
    scratch.scripted_task("task", "", "echo 429 Too Many Requests insufficient_quota; exit 1", "false");
    finish(provider.job(&scratch, &PLAIN).env("LHTB_MAX_RETRIES", "1")).exits(0);
    scratch.assert_reward("task", 0.0);
    assert_eq!(scratch.result("task")["lhtb_docker"]["earlier_attempts"], json!([]));
}

#[test]
fn a_model_that_does_nothing_is_stopped_by_the_idle_bound() {
    let (scratch, provider) = (scratch(3000), Provider::start("idle: true"));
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
    let (scratch, provider) = (scratch(3000), Provider::start(""));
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
    let (scratch, provider) = (scratch(3000), Provider::start(""));
    let outcome = finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--max-job-tokens", "100"]].concat()));
    assert_eq!(provider.requests().len(), 1);
    assert_parked_and_resumable(&scratch, outcome, "reached its cap", &["--max-job-tokens", "none"]);
    assert!(scratch.result("task")["agent_result"]["cost_usd"].is_null());
}
