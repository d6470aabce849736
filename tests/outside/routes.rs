//! On each route, each agent's first request is the one that it sends under Harbor itself.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::harbor::offline_harbor;
use crate::support::provider::KEY;
use crate::support::{Background, Scratch, docker, finish, unique, wait_for};

/// Each as the user writes it, with the variable in which Harbor looks for its key.
const MODELS: [(&str, &str); 6] = [
    ("openai/gpt-5.6-sol", "OPENAI_API_KEY"),
    ("anthropic/claude-opus-5[1m]", "ANTHROPIC_API_KEY"),
    ("openrouter/anthropic/claude-sonnet-4.5", "OPENROUTER_API_KEY"),
    ("litellm_proxy/claude-haiku-4-5", "LITELLM_PROXY_API_KEY"),
    ("deepseek/deepseek-chat", "DEEPSEEK_API_KEY"),
    ("xai/grok-4", "XAI_API_KEY"),
];
const AGENTS: [&str; 3] = ["terminus-2", "mini-swe-agent", "claude-code"];
/// They belong to one connection, or carry the key.
const HEADERS_OF_THE_GATEWAY: [&str; 7] =
    ["host", "connection", "content-length", "accept", "accept-encoding", "authorization", "x-api-key"];

/// It gives this machine an address that Harbor's containers reach too.
struct Network(String);

impl Drop for Network {
    fn drop(&mut self) {
        docker(&["network", "rm", &self.0]);
    }
}

/// A scripted model for each agent.
struct Providers {
    folder: Scratch,
    urls: Vec<String>,
    _servers: Vec<Background>,
}

impl Providers {
    fn start(network: &Network) -> Self {
        let host = docker(&["network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", &network.0]);
        let folder = Scratch::new();
        folder.write("script.yaml", "idle: true");
        let serve = |agent| {
            let args = ["scripted-model", "script.yaml", "--log", agent, "--listen", &format!("{host}:0")];
            Background::start(&mut folder.command(&args))
        };
        let mut servers = Vec::from(AGENTS.map(serve));
        let url = |server: &mut Background| {
            wait_for("the scripted model", || server.running().stdout.strip_suffix('\n').map(str::to_owned))
        };
        Self { urls: servers.iter_mut().map(url).collect(), folder, _servers: servers }
    }

    /// One for each agent and model.
    fn arms(&self) -> Vec<Value> {
        let mut arms = Vec::new();
        for (agent, url) in AGENTS.into_iter().zip(&self.urls) {
            for (model, _) in MODELS {
                let speaks_messages = agent == "claude-code" || model.starts_with("anthropic/");
                let url = if speaks_messages { url.trim_end_matches("/v1") } else { url };
                arms.push(json!({"name": agent, "model_name": model, "base_url": url, "kwargs": kwargs(agent)}));
            }
        }
        arms
    }

    /// By the model that they ask for.
    fn first_requests(&self, agent: &str) -> BTreeMap<String, Value> {
        let requests = self.folder.read(agent);
        let latest_first = requests.lines().rev().map(|line| serde_json::from_str::<Value>(line).unwrap());
        latest_first.filter_map(|it| Some((it["body"]["model"].as_str()?.to_owned(), comparable(it)))).collect()
    }
}

/// Those whose effect depends on the route.
fn kwargs(agent: &str) -> Value {
    match agent {
        "terminus-2" => json!({
            "reasoning_effort": "high",
            "max_thinking_tokens": 8000,
            "session_id_headers": ["X-Sticky"],
            "record_terminal_session": false,
        }),
        "mini-swe-agent" => json!({"reasoning_effort": "high", "session_id_headers": ["X-Sticky"]}),
        _ => json!({"reasoning_effort": "high"}),
    }
}

fn comparable(request: Value) -> Value {
    let names = request["headers"].as_array().unwrap().iter().filter_map(Value::as_str);
    let mut headers = Vec::from_iter(names.filter(|name| !HEADERS_OF_THE_GATEWAY.contains(name)));
    headers.sort();
    let body = without_ids(&request["body"]);
    json!({"path": request["path"], "headers": headers, "betas": request["anthropic-beta"], "body": body})
}

