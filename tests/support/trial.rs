//! What a finished trial recorded, and a look into one that runs.

use std::process::Command;

use serde_json::Value;

use super::{Background, Outcome, Scratch, docker, finish, wait_for};

/// Shell code that says that it has come this far, and goes on once `open_gate` is called.
pub const GATE: &str = "touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.2; done";

/// Shell code that says that an agent has done all that it must before its deadline.
pub const IN_TIME: &str = "touch /logs/artifacts/in-time";

/// `IN_TIME`, after which the agent overruns its deadline.
pub const OVERRUN: &str = "touch /logs/artifacts/in-time; sleep 3000";

/// Shell code with which a `command` agent asks its model once.
pub const ASK: &str = r#"curl -sSf "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" \
    -d '{"model": "test-model", "messages": [{"role": "user", "content": "Hello"}]}' > /dev/null"#;

pub fn phases(result: &Value) -> Vec<Value> {
    result["lhtb_docker"]["steps"][0]["phases"].as_array().unwrap_or_else(|| panic!("no phases in {result:#}")).clone()
}

pub fn wakes(result: &Value) -> Vec<Value> {
    phases(result).iter().flat_map(|phase| phase["wakes"].as_array().unwrap().clone()).collect()
}

/// One field of each item, as a list.
pub fn each(items: &[Value], pointer: &str) -> Value {
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

pub fn agent_end(result: &Value) -> &Value {
    &result["lhtb_docker"]["steps"][0]["agent_end"]
}

pub fn exception(result: &Value) -> &str {
    result["exception_info"]["exception_type"].as_str().unwrap_or_default()
}

/// Runs shell code in a container, as its default user.
pub fn shell(container: &str, code: &str) -> Outcome {
    finish(Command::new("docker").args(["exec", container, "bash", "-c", code]))
}

pub fn open_gate(container: &str) {
    shell(container, "touch /tmp/go").exits(0);
}

impl Scratch {
    /// Replaces a task's instruction with blocks for the scripted model, each a kind and its code.
    pub fn instruct(&self, task: &str, blocks: &[(&str, &str)]) -> &Self {
        let blocks = String::from_iter(blocks.iter().map(|(kind, code)| format!("\n```sh {kind}\n{code}\n```\n")));
        self.write(format!("tasks/{task}/instruction.md"), format!("Do this.\n{blocks}"))
    }

    /// A task for `Provider::of_agent_scripts`.
    pub fn scripted_task(&self, name: &str, toml: &str, agent: &str, check: &str) -> &Self {
        self.task(name, toml, "true", check).write(format!("tasks/{name}/environment/agent.sh"), agent)
    }

    /// Runs `job` with a budget in seconds, and expects it to succeed. If the machine was too slow for an agent to come to
    /// its `IN_TIME`, the job runs again with twice the time. Returns the budget that was enough.
    pub fn with_enough_time(&self, first_sec: u32, job: impl Fn(u32) -> Outcome) -> u32 {
        let was_too_slow = |trial: &Value| {
            let folder = self.path("jobs/job").join(trial["name"].as_str().unwrap());
            let result = self.json(folder.join("result.json"));
            let has_timed_out = matches!(agent_end(&result)["cause"].as_str(), Some("timeout" | "budget_exhausted"));
            has_timed_out && !folder.join("artifacts/logs/artifacts/in-time").exists()
        };
        for seconds in [first_sec, 2 * first_sec, 4 * first_sec] {
            let outcome = job(seconds);
            assert!(self.path("jobs/job/plan.json").exists(), "the job did not start:\n{}", outcome.stderr);
            if !self.json("jobs/job/plan.json")["trials"].as_array().unwrap().iter().any(was_too_slow) {
                outcome.exits(0);
                return seconds;
            }
            std::fs::remove_dir_all(self.path("jobs/job")).unwrap();
        }
        panic!("an agent was never in time");
    }

    /// Of the one trial in `jobs/JOB`.
    pub fn only_result_of(&self, job: &str) -> Value {
        let trial = self.json(format!("jobs/{job}/plan.json"))["trials"][0]["name"].take();
        self.json(format!("jobs/{job}/{}/result.json", trial.as_str().unwrap()))
    }

    pub fn result_of_arm(&self, task: &str, arm: &str) -> Value {
        let mut results = self.trials(task).into_iter().map(|trial| self.json(trial.join("result.json")));
        results.find(|result| result["lhtb_docker"]["arm"] == arm).unwrap_or_else(|| panic!("{task} has no arm {arm}"))
    }

    /// The main container of `task`, once its agent waits at the gate.
    #[track_caller]
    pub fn at_gate(&self, task: &str, runner: &mut Background) -> String {
        wait_for("the gate", || {
            runner.running();
            self.waiting_at_gate(task)
        })
    }

    pub fn waiting_at_gate(&self, task: &str) -> Option<String> {
        let trial = self.trials(task).pop()?;
        let label = format!("label=lhtb-docker.trial={}", trial.file_name()?.display());
        let ids = docker(&["ps", "-q", "--filter", &label, "--filter", "label=lhtb-docker.service=main"]);
        ids.lines().find(|id| shell(id, "test -e /tmp/waiting").status == Some(0)).map(str::to_owned)
    }

    /// Every file of the job, by path.
    pub fn job_files(&self) -> Vec<(String, Vec<u8>)> {
        let entries = walkdir::WalkDir::new(self.path("jobs/job")).sort_by_file_name().into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.filter_map(|file| Some((file.path().display().to_string(), std::fs::read(file.path()).ok()?))).collect()
    }

    #[track_caller]
    pub fn assert_job_lacks(&self, secret: &str) {
        for (path, bytes) in self.job_files() {
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{path} holds {secret}");
        }
    }
}

/// Six tasks, each with its own reward, budget and resources.
pub fn six_tasks(scratch: &Scratch, solution: impl Fn(usize) -> &'static str) {
    for number in 1..=6 {
        let name = format!("task{number}");
        let cpus = 1 + number % 2;
        let memory = 100 * number;
        let toml =
            format!("[agent]\ntimeout_sec = {}\n[environment]\ncpus = {cpus}\nmemory_mb = {memory}", 600 * number);
        let solution = format!("{}\necho 0.{number} > /tmp/answer", solution(number));
        scratch.task(&name, &toml, &solution, "true");
        scratch.write(format!("tasks/{name}/tests/test.sh"), "#!/bin/bash\ncp /tmp/answer /logs/verifier/reward.txt\n");
    }
}

/// Each trial's task, arm, attempt and reward, in the plan's order.
pub fn outcomes(scratch: &Scratch, job: &str) -> Vec<Value> {
    let status = scratch.run(&["status", job, "--json"]).exits(0).json();
    let outcome = |trial: &Value| Value::from_iter(["task", "arm", "attempt", "reward"].map(|key| trial[key].clone()));
    status["trials"].as_array().unwrap().iter().map(outcome).collect()
}
