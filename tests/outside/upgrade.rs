//! A job that a release of format 1 parked, with its agent frozen in its container, goes on under this one.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::Provider;
use crate::support::trial::{GATE, each, open_gate, phases};
use crate::support::{Background, Scratch, finish};

#[test]
fn a_job_that_commit_24310aa_parked_resumes_in_its_container() {
    park_and_resume("LHTB_TEST_FIRST_OF_FORMAT_1");
}

#[test]
fn a_job_that_commit_77883e3_parked_resumes_in_its_container() {
    park_and_resume("LHTB_TEST_LAST_OF_FORMAT_1");
}

/// `release` is the variable that names the earlier program. The job is one of Codex and LoopX.
fn park_and_resume(release: &str) {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let toml = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true\n[environment]\nallow_internet = false";
    scratch.task("task", toml, "", "[ $(wc -l < first) = 1 -a -e second ]");
    scratch.instruct("task", &[("submit", "echo >> first"), ("submit", &format!("{GATE}; touch second"))]);
    let ours = provider.job(&scratch, &[]);
    let mut earlier = Command::new(crate::located(release));
    earlier.args(ours.get_args()).current_dir(scratch.path(""));
    let mut runner = Background::start(&mut provider.serve(earlier));
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::TERM);
    runner.wait().exits(130);

    open_gate(&container);
    finish(&mut provider.serve(scratch.command(&["resume", "jobs/job"]))).exits(0);
    scratch.assert_whole("task");
    let result = scratch.result("task");
    assert_eq!(each(&phases(&result), "/grading/reward"), json!([0.0, 1.0]));
    assert_eq!(result["agent_result"]["n_input_tokens"], 100 * provider.requests().len());
    scratch.assert_nothing_left();
}
