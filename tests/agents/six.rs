//! One job with an arm for each kind of agent, against two providers.

use std::process::Command;

use serde_json::Value;

use crate::support::provider::{KEY, Provider};
use crate::support::trial::shell;
use crate::support::{Background, Scratch, docker, wait_for};

pub const OTHER_KEY: &str = "sk-other-91b07c5de3a84f26";
pub const ARMS: [&str; 6] = ["codex", "terminus", "class", "claude", "mini", "command"];
/// Those that can go on with a conversation that was cut short.
pub const RESUMING: [&str; 3] = ["codex", "terminus", "claude"];

/// The first three use the first provider.
const JOB: &str = "
agents:
- {name: codex, model_name: openai/test-model, kwargs: {arm: codex, execution_mode: plain}}
- {name: terminus-2, model_name: openai/test-model, kwargs: {arm: terminus}}
- {import_path: 'my_agent:MyAgent', model_name: openai/test-model, kwargs: {arm: class}}
- {name: claude-code, model_name: anthropic/test-model, kwargs: {arm: claude}}
- name: mini-swe-agent
  model_name: anthropic/test-model
  kwargs: {arm: mini, config: {environment: {timeout: 600}}}
- name: command
  model_name: test-model
  base_url: ${ANTHROPIC_BASE_URL}
  model_api_key_name: ANTHROPIC_API_KEY
  kwargs: {arm: command, command: [ask.sh], stage: stage}
";

pub struct Six {
    pub scratch: Scratch,
    pub providers: [Provider; 2],
}

impl Six {
    /// Both providers follow `script`, and each takes only its own key.
    pub fn new(script: &str) -> Self {
        let scratch = Scratch::new();
        scratch.write("six.yaml", JOB);
        scratch.write("my_agent.py", include_str!("my_agent.py")).write("stage/ask.sh", include_str!("stage/ask.sh"));
        Self { scratch, providers: Self::providers(script) }
    }

    pub fn providers(script: &str) -> [Provider; 2] {
        [KEY, OTHER_KEY].map(|key| Provider::start(&format!("key: {key}\n{script}")))
    }

    /// The one task, which has no network.
    pub fn task(&self, of_agent: &str, blocks: &[(&str, &str)], check: &str) {
        let toml = format!("[agent]\n{of_agent}\n[environment]\nallow_internet = false");
        self.scratch.task("task", &toml, "", check).instruct("task", blocks);
    }

    pub fn serve(&self, command: Command) -> Command {
        let mut command = self.providers[0].serve(command);
        command.env("ANTHROPIC_BASE_URL", &self.providers[1].url).env("ANTHROPIC_API_KEY", OTHER_KEY);
        command
    }

    pub fn job(&self, args: &[&str]) -> Command {
        self.serve(self.scratch.job(&[&["-c", "six.yaml", "-n", "6"], args].concat()))
    }

    pub fn results(&self) -> [(&'static str, Value); 6] {
        ARMS.map(|arm| (arm, self.scratch.result_of_arm("task", arm)))
    }

    pub fn trial_name(&self, arm: &str) -> String {
        let plan = self.scratch.json("jobs/job/plan.json");
        let trial = plan["trials"].as_array().unwrap().iter().find(|trial| trial["arm"] == arm).unwrap();
        trial["name"].as_str().unwrap().to_owned()
    }

    /// The main containers, once every agent waits at the gate.
    pub fn at_gates(&self, runner: &mut Background) -> Vec<String> {
        wait_for("all six at the gate", || {
            runner.running();
            Some(waiting_at_gates(&self.scratch)).filter(|waiting| waiting.len() == ARMS.len())
        })
    }
}

/// The containers of the folder's jobs that have this label.
pub fn containers(scratch: &Scratch, label: &str) -> Vec<String> {
    let ours = scratch.objects("container");
    let labelled = docker(&["ps", "-q", "--filter", &format!("label={label}")]);
    labelled.lines().filter(|id| ours.iter().any(|it| it == id)).map(str::to_owned).collect()
}

pub fn waiting_at_gates(scratch: &Scratch) -> Vec<String> {
    // Asking six containers ten times a second would starve their agents.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let mains = containers(scratch, "lhtb-docker.service=main").into_iter();
    mains.filter(|id| shell(id, "test -e /tmp/waiting").status == Some(0)).collect()
}

#[track_caller]
pub fn assert_full_reward(arm: &str, result: &Value) {
    let steps = &result["lhtb_docker"]["steps"];
    assert_eq!(result["verifier_result"]["rewards"]["reward"], 1.0, "{arm}: {}\n{steps:#}", result["exception_info"]);
}
