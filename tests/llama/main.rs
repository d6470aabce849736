//! The gateway against a real provider, llama.cpp's server: `tests/llama/run.sh`.

#[path = "../support/mod.rs"]
mod support;

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use support::provider::KEY;
use support::trial::{agent_end, wakes};
use support::{Background, Scratch, finish, wait_for};

const FORMATS: [(&str, &str); 3] = [("chat", "chat/completions"), ("responses", "responses"), ("messages", "messages")];
/// Its arguments are the path and the body.
const ASK: &str = r#"curl -sS --fail-with-body -H "Authorization: Bearer $OPENAI_API_KEY" -o /logs/agent/answer "$OPENAI_BASE_URL/$0" -d "$1""#;

struct Server {
    url: String,
    _process: Background,
}

impl Server {
    fn start() -> Self {
        let given = |name| std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set"));
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut command = Command::new(given("LHTB_TEST_LLAMA_SERVER"));
        command.arg("--model").arg(given("LHTB_TEST_GGUF")).args(["--host", "127.0.0.1", "--port", &port]);
        command.args(["--alias", "smol", "--api-key", KEY, "--ctx-size", "512", "--parallel", "1", "--threads", "1"]);
        let mut process = Background::start(&mut command);
        let url = format!("http://127.0.0.1:{port}");
        wait_for("the server", || {
            process.running();
            finish(Command::new("curl").args(["-fs", "--noproxy", "*", &format!("{url}/health")]))
                .status
                .filter(|&it| it == 0)
        });
        Self { url, _process: process }
    }

    /// Puts `question` in each format, streamed and not. Returns each trial's result with the answer that its agent got.
    fn ask_in_every_way(&self, question: &str) -> Vec<(Value, String)> {
        let scratch = Scratch::new();
        let mut arms = Vec::new();
        for ((format, path), streams) in FORMATS.into_iter().flat_map(|format| [(format, true), (format, false)]) {
            let said = json!([{"role": "user", "content": question}]);
            let mut body = match format {
                "responses" => json!({"input": said, "max_output_tokens": 40}),
                "chat" if streams => {
                    json!({"messages": said, "max_tokens": 40, "stream_options": {"include_usage": true}})
                }
                _ => json!({"messages": said, "max_tokens": 40}),
            };
            body["model"] = "smol".into();
            body["stream"] = streams.into();
            body["temperature"] = 0.into();
            let kwargs =
                json!({"arm": format!("{format}-{streams}"), "command": ["bash", "-c", ASK, path, body.to_string()]});
            arms.push(json!({"name": "command", "model_name": "smol", "kwargs": kwargs}));
        }
        scratch.task("task", "", "", "true").write("job.json", json!({"agents": arms}).to_string());
        let mut job = scratch.job(&["-c", "job.json", "--base-url", &format!("{}/v1", self.url)]);
        finish(job.env("OPENAI_API_KEY", KEY)).exits(0);
        let trials = scratch.trials("task");
        assert_eq!(trials.len(), 6);
        trials.iter().map(|it| (scratch.json(it.join("result.json")), scratch.read(it.join("agent/answer")))).collect()
    }
}

/// The last number that the server gives under any of these keys.
fn last_count(answer: &str, keys: &[&str]) -> Option<u64> {
    let after_key = keys.iter().find_map(|key| answer.rsplit_once(&format!("\"{key}\":")))?.1;
    after_key.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[test]
fn our_counts_are_the_servers_in_every_format() {
    let mut inputs = Vec::new();
    for (result, answer) in Server::start().ask_in_every_way("What is the capital of France?") {
        let read_from_cache = last_count(&answer, &["cache_read_input_tokens"]).unwrap_or(0);
        let of_server = json!([
            last_count(&answer, &["prompt_tokens", "input_tokens"]).unwrap() + read_from_cache,
            last_count(&answer, &["cached_tokens"]).unwrap_or(read_from_cache),
            last_count(&answer, &["completion_tokens", "output_tokens"]).unwrap(),
        ]);
        let ours = Value::from_iter(
            ["n_input_tokens", "n_cache_tokens", "n_output_tokens"].map(|key| result["agent_result"][key].clone()),
        );
        assert_eq!(ours, of_server, "{answer}");
        assert!(answer.contains("Paris") && wakes(&result)[0]["outcome"] == "completed", "{answer}\n{result:#}");
        inputs.push(ours[0].clone());
    }
    assert!(inputs.iter().all(|input| *input == inputs[0]), "one question is as long in every format: {inputs:?}");
}

#[test]
fn its_overflow_is_a_full_context_in_every_format() {
    for (result, answer) in Server::start().ask_in_every_way(&"Count these words. ".repeat(300)) {
        assert!(answer.contains("exceeds the available context size"), "{answer}");
        assert_eq!(agent_end(&result)["cause"], "context_window", "{result:#}");
    }
}
