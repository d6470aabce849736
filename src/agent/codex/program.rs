//! How Codex is configured and called.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use toml::{Table, Value, toml};

use super::CodexOptions;
use crate::gateway::Patience;
use crate::task::{McpServer, McpTransport};

pub const CODEX: &str = "/opt/lhtb/bin/codex";
/// All that Codex and LoopX keep of their own is below it.
pub const OWN_FOLDER: &str = "/lhtb";
pub const HOME: &str = "/lhtb/codex-home";
pub const SESSIONS: &str = "/lhtb/codex-home/sessions";
/// Holds only a `nohup`. It is below the home, where a wake can make it as the agent's user.
pub const SHIMS: &str = "/lhtb/codex-home/shims";
/// For files of ours that the agent reads.
pub const CONTROL: &str = "/lhtb/control";
/// The present phase's task, where a prompt does not hold it.
pub const TASK_DOCUMENT: &str = "/lhtb/control/task.md";
/// Holds the wake's token. Codex keeps it from the commands that it runs.
pub const TOKEN_VARIABLE: &str = "LHTB_WAKE_TOKEN";
/// A hook may be frozen for a whole grading.
const HOOK_LIMIT_SEC: u32 = 86_400;

/// Codex's `config.toml`. The gateway, not this file, is what keeps hosted tools out.
pub fn settings(
    model: &str,
    options: &CodexOptions,
    goals: bool,
    gateway: SocketAddr,
    idle_timeout: Duration,
) -> Table {
    let base_url = format!("http://{gateway}/v1");
    // Longer than the gateway's limit, so that it is the gateway that sees and classes a silent stream.
    let idle_ms = (Patience::longest(idle_timeout) + Duration::from_secs(60)).as_millis() as i64;
    let mut settings = toml! {
        model = model
        model_provider = "lhtb"
        approval_policy = "never"
        sandbox_mode = "danger-full-access"
        web_search = "disabled"
        check_for_update_on_startup = false
        // A login shell, and Codex's snapshot of one, read the profile, which replaces the image's PATH.
        allow_login_shell = false

        [features]
        shell_snapshot = false
        goals = goals
        memories = false
        plugins = false
        remote_plugin = false
        apps = false
        unbounded_connection_retries = false

        [analytics]
        enabled = false

        [feedback]
        enabled = false

        [otel]
        metrics_exporter = "none"

        [model_providers.lhtb]
        name = "lhtb"
        base_url = base_url
        wire_api = "responses"
        env_key = TOKEN_VARIABLE
        stream_idle_timeout_ms = idle_ms
    };
    if let Some(effort) = options.reasoning_effort.clone() {
        settings.insert("model_reasoning_effort".to_owned(), effort.into());
    }
    settings
}

/// Runs `command` after each tool. Codex runs a hook only if its settings have a digest of it.
pub fn hook_settings(command: &str) -> Value {
    let hook = json!({"async": false, "command": command, "timeout": HOOK_LIMIT_SEC, "type": "command"});
    let identity = json!({"event_name": "post_tool_use", "hooks": [hook]});
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(identity.to_string())));
    let key = format!("{HOME}/config.toml:post_tool_use:0:0");
    let settings = json!({"PostToolUse": [{"hooks": [hook]}], "state": {key: {"trusted_hash": digest}}});
    serde_json::from_value(settings).expect("TOML has all of these types")
}

pub fn mcp_settings(servers: &[McpServer]) -> Value {
    let table = |server: &McpServer| match server.transport.clone() {
        McpTransport::Stdio { command, args } => toml! { command = command args = args },
        McpTransport::Sse { url, headers } | McpTransport::StreamableHttp { url, headers } => {
            toml! { url = url http_headers = headers }
        }
    };
    Value::Table(servers.iter().map(|server| (server.name.clone(), Value::Table(table(server)))).collect())
}

/// Reads the prompt from stdin. With no `thread` it starts a new one.
pub fn exec_argv(thread: Option<&str>, extra: &[&str]) -> Vec<String> {
    let command = [CODEX, "exec"].into_iter().chain(thread.map(|_| "resume"));
    let flags = ["--json", "--strict-config", "--skip-git-repo-check"].into_iter().chain(extra.iter().copied());
    command.chain(flags).chain(["--"]).chain(thread).chain(["-"]).map(str::to_owned).collect()
}
