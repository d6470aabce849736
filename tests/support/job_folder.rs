//! Job folders with made-up results, for the tests of reports.

use std::fs;
use std::path::PathBuf;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

/// A job of Codex arms that meets LHTB's rules until a test changes it.
pub struct JobFolder {
    pub dir: PathBuf,
    plan: Value,
}

impl JobFolder {
    /// Replaces whatever is at `dir`.
    pub fn new(dir: PathBuf, arms: &[&str]) -> Self {
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir_all(&dir).unwrap();
        let arm = |name| json!({ "name": name, "agent": { "name": "codex" }, "model_name": "example/model", "override_timeout_sec": 5400 });
        let plan = json!({
            "format": 1,
            "id": uuid::Uuid::nil(),
            "name": dir.file_name().unwrap().to_str(),
            "created_at": time(0.0),
            "experiment": { "arms": Vec::from_iter(arms.iter().map(arm)) },
            "schedule": {},
            "trials": [],
            "provenance": {
                "lhtb_docker": env!("CARGO_PKG_VERSION"), "engine": "27.0.0", "engine_api": "1.46", "kernel": "6.1.0",
                "runtime": { "codex": "9.8.7", "loopx": "6.5.4" },
            },
        });
        Self { dir, plan }
    }

    pub fn edit_plan(&mut self, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.plan);
        fs::write(self.dir.join("plan.json"), self.plan.to_string()).unwrap();
    }

    /// Plans one more attempt, and gives its folder, which does not exist yet.
    pub fn pending(&mut self, arm: &str, task: &str) -> PathBuf {
        let trials = self.plan["trials"].as_array().unwrap();
        let attempt = 1 + trials.iter().filter(|trial| trial["arm"] == arm && trial["task"] == task).count();
        let name = format!("{task}__{}", trials.len());
        self.edit_plan(|plan| {
            plan["images"][task]["main"] =
                json!({ "id": digest('1'), "reference": format!("example/{task}:1"), "digest": digest('2') });
            plan["trials"].as_array_mut().unwrap().push(planned(&name, arm, task, attempt));
        });
        self.dir.join(name)
    }

    pub fn finished(&mut self, arm: &str, task: &str, result: &Value) -> PathBuf {
        let folder = self.pending(arm, task);
        fs::create_dir_all(folder.join("artifacts")).unwrap();
        fs::write(folder.join("result.json"), format!("{result:#}")).unwrap();
        folder
    }

    /// Gives each of so many tasks so many finished attempts, and writes the plan only once.
    pub fn repeat(&mut self, arm: &str, tasks: usize, attempts: usize, result: &Value) {
        let mut trials = Vec::new();
        for (task, attempt) in (0..tasks).flat_map(|task| (1..=attempts).map(move |attempt| (task, attempt))) {
            let name = format!("task{task}__{attempt}");
            let task = format!("task{task}");
            fs::create_dir(self.dir.join(&name)).unwrap();
            fs::write(self.dir.join(&name).join("result.json"), format!("{result:#}")).unwrap();
            trials.push(planned(&name, arm, &task, attempt));
        }
        self.edit_plan(|plan| plan["trials"] = json!(trials));
    }

    /// 46 trials of 200 phases. Each wake has 20 commands and a message of 1 kB, which makes 37 MB of results.
    pub fn large(dir: PathBuf) -> Self {
        let mut job = Self::new(dir, &["codex"]);
        let mut result = trial(&Vec::from_iter((0..200).map(|phase| f64::from(phase % 7) / 7.0)));
        for phase in result["lhtb_docker"]["steps"][0]["phases"].as_array_mut().unwrap() {
            let wake = &mut phase["wakes"][0];
            wake["commands"] = json!(vec!["bash -lc 'cd /app && make test 2>&1 | tail -n 40 > log.txt'"; 20]);
            wake["last_message"] = json!("The \"parser\" tests still fail. ".repeat(30));
        }
        for index in 0..46 {
            job.finished("codex", &format!("task-{index}"), &result);
        }
        job
    }

    /// Two arms on 46 tasks, with rewards that rise by chance.
    pub fn example(dir: PathBuf) -> Self {
        let mut job = Self::new(dir, &["plain", "heartbeat"]);
        job.edit_plan(|plan| {
            plan["experiment"]["scripted_model"] = json!("builtin");
            plan["experiment"]["arms"][0]["agent"]["execution_mode"] = json!("plain");
        });
        let subjects = "allocator compiler database ledger parser raytracer scheduler solver".split(' ');
        let verbs = ["audit", "migration", "port", "repair", "reproduction", "tuning"];
        let tasks = subjects.flat_map(|subject| verbs.map(|verb| format!("{subject}-{verb}")));
        let mut rng = fastrand::Rng::with_seed(46);
        for (index, task) in tasks.take(46).enumerate() {
            let ease = rng.f64();
            for (arm, gain) in [("plain", 0.0), ("heartbeat", 0.1)] {
                let goal = (ease + gain + (rng.f64() - 0.5) * 0.4).clamp(0.0, 1.0);
                let phases = rng.u32(3..14);
                let rising = (1..=phases).map(|phase| goal * (f64::from(phase) / f64::from(phases)).sqrt());
                let mut result = trial(&Vec::from_iter(rising));
                if index == 7 && arm == "plain" {
                    fail(&mut result, "VerifierTimeoutError", "the tests ran for more than 900 s");
                }
                job.finished(arm, &task, &result);
            }
        }
        job
    }
}

