//! The scripted model as a provider of the test's own, with a key and a log of what it was asked.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use serde_json::Value;

use super::{Background, Scratch, wait_for};

pub const KEY: &str = "sk-test-4f1c9a7be02d4c55a1d3";
/// LoopX as the agent calls it.
pub const LOOPX: &str = "loopx --format json --registry /lhtb/control/registry.json --runtime-root /lhtb/runtime";
pub const PLAIN: [&str; 2] = ["--ak", "execution_mode=plain"];

/// Shell code that stops the Goal, as its owner would.
pub fn stop_goal() -> String {
    format!("{LOOPX} goal-lifecycle --goal-id benchmark-goal --operation stop --actor-kind owner --execute")
}

pub struct Provider {
    pub url: String,
    folder: Scratch,
    _server: Background,
}

/// How many of Codex's `requests` only say that a command still runs. A busy machine adds some.
pub fn polls(requests: &[Value]) -> usize {
    let newest_items = requests.iter().filter_map(|request| request["body"]["input"].as_array()?.last());
    let outputs = newest_items.map(|item| item["output"].to_string());
    outputs.filter(|output| output.contains("running with session ID") || output.contains("session_id")).count()
}

impl Provider {
    /// `script` is YAML. With none, the model follows the blocks in the instruction.
    pub fn start(script: &str) -> Self {
        let folder = Scratch::new();
        folder.write("script.yaml", script).write("requests", "");
        let mut server =
            Background::start(&mut folder.command(&["scripted-model", "script.yaml", "--log", "requests"]));
        let url = wait_for("the scripted model", || server.running().stdout.strip_suffix('\n').map(str::to_owned));
        Self { url, folder, _server: server }
    }

    /// Each prompt runs the task's `environment/agent.sh`, with the prompt on stdin.
    pub fn of_agent_scripts() -> Self {
        Self::start("command: bash agent.sh")
    }

    /// Behind a relay that hides the header by which the runner knows a scripted model.
    pub fn unmarked(mut self) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let behind = self.url.split('/').nth(2).unwrap().to_owned();
        self.url = self.url.replace(&behind, &listener.local_addr().unwrap().to_string());
        let relay = move |mut client: TcpStream| {
            let mut server = TcpStream::connect(&behind).unwrap();
            let [mut from_client, mut to_server] = [&client, &server].map(|stream| stream.try_clone().unwrap());
            std::thread::spawn(move || {
                std::io::copy(&mut from_client, &mut to_server).and(to_server.shutdown(Shutdown::Both))
            });
            std::thread::spawn(move || {
                let mut chunk = vec![0; 1 << 16];
                while let Ok(length @ 1..) = server.read(&mut chunk) {
                    let text = String::from_utf8_lossy(&chunk[..length]).replace("x-lhtb-scripted", "x-lhtb-stand-in");
                    client.write_all(text.as_bytes())?;
                }
                client.shutdown(Shutdown::Both)
            });
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(relay));
        self
    }

    pub fn requests(&self) -> Vec<Value> {
        self.folder.read("requests").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn polls(&self) -> usize {
        polls(&self.requests())
    }

    /// The requests that one wake made.
    pub fn requests_of(&self, wake: &Value) -> Vec<Value> {
        self.requests().into_iter().filter(|request| request["thread_id"] == wake["thread_id"]).collect()
    }

    pub fn serve(&self, mut command: Command) -> Command {
        command.env("OPENAI_BASE_URL", &self.url).env("OPENAI_API_KEY", KEY);
        command
    }

    /// `Scratch::job` with Codex.
    pub fn job(&self, scratch: &Scratch, args: &[&str]) -> Command {
        self.serve(scratch.job(&[&["-a", "codex", "-m", "openai/test-model"], args].concat()))
    }

    /// `Scratch::job` with one Codex arm for each of `arms`, which are the insides of YAML tables of `kwargs`.
    pub fn job_of_arms(&self, scratch: &Scratch, arms: &[&str], args: &[&str]) -> Command {
        let agent = |kwargs| format!("- {{name: codex, model_name: openai/test-model, kwargs: {{{kwargs}}}}}\n");
        scratch.write("arms.yaml", format!("agents:\n{}", String::from_iter(arms.iter().map(agent))));
        self.serve(scratch.job(&[&["-c", "arms.yaml"], args].concat()))
    }
}
