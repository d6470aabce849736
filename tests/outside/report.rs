//! Reports against a published study, a job that Harbor wrote, and a real browser.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::support::browser::Browser;
use crate::support::job_folder::{JobFolder, quoting};
use crate::support::{Scratch, finish, job_folder};

fn given(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"))
}

fn page(scratch: &Scratch, command: &str, job: &JobFolder) -> PathBuf {
    let name = format!("{command}.html");
    scratch.run(&[command, job.dir.to_str().unwrap(), "--html", "-o", &name]).exits(0);
    scratch.path(name)
}

/// The rewards and the expected figures are those of LoopX's five-arm study of LHTB.
#[test]
fn the_five_arm_study_is_reproduced() {
    let scratch = Scratch::new();
    let mut table = csv::Reader::from_path(Path::new(&given("LHTB_TEST_DATA")).join("five-arm-rewards.csv")).unwrap();
    let rows: Vec<BTreeMap<String, String>> = table.deserialize().map(Result::unwrap).collect();
    for (arm, mean, [nearly, solved, fully]) in [
        ("plain", "0.4218", [10, 7, 4]),
        ("native_goal", "0.4475", [8, 4, 3]),
        ("ssh_goal", "0.4678", [10, 6, 3]),
        ("legacy_heartbeat", "0.4794", [12, 7, 3]),
        ("new_heartbeat", "0.4948", [9, 7, 3]),
    ] {
        let mut job = JobFolder::new(scratch.path(arm), &[arm]);
        for row in &rows {
            job.finished(arm, &row["task"], &job_folder::trial(&[row[arm].parse().unwrap()]));
        }
        let report = scratch.run(&["report", arm]).exits(0).says(&format!("{mean} (46 trials, 0 errors)"));
        report.says(&format!("{nearly} at 0.90, {solved} at 0.95, {fully} at 1.0"));
    }
    scratch.run(&["compare", "plain", "new_heartbeat"]).exits(0).says("+0.0731").says("+0.0117 to +0.1344");
    let paired = &scratch.run(&["compare", "plain", "new_heartbeat", "--json"]).json()["comparisons"][0];
    assert_eq!([&paired["wins"], &paired["ties"], &paired["losses"]], [17, 13, 16]);
}

#[test]
fn a_job_that_harbor_wrote_is_reported_finished_and_running() {
    let scratch = Scratch::new();
    let job = given("LHTB_TEST_HARBOR_JOB");
    let report = scratch.run(&["report", &job, "--json"]).exits(0).json();
    let score = &report["arms"][0]["score"];
    let trials = report["arms"][0]["trials"].as_array().unwrap();
    let rewards = Vec::from_iter(trials.iter().map(|trial| json!([trial["task"], trial["reward"]])));
    let expected = json!([
        ["agent-timeout", 0.5],
        ["multi-step", 0.75],
        ["prebuilt", 1.0],
        ["reward-missing", null],
        ["separate-verifier", 1.0],
    ]);
    assert_eq!(json!(rewards), expected);
    let of_harbor = &scratch.json(Path::new(&job).join("result.json"))["stats"]["evals"]["oracle__conformance"];
    assert_eq!(score["graded_mean"], of_harbor["metrics"][0]["reward"]);
    assert_eq!(score["mean"], 0.65);
    assert_eq!(score["errors_by_cause"], json!({ "RewardFileNotFoundError": 1 }));
    scratch.run(&["report", &job, "--html"]).exits(0).says("0.6500").says("Timeline").says("Not recorded");
    scratch.run(&["compare", &job, &job]).exits(0).says("the same on every task").says("does not record images");

    finish(Command::new("cp").args(["-r", "--no-preserve=mode", &job]).arg(scratch.path("job"))).exits(0);
    let folder = |index: usize| scratch.path("job").join(trials[index]["trial"].as_str().unwrap());
    fs::remove_file(folder(0).join("result.json")).unwrap();
    fs::remove_dir_all(folder(1)).unwrap();
    scratch.write("job/result.json", r#"{"n_total_trials": 5, "finished_at": null}"#);
    let running = scratch.run(&["report", "job", "--csv"]).exits(0);
    running.says(",running,").says("oracle,multi-step,1,,pending");
    scratch.run(&["report", "job"]).says("0.4000 (5 trials, 1 error and 2 unfinished counted as 0)");
}

#[test]
fn a_reader_sorts_the_table_and_opens_a_trial() {
    let scratch = Scratch::new();
    let mut browser = Browser::start();
    let mut job = JobFolder::example(scratch.path("job"));
    let markup = "<img src=x onerror=\"document.title='ran'\"><b>&amp;";
    job.finished("heartbeat", markup, &quoting(&format!("</pre></script>{markup}")));
    browser.open(&page(&scratch, "report", &job), 1280);

    let mut rewards = browser.texts("#trials td.reward");
    rewards.retain(|reward| reward != "-");
    assert!(rewards.len() == 91 && !rewards.is_sorted());
    rewards.sort();
    for _ in ["descending", "ascending"] {
        rewards.reverse();
        browser.click("#trials th:nth-child(3) button");
        assert_eq!(browser.texts("#trials td.reward"), [&rewards[..], &["-".into(), "-".into()]].concat());
    }
    browser.click("#trials th:first-child button");
    assert_eq!(browser.texts("#trials td a")[..2], [markup, "allocator-audit"]);

    browser.click("#trials td a");
    browser.wait_until("location.hash != ''");
    assert_eq!(browser.texts("h1"), [markup]);
    assert_eq!(browser.texts("blockquote"), [""; 0]);
    browser.click(":target .phases summary");
    assert_eq!(browser.texts("blockquote"), [format!("</pre></script>{markup}")]);
    assert_eq!(browser.texts("pre")[0], format!("$ </pre></script>{markup}"));
    assert_eq!(browser.evaluate("[document.images.length, document.title]"), json!([0, "job · Report"]));

    browser.click(":target .back");
    browser.wait_until("location.hash == '#trials'");
    assert_eq!(browser.texts("h1"), ["job"]);
}

/// The job and the screenshots stay in `target/tmp`, for whoever changes the pages to look at.
#[test]
fn the_pages_fit_a_monitor_and_a_phone() {
    let scratch = Scratch::new();
    let mut browser = Browser::start();
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut job = JobFolder::example(kept.join("example-job"));
    job.edit_plan(|plan| plan["name"] = json!("Example with made-up data"));
    let [report, comparison] = ["report", "compare"].map(|command| page(&scratch, command, &job));
    let trial = report.with_extension("html#trial-3");
    for width in [1200, 390] {
        for (name, page) in [("report", &report), ("comparison", &comparison), ("trial", &trial)] {
            browser.open(page, width);
            browser.screenshot(&kept.join(format!("{name}-{width}.png")));
            let boxes = "[...document.querySelectorAll('html, .scroll')]";
            let too_wide = browser.evaluate(&format!("{boxes}.some(it => it.scrollWidth > it.clientWidth)"));
            assert_eq!(too_wide, false, "the {name} scrolls sideways at {width} pixels");
        }
    }
}
