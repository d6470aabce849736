//! Decides which requests may leave: those for the arm's model that make the provider fetch and run nothing.
//!
//! The body is forwarded as it came. Reading it into derived types refuses a repeated key, which the provider
//! might resolve differently than we would.

use hyper::header::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::record::Refusal;

/// Tools that Codex runs in the container. Any other kind is taken to run at the provider.
const LOCAL_TOOLS: [&str; 5] = ["function", "custom", "namespace", "local_shell", "apply_patch"];

const REQUEST_HEADERS: [&str; 15] = [
    "accept",
    "user-agent",
    "originator",
    "version",
    "session-id",
    "thread-id",
    "openai-beta",
    "x-client-request-id",
    "x-codex-beta-features",
    "x-codex-parent-thread-id",
    "x-codex-turn-metadata",
    "x-codex-turn-state",
    "x-codex-window-id",
    "x-openai-internal-codex-responses-lite",
    "x-openai-subagent",
];

const RESPONSE_HEADERS: [&str; 6] =
    ["content-type", "retry-after", "openai-model", "x-request-id", "x-codex-turn-state", "x-reasoning-included"];

#[derive(Debug)]
pub struct Denial {
    pub refusal: Refusal,
    pub reason: String,
}

impl Denial {
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self { refusal: Refusal::Path, reason: reason.into() }
    }

    fn hosted(what: &str) -> Self {
        Self { refusal: Refusal::HostedTool, reason: format!("{what} would reach outside the sandbox") }
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::Deadline => "this wake has ended",
            Refusal::TrialCap => "the trial has reached its cap",
            Refusal::JobCap => "the job has reached its cap",
            Refusal::GoalStopped => "the Goal is stopped",
            Refusal::QuotaPaused => "the Goal's quota is paused",
            Refusal::AdmissionFailed => "LoopX could not be asked for admission",
            Refusal::HostedTool | Refusal::Path => "the request is not allowed",
        };
        Self { refusal, reason: reason.into() }
    }
}

#[derive(Deserialize)]
pub struct Body {
    model: String,
    #[serde(default)]
    pub stream: bool,
    tools: Option<Vec<Tool>>,
    input: Option<Content>,
    instructions: Option<Content>,
    background: Option<bool>,
    prompt: Option<IgnoredAny>,
    conversation: Option<IgnoredAny>,
    previous_response_id: Option<IgnoredAny>,
    plugins: Option<IgnoredAny>,
    web_search_options: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Tool {
    r#type: String,
    execution: Option<String>,
    tools: Option<Vec<Tool>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(#[expect(dead_code, reason = "only its type matters")] String),
    Many(Vec<Item>),
    One(Box<Item>),
}

/// An input item or a part of one.
#[derive(Deserialize)]
struct Item {
    tools: Option<Vec<Tool>>,
    content: Option<Content>,
    output: Option<Content>,
    image_url: Option<String>,
    audio_url: Option<String>,
    file_url: Option<String>,
    file_id: Option<IgnoredAny>,
}

pub fn check(body: &[u8], model: &str) -> Result<Body, Denial> {
    let body: Body = serde_json::from_slice(body)
        .map_err(|error| Denial::unsupported(format!("the body is not a Responses request: {error}")))?;
    if body.model != model {
        return Err(Denial::unsupported(format!("this trial may only use the model {model}")));
    }
    // Stored prompts and conversations can carry tools, and a background response outlives its wake.
    let provider_side = [
        ("background", body.background == Some(true)),
        ("prompt", body.prompt.is_some()),
        ("conversation", body.conversation.is_some()),
        ("previous_response_id", body.previous_response_id.is_some()),
        ("plugins", body.plugins.is_some()),
        ("web_search_options", body.web_search_options.is_some()),
    ];
    if let Some((field, _)) = provider_side.iter().find(|(_, used)| *used) {
        return Err(Denial::hosted(&format!("the field {field}")));
    }
    body.tools.iter().flatten().try_for_each(check_tool)?;
    body.input.iter().chain(&body.instructions).try_for_each(check_content)?;
    Ok(body)
}

fn check_tool(tool: &Tool) -> Result<(), Denial> {
    let local_search = tool.r#type == "tool_search" && tool.execution.as_deref() == Some("client");
    if !local_search && !LOCAL_TOOLS.contains(&tool.r#type.as_str()) {
        return Err(Denial::hosted(&format!("the hosted tool {:.64}", tool.r#type)));
    }
    tool.tools.iter().flatten().try_for_each(check_tool)
}

fn check_content(content: &Content) -> Result<(), Denial> {
    match content {
        Content::Text(_) => Ok(()),
        Content::Many(items) => items.iter().try_for_each(check_item),
        Content::One(item) => check_item(item),
    }
}

fn check_item(item: &Item) -> Result<(), Denial> {
    let mut urls = [&item.image_url, &item.audio_url, &item.file_url].into_iter().flatten();
    if item.file_id.is_some() || urls.any(|url| !url.starts_with("data:")) {
        return Err(Denial::hosted("a remote image or file"));
    }
    item.tools.iter().flatten().try_for_each(check_tool)?;
    item.content.iter().chain(&item.output).try_for_each(check_content)
}

pub fn request_headers(from: &HeaderMap) -> HeaderMap {
    keep(from, &REQUEST_HEADERS)
}

pub fn response_headers(from: &HeaderMap, key: &str) -> HeaderMap {
    let mut headers = keep(from, &RESPONSE_HEADERS);
    for name in RESPONSE_HEADERS {
        if headers.get(name).is_some_and(|value| super::redact::echoes(key, value.as_bytes())) {
            headers.remove(name);
        }
    }
    headers
}

fn keep(from: &HeaderMap, names: &[&'static str]) -> HeaderMap {
    let found = names.iter().filter_map(|&name| Some((name.parse().ok()?, from.get(name)?.clone())));
    found.collect::<HeaderMap>()
}