fn planned(name: &str, arm: &str, task: &str, attempt: usize) -> Value {
    json!({"name": name, "task": task, "task_path": task, "task_digest": digest('3'), "arm": arm, "attempt": attempt})
}

/// The result of a trial that took 5400 s, in a phase for each reward. The last is also the final one.
/// Each phase has one wake, of 250,000 tokens and $0.25.
pub fn trial(rewards: &[f64]) -> Value {
    let count = rewards.len();
    let last = rewards[rewards.len() - 1];
    let length = 5400.0 / count as f64;
    let usage = |wakes: usize| json!({ "input_tokens": 240_000 * wakes, "cached_tokens": 200_000 * wakes, "output_tokens": 10_000 * wakes });
    let phase = |(index, reward): (usize, &f64)| {
        let at = |fraction: f64| 30.0 + length * (index as f64 + fraction);
        json!({
            "number": index + 1,
            "span": span(at(0.0), at(0.9)),
            "started_sec": length * index as f64,
            "wakes": [{
                "id": format!("{:04}", index + 1), "span": span(at(0.0), at(0.75)), "outcome": "completed",
                "tool_calls": 2, "usage": usage(1), "commands": ["git status --short", "make test"],
                "last_message": "Some tests still fail.",
            }],
            "waits": [{ "span": span(at(0.75), at(0.9)), "reason": "scheduler" }],
            "end": { "cause": "scheduler_stop" },
            "grading": { "span": span(at(0.9), at(1.0)), "at_sec": at(0.9) - 30.0, "reward": reward, "still": {} },
        })
    };
    let record = json!({
        "started_at": time(0.0),
        "environment_setup": span(0.0, 30.0),
        "services": [{
            "service": "main", "image_id": digest('1'), "networks": { "lhtb-modelonly": "4".repeat(64) },
            "cpus": 2.0, "memory_bytes": 4u64 << 30, "dropped_capabilities": ["NET_RAW"],
        }],
        "fence": ["allow loopback", "allow the gateway", "reject the rest"],
        "steps": [{
            "budget_sec": 5400.0, "spent_sec": 5400.0, "verifier_timeout_sec": 900.0,
            "phases": Vec::from_iter(rewards.iter().enumerate().map(phase)),
            "agent_end": { "cause": if last < 1.0 { "timeout" } else { "passed" } },
            "still": { "confirmed_at": time(5430.0), "killed": 2 },
            "verifier": span(5430.0, 5490.0),
        }],
        "spend": { "usage": usage(count), "cost_usd": 0.25 * count as f64 },
    });
    json!({
        "task_name": "", "trial_name": "", "trial_uri": "", "task_id": {}, "task_checksum": "", "config": {},
        "agent_info": { "name": "codex", "version": "9.8.7" },
        "verifier_result": { "rewards": { "reward": last } },
        "started_at": time(0.0),
        "finished_at": time(5500.0),
        "environment_setup": span(0.0, 30.0),
        "verifier": span(5430.0, 5490.0),
        "lhtb_docker": record,
    })
}

/// Voids the reward, which stays in the file.
pub fn fail(result: &mut Value, class: &str, message: &str) {
    result["reward_valid"] = json!(false);
    result["exception_info"] =
        json!({ "exception_type": class, "exception_message": message, "exception_traceback": "", "occurred_at": "" });
}

/// A failed trial with `text` in every field that a container can fill.
pub fn quoting(text: &str) -> Value {
    let mut result = trial(&[0.5]);
    fail(&mut result, "VerifierOutputParseError", text);
    result["lhtb_docker"]["notes"] = json!([text]);
    let step = &mut result["lhtb_docker"]["steps"][0];
    step["agent_end"]["detail"] = json!(text);
    step["rewards"] = json!({ text: 1 });
    step["still"]["spared"] = json!([text]);
    step["phases"][0]["grading"] = json!({ "span": span(60.0, 90.0), "error": text });
    let wake = &mut step["phases"][0]["wakes"][0];
    wake["commands"] = json!([text]);
    wake["last_message"] = json!(text);
    wake["error"] = json!(text);
    result
}

pub fn lhtb_tasks() -> Vec<String> {
    let edition: Value = serde_yaml::from_str(include_str!("../../configs/editions/lhtb-1.0.yaml")).unwrap();
    serde_json::from_value(edition["task_names"].clone()).unwrap()
}

pub fn digest(digit: char) -> String {
    format!("sha256:{}", digit.to_string().repeat(64))
}

pub fn time(seconds: f64) -> DateTime<Utc> {
    "2026-01-01T08:00:00Z".parse::<DateTime<Utc>>().unwrap() + TimeDelta::milliseconds((seconds * 1000.0) as i64)
}

fn span(from: f64, to: f64) -> Value {
    json!({ "started_at": time(from), "finished_at": time(to) })
}
