//! The site that `report --html -o DIR/` writes, in a real browser.

use std::path::Path;

use serde_json::json;

use crate::located;
use crate::support::browser::Browser;
use crate::support::{Scratch, finish};

const MARKUP: &str = "</pre></script><img src=x onerror=document.title=1><b>&amp;";

/// The screenshots stay in `target/tmp`, for whoever changes the pages to look at.
#[test]
fn a_reader_goes_from_the_comparison_to_a_step_by_keyboard_on_any_screen_and_hostile_text_stays_text() {
    let scratch = Scratch::new();
    let steps =
        format!("[ -e answer ] && touch again; echo '{MARKUP}' | tee answer '<img src=y>'\nseq 1 100; printf %0300d");
    scratch.talked_task("task", &steps, &format!("echo '{MARKUP}'; [ -e again ]"));
    let two_phases = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";
    scratch.write("tasks/task/task.toml", scratch.read("tasks/task/task.toml") + two_phases);
    finish(&mut scratch.job_of_talkers(&["a", "b"], &[])).exits(0);
    let label = format!("b={MARKUP}");
    let write_site = || scratch.run(&["report", "jobs/job", "--html", "--arm", "a", "--arm", &label, "-o", "site/"]);
    write_site().exits(0);
    write_site().exits(0).says("site/index.html");
    scratch.run(&["report", "jobs/job", "--html", "-o", "tasks"]).exits(2).says("other files");

    let mut browser = Browser::start();
    browser.open(&scratch.path("site/index.html"), 1280);
    let mut pages = Vec::new();
    let mut follow = |browser: &mut Browser, link: &str, arrival: &str| {
        for _ in 0..60 {
            browser.press("Tab", 9);
            if browser.evaluate(&format!("document.activeElement.matches({})", json!(link))) == true {
                break;
            }
        }
        browser.press("Enter", 13);
        browser.wait_until(&format!("location.href.includes('{arrival}') && document.readyState == 'complete'"));
        assert_eq!(browser.evaluate("document.images.length + document.querySelectorAll('script').length"), 1);
        pages.push(browser.evaluate("location.pathname").as_str().unwrap().to_owned());
    };
    follow(&mut browser, "nav a", "comparison.html");
    follow(&mut browser, ".pairs a", "/tasks/");
    assert_eq!(browser.texts(".columns h2"), ["a, attempt 1".to_owned(), format!("{MARKUP}, attempt 1")]);
    follow(&mut browser, ".actions a", "/trials/");

    let titles =
        browser.evaluate("[...document.querySelectorAll('.step h3')].map(it => it.firstChild.textContent.trim())");
    let wake = |number: usize| {
        (1..=3).flat_map(move |turn| {
            [format!("{} Prompt", 6 * number + 2 * turn - 1), format!("{} Model", 6 * number + 2 * turn)]
        })
    };
    let mut wanted = vec!["Wake 0001, in phase 1".to_owned()];
    wanted.extend(wake(0).chain(["grading after phase 1: reward 0.0000", "Wake 0002, in phase 2"].map(str::to_owned)));
    wanted.extend(
        wake(1).chain(["grading after phase 2: reward 1.0000", "final grading: reward 1.0000"].map(str::to_owned)),
    );
    assert_eq!(titles, json!(wanted));
    assert_eq!(browser.evaluate("document.querySelector('#step-3 pre').textContent"), MARKUP);
    assert_eq!(browser.evaluate("document.activeElement.id"), "step-2");
    ["j", "j", "k"].into_iter().for_each(|key| browser.press(key, 0));
    assert_eq!(browser.evaluate("document.activeElement.id"), "step-3");
    browser.click(".unfold");
    assert_eq!(browser.evaluate("document.querySelector('#step-5 details').open"), true);
    let patches = browser.evaluate("document.querySelector('#changes').textContent").to_string();
    assert!(patches.contains("/<img src=y>") && patches.contains(&format!("+{MARKUP}")), "{patches}");

    for (page, name) in pages[1..].iter().zip(["task", "trajectory"]) {
        for (width, colours) in [(1280, "light"), (390, "dark")] {
            browser.prefer(colours);
            browser.open(Path::new(page), width);
            browser.screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("site-{name}-{width}.png")));
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), width, "{name}");
            let red = browser.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])");
            assert_eq!(red.as_u64() < Some(50), colours == "dark");
        }
    }
}

#[test]
fn harbors_trials_are_shown_printed_searched_and_put_on_pages() {
    let scratch = Scratch::new();
    let copy = [
        "-r".as_ref(),
        "--no-preserve=mode".as_ref(),
        located("LHTB_TEST_HARBOR_JOB").as_os_str(),
        scratch.path("job").as_os_str(),
    ]
    .map(std::ffi::OsStr::to_owned);
    finish(std::process::Command::new("cp").args(copy)).exits(0);
    let trial = scratch.run(&["show", "job", "prebuilt/oracle", "--json"]).exits(0).json()["trial"].take();
    let output = Vec::from_iter((1..=50).map(|line| format!("line {line}"))).join("\n");
    let steps = json!([
        {"step_id": 1, "source": "user", "message": [{"type": "text", "text": "Build it."}], "tool_calls": null},
        {
            "step_id": 2, "source": "agent", "message": "I will.", "timestamp": "2026-01-01T08:00:00", "reasoning_effort": 0.5,
            "tool_calls": [{"tool_call_id": "a", "function_name": "bash_command", "arguments": {"keystrokes": "make all"}}],
            "observation": {"results": [{"content": output}]},
        },
    ]);
    scratch
        .write(format!("job/{}/agent/trajectory.json", trial.as_str().unwrap()), json!({"steps": steps}).to_string());

    scratch.run(&["show", "job", "prebuilt"]).exits(0).says("1.0000").says("$ make all").says("I will.");
    scratch.run(&["show", "job", "reward-missing"]).exits(0).says("RewardFileNotFoundError");
    scratch.run(&["logs", "job", "prebuilt"]).exits(0).says("$ make all").says("[30 lines left out]");
    scratch.run(&["logs", "job", "prebuilt", "--full"]).exits(0).says("prompt: Build it.").says("| line 25\n");
    scratch.run(&["logs", "job", "multi-step"]).exits(0).says("== step draft").says("== step revise");
    scratch.run(&["search", "job", "line 25"]).exits(0).says("prebuilt/oracle/1, step 2, outputs: line 25");
    scratch.run(&["report", "job", "--html", "-o", "site/"]).exits(0);
    assert_eq!(std::fs::read_dir(scratch.path("site/trials")).unwrap().count(), 5);
}
