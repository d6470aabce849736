//! Decides which requests may leave: those for the arm's model that make the provider fetch and run nothing.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::ApiFormat;
use crate::gateway::wire::{Allowed, Denial, read_request, refuse_fields};

/// The starts of the types of tools that Anthropic defines and the agent runs. A date follows each.
const LOCAL_TOOLS: [&str; 4] = ["bash_2", "text_editor_2", "computer_2", "memory_2"];
const INLINE_SOURCES: [&str; 3] = ["base64", "text", "content"];

#[derive(Deserialize)]
struct Body {
    model: String,
    stream: Option<bool>,
    system: Option<Content>,
    messages: Option<Vec<Block>>,
    tools: Option<Vec<Tool>>,
    mcp_servers: Option<Vec<IgnoredAny>>,
    container: Option<IgnoredAny>,
    fallbacks: Option<IgnoredAny>,
    // A router's ways to search the web, and to have another model answer.
    plugins: Option<IgnoredAny>,
    models: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Tool {
    r#type: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(#[expect(dead_code, reason = "only its type matters")] String),
    Many(Vec<Block>),
    One(Box<Block>),
}

/// A message, a block of one, or a block's source.
#[derive(Deserialize)]
struct Block {
    r#type: Option<String>,
    content: Option<Content>,
    source: Option<Content>,
    file_id: Option<IgnoredAny>,
}

/// Returns whether the request asks for a stream.
pub fn check(body: &[u8], allowed: &Allowed) -> Result<bool, Denial> {
    let body: Body = read_request(body, ApiFormat::Messages)?;
    allowed.check_model(&body.model)?;
    refuse_fields(&[
        ("mcp_servers", body.mcp_servers.is_some_and(|servers| !servers.is_empty())),
        ("container", body.container.is_some()),
        ("fallbacks", body.fallbacks.is_some()),
        ("plugins", body.plugins.is_some()),
        ("models", body.models.is_some()),
    ])?;
    let is_local = |kind: &str| kind == "custom" || LOCAL_TOOLS.iter().any(|start| kind.starts_with(start));
    let mut kinds = body.tools.iter().flatten().filter_map(|tool| tool.r#type.as_deref());
    if let Some(kind) = kinds.find(|kind| !is_local(kind)) {
        return Err(Denial::hosted(&format!("the hosted tool {kind:.64}")));
    }
    if body.messages.iter().flatten().chain(blocks(&body.system)).any(is_remote) {
        return Err(Denial::hosted("a remote image or file"));
    }
    Ok(body.stream == Some(true))
}

fn blocks(content: &Option<Content>) -> &[Block] {
    match content {
        None | Some(Content::Text(_)) => &[],
        Some(Content::Many(blocks)) => blocks,
        Some(Content::One(block)) => std::slice::from_ref(block),
    }
}

fn is_remote(block: &Block) -> bool {
    let is_inline = |source: &Block| source.r#type.as_deref().is_some_and(|kind| INLINE_SOURCES.contains(&kind));
    let sources = blocks(&block.source);
    block.file_id.is_some()
        || !sources.iter().all(is_inline)
        || sources.iter().chain(blocks(&block.content)).any(is_remote)
}