/// Any two runs differ in them, and in the container's name.
fn without_ids(value: &Value) -> Value {
    let is_id = |word: &&str| word.len() >= 12 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    match value {
        Value::String(text) => {
            let ids = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(is_id);
            ids.fold(text.clone(), |text, id| text.replacen(id, "ID", 1)).into()
        }
        Value::Array(items) => items.iter().map(without_ids).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (name, without_ids(value))).collect(),
        other => other.clone(),
    }
}

/// Gives Harbor the programs that our job has staged, and turns off what the manual says that we turn off.
fn harbors_job(scratch: &Scratch, mut arms: Vec<Value>) -> Value {
    for arm in arms.iter_mut().filter(|arm| arm["name"] != "terminus-2") {
        arm["kwargs"]["skip_install"] = true.into();
        if arm["name"] == "claude-code" {
            arm["kwargs"]["disable_web_search"] = true.into();
            arm["kwargs"]["disallowed_tools"] = "ScheduleWakeup".into();
            arm["env"] = json!({"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "CLAUDE_CODE_DISABLE_CRON": "1"});
        } else {
            // Harbor does not pass this one on.
            arm["env"] = json!({"LITELLM_PROXY_API_KEY": KEY});
        }
    }
    let bind =
        |source: Value, target: String| json!({"type": "bind", "source": source, "target": target, "read_only": true});
    let mut mounts = Vec::new();
    let parts = &scratch.json("jobs/job/plan.json")["provenance"]["runtime_parts"];
    for (part, program) in
        [("harbor", "python3"), ("tmux", "tmux"), ("claude-code", "claude"), ("mini-swe-agent", "mini-swe-agent")]
    {
        let folder = docker(&["volume", "inspect", "--format", "{{.Mountpoint}}", parts[part].as_str().unwrap()]);
        mounts.push(bind(folder.into(), format!("/opt/lhtb/{part}")));
        if part != "harbor" {
            scratch.write(program, format!("#!/bin/sh\nexec /opt/lhtb/{part}/bin/{program} \"$@\"\n"));
            mounts.push(bind(json!(scratch.path(program)), format!("/usr/local/bin/{program}")));
        }
    }
    // Harbor would wait 10 s for each container to stop.
    scratch.write("tasks/task/environment/docker-compose.yaml", "services: {main: {stop_grace_period: 0s}}");
    json!({"agents": arms, "environment": {"mounts": mounts}})
}

#[test]
fn three_agents_send_harbors_first_request_on_six_routes() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true");
    let network = Network(docker(&["network", "create", &unique("lhtb-test-routes")]));
    let [ours, harbors] = [(); 2].map(|()| Providers::start(&network));
    let keys = MODELS.map(|(_, variable)| (variable, KEY));
    let run = "run -p tasks -o jobs -n 4 -y --disable-verification";

    scratch.write("ours.json", json!({"agents": ours.arms()}).to_string());
    let args = format!("{run} -c ours.json --job-name job --checkpoints off");
    finish(scratch.command(&Vec::from_iter(args.split(' '))).envs(keys)).exits(0);
    scratch.write("harbors.json", harbors_job(&scratch, harbors.arms()).to_string());
    finish(offline_harbor(&scratch, &format!("{run} -c harbors.json --job-name harbor")).envs(keys)).exits(0);

    let mut differences = Vec::new();
    for agent in AGENTS {
        let wanted = harbors.first_requests(agent);
        assert_eq!(wanted.len(), MODELS.len(), "under Harbor, {agent} asked only for {:?}", wanted.keys());
        let patch = json_patch::diff(&json!(wanted), &json!(ours.first_requests(agent)));
        differences.extend(patch.iter().map(|change| format!("{agent}: {:.2000}", json!(change).to_string())));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    // What the route `openai/` would lose.
    let of_terminus = ours.first_requests("terminus-2");
    assert_eq!(of_terminus["deepseek-chat"]["body"]["thinking"]["type"], "enabled");
    assert_eq!(of_terminus["anthropic/claude-sonnet-4.5"]["body"]["thinking"]["budget_tokens"], 8000);
    assert!(of_terminus["grok-4"]["headers"].to_string().contains("x-sticky"));
}
