//! Seeded jobs with several arms, providers and endings. Every command must say the same of each trial and arm.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::provider::{KEY, Provider};
use crate::support::trial::ASK;
use crate::support::{Scratch, finish, seeds};

const TASKS: [&str; 2] = ["one", "two"];
const OWN_KEY: &str = "sk-own-93b1f0c47ade48d2b6c5";

struct Ending {
    /// What the agent does once it has asked the model.
    work: &'static str,
    reward: Option<f64>,
    exception: Option<&'static str>,
}

/// The tests copy what the agent has left as `reward.txt` or `reward.json`.
const ENDINGS: [Ending; 8] = [
    Ending { work: "echo 1 > reward.txt", reward: Some(1.0), exception: None },
    Ending { work: "echo 0.25 > reward.txt", reward: Some(0.25), exception: None },
    Ending { work: "echo 0 > reward.txt", reward: Some(0.0), exception: None },
    Ending { work: "echo 0.5 > reward.txt; exit 3", reward: Some(0.5), exception: Some("NonZeroAgentExitCodeError") },
    Ending { work: r#"echo '{"reward": 0.75, "b": 0}' > reward.json"#, reward: Some(0.75), exception: None },
    Ending { work: r#"echo '{"a": 1, "b": 0}' > reward.json"#, reward: None, exception: Some("NoReward") },
    Ending { work: "echo many > reward.txt", reward: None, exception: Some("VerifierOutputParseError") },
    Ending { work: "true", reward: None, exception: Some("RewardFileNotFoundError") },
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Usual,
    OwnWithKey,
    OwnWithoutKey,
}

struct Arm {
    /// Its name too.
    model: String,
    route: Route,
    provider: Provider,
    endings: [&'static Ending; 2],
}

struct Study {
    scratch: Scratch,
    /// The first is at `OPENAI_BASE_URL`.
    arms: Vec<Arm>,
}

impl Arm {
    fn mean(&self) -> f64 {
        self.endings.iter().filter_map(|ending| ending.reward).sum::<f64>() / 2.0
    }

    fn errors(&self) -> usize {
        self.endings.iter().filter(|ending| ending.reward.is_none()).count()
    }

    fn entry(&self) -> Value {
        let ask = ASK.replace("test-model", &self.model);
        let [one, two] = self.endings.map(|ending| ending.work);
        let script = format!("{ask}\nif [ $TASK = one ]; then {one}; else {two}; fi");
        let kwargs = json!({"arm": self.model, "command": ["bash", "-c", script]});
        let mut entry = json!({"name": "command", "model_name": format!("openai/{}", self.model), "kwargs": kwargs});
        if self.route != Route::Usual {
            entry["base_url"] = json!(self.provider.url);
        }
        if self.route == Route::OwnWithKey {
            entry["model_api_key_name"] = json!("OWN_KEY");
        }
        entry
    }

    /// It has had `count` requests, all of this arm and with its key.
    #[track_caller]
    fn assert_requests(&self, count: usize) {
        let key = match self.route {
            Route::Usual => json!(format!("Bearer {KEY}")),
            Route::OwnWithKey => json!(format!("Bearer {OWN_KEY}")),
            Route::OwnWithoutKey => json!("Bearer no-key-is-set"),
        };
        let requests = self.provider.requests();
        let seen = Vec::from_iter(requests.iter().map(|it| json!([it["body"]["model"], it["authorization"]])));
        assert_eq!(seen, vec![json!([self.model, key]); count], "{:?}", self.route);
    }
}

impl Study {
    /// A seed that 3 divides has no errors, so that both exit statuses occur.
    fn draw(seed: u64) -> Self {
        let random = &mut fastrand::Rng::with_seed(seed);
        let endings = Vec::from_iter(ENDINGS.iter().filter(|it| !seed.is_multiple_of(3) || it.reward.is_some()));
        let mut arms = Vec::new();
        for index in 0..random.usize(2..=3) {
            let own = random.choice([Route::OwnWithKey, Route::OwnWithoutKey]).unwrap();
            arms.push(Arm {
                model: format!("model{index}"),
                route: if index == 0 { Route::Usual } else { own },
                provider: Provider::start(""),
                endings: TASKS.map(|_| *random.choice(&endings).unwrap()),
            });
        }
        let scratch = Scratch::new();
        for task in TASKS {
            scratch.task(task, &format!("[environment]\nenv = {{TASK = \"{task}\"}}"), "", "true");
            scratch.write(format!("tasks/{task}/tests/test.sh"), "#!/bin/bash\ncp reward.* /logs/verifier\n");
        }
        Self { scratch, arms }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.arms[0].provider.serve(self.scratch.command(args));
        command.env("OWN_KEY", OWN_KEY);
        command
    }

    fn json(&self, args: &[&str]) -> Value {
        self.scratch.run(&[args, &["--json"]].concat()).exits(0).json()
    }

    fn run<'a>(&self, name: &str, arms: impl Iterator<Item = &'a Arm>) {
        self.scratch.write("job.json", json!({"agents": Vec::from_iter(arms.map(Arm::entry))}).to_string());
        let args = ["run", "-c", "job.json", "-p", "tasks", "--job-name", name, "--checkpoints", "wake", "-y"];
        let has_errors = self.arms.iter().any(|arm| arm.errors() > 0);
        finish(&mut self.command(&args)).exits(i32::from(has_errors));
    }

    /// Each trial's reward and exception, by arm and task.
    fn wanted(&self) -> BTreeMap<String, Value> {
        let mut wanted = BTreeMap::new();
        for arm in &self.arms {
            for (task, ending) in TASKS.iter().zip(arm.endings) {
                wanted.insert(key(&json!(arm.model), &json!(task)), json!([ending.reward, ending.exception]));
            }
        }
        wanted
    }

    fn check_status(&self) {
        let status = self.json(&["status", "jobs/job"]);
        let row = |it: &Value| (key(&it["arm"], &it["task"]), json!([it["reward"], it["exception_type"]]));
        assert_eq!(BTreeMap::from_iter(items(&status["trials"]).map(row)), self.wanted());
        for arm in &self.arms {
            let totals = &status["arms"][&arm.model];
            assert_eq!(json!([totals["mean"], totals["errors"]]), json!([arm.mean(), arm.errors()]));
            assert_eq!(totals["spend"]["usage"]["input_tokens"], 200);
        }
    }

    fn check_report(&self) {
        let report = self.json(&["report", "jobs/job"]);
        let mut trials = BTreeMap::new();
        for arm in items(&report["arms"]) {
            for it in items(&arm["trials"]) {
                assert_eq!(it["status"], if it["reward"].is_null() { "error" } else { "graded" });
                trials.insert(key(&arm["name"], &it["task"]), json!([it["reward"], it["exception"]["type"]]));
            }
        }
        assert_eq!(trials, self.wanted());
        self.check_scores(&report, 1);
    }

    /// `jobs` is the number of jobs that each arm's trials come from.
    fn check_scores(&self, output: &Value, jobs: usize) {
        let row = |it: &Value| {
            let score = &it["score"];
            json!([score["mean"], score["planned"], score["errors"], score["usage"]["input_tokens"]])
        };
        let wanted = self.arms.iter().map(|arm| json!([arm.mean(), 2 * jobs, arm.errors() * jobs, 200 * jobs]));
        assert_eq!(Vec::from_iter(items(&output["arms"]).map(row)), Vec::from_iter(wanted));
    }

    fn check_forks(&self) {
        let status = self.json(&["status", "jobs/job"]);
        for arm in &self.arms {
            let trial = items(&status["trials"]).find(|it| it["arm"] == arm.model && it["task"] == TASKS[0]).unwrap();
            let name = format!("fork-{}", arm.model);
            let args = ["fork", "jobs/job", trial["name"].as_str().unwrap(), "--job-name", &name];
            let ending = arm.endings[0];
            finish(&mut self.command(&args)).exits(i32::from(ending.reward.is_none()));
            let fork = self.json(&["status", &format!("jobs/{name}")])["trials"][0].take();
            assert_eq!(json!([fork["reward"], fork["exception_type"]]), json!([ending.reward, ending.exception]));
        }
    }

    fn check_rerun(&self) {
        let status = self.json(&["status", "jobs/job"]);
        let errors = items(&status["trials"]).filter(|it| it["reward"].is_null()).map(|it| it["name"].to_string());
        finish(&mut self.command(&["amend", "jobs/job", "--rerun", "errors", "-y"])).exits(0);
        let report = self.json(&["report", "jobs/job"]);
        let rerun = items(&report["amendments"][0]["changes"][0]["trials"]).map(|it| it["name"].to_string());
        assert_eq!(BTreeSet::from_iter(rerun), BTreeSet::from_iter(errors));
    }
}

fn key(arm: &Value, task: &Value) -> String {
    format!("{arm} {task}")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn the_exit_status_status_report_compare_amend_and_a_fork_agree_on_every_trial_and_arm() {
    for seed in seeds(3) {
        println!("seed {seed}");
        let study = Study::draw(seed);
        study.run("job", study.arms.iter());
        study.check_status();
        study.check_report();
        study.check_scores(&study.json(&["compare", "jobs/job"]), 1);

        study.run("reversed", study.arms.iter().rev());
        study.check_scores(&study.json(&["compare", "jobs/job", "jobs/reversed", "--pool"]), 2);

        study.check_forks();
        study.check_rerun();
        finish(&mut study.command(&["resume", "jobs/job"]));
        for arm in &study.arms {
            // Two jobs, a fork and the reruns.
            arm.assert_requests(4 + 1 + arm.errors());
        }
        study.scratch.assert_nothing_left();
    }
}

#[test]
fn a_job_that_grades_nothing_has_no_errors_anywhere() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true");
    finish(&mut scratch.job(&["--disable-verification"])).exits(0);
    assert_eq!(scratch.run(&["status", "jobs/job", "--json"]).json()["totals"]["errors"], 0);
    let arm = scratch.run(&["report", "jobs/job", "--json"]).json()["arms"][0].take();
    assert_eq!(json!([arm["trials"][0]["status"], arm["score"]["errors"]]), json!(["ungraded", 0]));
    scratch.run(&["amend", "jobs/job", "--rerun", "errors", "-y"]).exits(0).says("nothing to amend");
}

#[test]
fn an_arm_that_joins_a_job_of_one_address_changes_no_provider_and_gets_no_key() {
    let scratch = Scratch::new();
    scratch.task("task", "[environment]\nenv = {TASK = \"one\"}", "", "true");
    let arm = |model: &str| Arm {
        model: model.to_owned(),
        route: Route::OwnWithoutKey,
        provider: Provider::start(""),
        endings: [&ENDINGS[0]; 2],
    };
    let first = arm("first");
    let second = arm("second");
    scratch.write("first.json", json!({"agents": [first.entry()]}).to_string());
    scratch.write("second.json", json!({"agents": [second.entry()]}).to_string());
    let run = |mut command: Command| finish(command.env("OPENAI_API_KEY", KEY)).exits(0);
    run(scratch.job(&["-c", "first.json"]));
    run(scratch.command(&["amend", "jobs/job", "-c", "second.json", "-k", "2", "-y"]));
    run(scratch.command(&["resume", "jobs/job"])).says("the arm `second` sends no key");

    Arm { route: Route::Usual, ..first }.assert_requests(2);
    second.assert_requests(2);
}
