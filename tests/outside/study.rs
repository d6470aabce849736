//! The manual's page "From a pilot to a paper", with its own files and commands.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::images::Images;
use crate::support::provider::Provider;
use crate::support::{BASE_IMAGE, Outcome, Scratch, finish};

const PAGE: &str = include_str!("../../docs/study.md");

fn blocks(language: &str) -> Vec<&'static str> {
    PAGE.split(&format!("```{language}\n")).skip(1).filter_map(|rest| rest.split("```").next()).collect()
}

fn write_tasks(scratch: &Scratch) {
    let toml = |category: &str| format!("metadata.category = '{category}'\nagent.timeout_sec = 600");
    scratch.task("solver", &toml("maths"), "touch done", "[ -e done ]");
    scratch.task("ledger", &toml("data"), "echo 42 > answer", "[ $(cat anwser) = 42 ]");
    scratch.task("parser", "", "true", "[ -e /built ]").write("tasks/parser/task.toml", toml("data"));
    scratch.write("tasks/parser/environment/Dockerfile", format!("FROM {BASE_IMAGE}\nRUN seq 20 >&2; tuoch /built"));
    scratch.task("router", &toml("maths"), "true", "false");
    std::fs::create_dir(scratch.path("more-tasks")).unwrap();
    std::fs::rename(scratch.path("tasks/router"), scratch.path("more-tasks/router")).unwrap();
}

fn results(scratch: &Scratch) -> BTreeMap<String, Value> {
    let plan = scratch.json("jobs/study/plan.json");
    let names = plan["trials"].as_array().unwrap().iter().map(|trial| trial["name"].as_str().unwrap().to_owned());
    names.map(|name| (name.clone(), scratch.json(format!("jobs/study/{name}/result.json")))).collect()
}

#[test]
fn a_pilot_is_mended_and_grown_and_nothing_is_paid_for_twice() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let images = Images::default();
    write_tasks(&scratch);
    for file in blocks("yaml") {
        scratch.write(file.lines().next().unwrap().trim_start_matches("# "), file);
    }
    let mut commands = blocks("sh").into_iter().flat_map(str::lines);
    let mut next = || -> Outcome {
        let words = shlex::split(commands.next().unwrap()).unwrap();
        finish(&mut provider.serve(scratch.command(&Vec::from_iter(words[1..].iter().map(String::as_str)))))
    };

    next().exits(1).says("\n    Step ").says("/bin/sh: line 1: tuoch: command not found\n");
    next().exits(0).says("cat: anwser: No such file").says("1 added").says("/app/answer").says("--replace ledger");
    next().exits(0).says("SandboxBuildFailedError, the task's fault").says("tuoch: command not found");

    for (file, slip, right) in
        [("ledger/tests/test.sh", "anwser", "answer"), ("parser/environment/Dockerfile", "tuoch", "touch")]
    {
        scratch.write(format!("tasks/{file}"), scratch.read(format!("tasks/{file}")).replace(slip, right));
    }
    next().exits(0).says("ledger (changed: tests): 1 trial regraded").says("1 trial run again");
    next().exits(0).says("Mean reward: 1.0000");
    images.adopt(scratch.json("jobs/study/plan.json")["images"]["parser"]["main"]["id"].as_str().unwrap());
    // Each wake makes two requests.
    assert_eq!(provider.requests().len(), 3 * 2 + provider.polls());
    let of_pilot = results(&scratch);

    next()
        .exits(0)
        .says("16 (4 tasks, 2 arms, 2 attempts)")
        .says("40m 00s if every agent")
        .says("$80.00")
        .says("Likely cost")
        .says("did not try the settings of high\n");
    next().exits(0).says("add the arm high: 8 trials added").says("add the task router: 2").says("from 1 to 2: 3");
    next().exits(0).says("(high, attempt 2)  reward 1.000");
    next().exits(0).says("study  finished  16 of 16");
    let all = results(&scratch);
    assert!(of_pilot.iter().all(|(name, result)| all[name] == *result), "a finished trial was touched");
    assert_eq!(provider.requests().len(), 16 * 2 + provider.polls());
    let answers = provider.requests().len() as f64;

    let report = scratch.run(&["report", "jobs/study", "--json"]).exits(0).json();
    let total = |pointer: &str| {
        [0, 1].map(|arm| report["arms"][arm].pointer(pointer).unwrap().as_f64().unwrap()).iter().sum::<f64>()
    };
    assert_eq!((total("/score/usage/input_tokens"), total("/score/mean")), (100.0 * answers, 1.5));
    // Each answer has 60 plain, 40 cached and 20 output tokens.
    assert!((total("/score/cost_usd") - answers * 328e-6).abs() < 1e-9, "{}", total("/score/cost_usd"));
    let told = next().exits(0).says("Reward by category");
    assert!(!told.stdout.contains("LHTB"), "{}", told.stdout);
    let amendments = [
        "replace the task ledger",
        "replace the task parser",
        "add the arm high",
        "add the task router",
        "raise the attempts",
    ];
    amendments.iter().fold(told, |told, amendment| told.says(&format!("UTC to {amendment}")));
    for (file, text) in [("tables.tex", "pass@2"), ("tables.md", "| maths | high |"), ("arms.svg", "Reward by arm")] {
        next().exits(0);
        assert!(scratch.read(file).contains(text), "{}", scratch.read(file));
    }
    assert_eq!(commands.next(), None);

    std::fs::rename(scratch.path("jobs/study"), scratch.path("jobs/job")).unwrap();
    let loaded = crate::harbor::loaded(&scratch);
    assert_eq!([&loaded["ledger"]["reward"], &loaded["router"]["reward"]], [&json!(1.0), &json!(0.0)]);
    scratch.assert_nothing_left();
}
