//! Decides which requests may leave: those for the arm's model that make the provider fetch and run nothing.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::ApiFormat;
use crate::gateway::wire::{Allowed, Denial, read_request, refuse_fields};

/// Tools that the agent runs in the container. Any other kind is taken to run at the provider.
const LOCAL_TOOLS: [&str; 5] = ["function", "custom", "namespace", "local_shell", "apply_patch"];

#[derive(Deserialize)]
struct Body {
    model: String,
    stream: Option<bool>,
    tools: Option<Vec<Tool>>,
    input: Option<Content>,
    instructions: Option<Content>,
    background: Option<bool>,
    prompt: Option<IgnoredAny>,
    conversation: Option<IgnoredAny>,
    previous_response_id: Option<String>,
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

/// Returns whether the request asks for a stream.
pub fn check(body: &[u8], allowed: &Allowed) -> Result<bool, Denial> {
    let body: Body = read_request(body, ApiFormat::Responses)?;
    allowed.check_model(&body.model)?;
    // Stored prompts and conversations can carry tools, and a background response outlives its wake.
    refuse_fields(&[
        ("background", body.background == Some(true)),
        ("prompt", body.prompt.is_some()),
        ("conversation", body.conversation.is_some()),
        ("previous_response_id", body.previous_response_id.is_some_and(|id| !allowed.own_answers.contains(&id))),
        ("plugins", body.plugins.is_some()),
        ("web_search_options", body.web_search_options.is_some()),
    ])?;
    body.tools.iter().flatten().try_for_each(check_tool)?;
    body.input.iter().chain(&body.instructions).try_for_each(check_content)?;
    Ok(body.stream == Some(true))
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
