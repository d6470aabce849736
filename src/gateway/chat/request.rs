//! Decides which requests may leave, and has a stream say what it used.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use crate::config::ApiFormat;
use crate::gateway::wire::{Allowed, Denial, UsageRequest, items, read_request, refuse_fields};

/// Tools that the agent runs in the container. Any other kind is taken to run at the provider.
const LOCAL_TOOLS: [&str; 2] = ["function", "custom"];

#[derive(Deserialize)]
struct Body {
    model: String,
    stream: Option<bool>,
    stream_options: Option<Map<String, Value>>,
    messages: Option<Vec<Message>>,
    tools: Option<Vec<Tool>>,
    web_search_options: Option<IgnoredAny>,
    // These are other providers' ways to search the web, or to have another model answer.
    plugins: Option<IgnoredAny>,
    search_parameters: Option<IgnoredAny>,
    enable_search: Option<bool>,
    data_sources: Option<IgnoredAny>,
    models: Option<IgnoredAny>,
    fallbacks: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Tool {
    r#type: String,
}

#[derive(Deserialize)]
struct Message {
    content: Option<Content>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(#[expect(dead_code, reason = "only its type matters")] String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    image_url: Option<Address>,
    audio_url: Option<Address>,
    video_url: Option<Address>,
    document_url: Option<Address>,
    file: Option<File>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Address {
    Bare(String),
    Wrapped { url: String },
}

#[derive(Deserialize)]
struct File {
    file_id: Option<IgnoredAny>,
    file_data: Option<String>,
}

/// Returns whether the request asks for a stream, and what is to be sent if that would not say what it used.
pub fn check(bytes: &[u8], allowed: &Allowed) -> Result<(bool, Option<UsageRequest>), Denial> {
    let body: Body = read_request(bytes, ApiFormat::ChatCompletions)?;
    allowed.check_model(&body.model)?;
    refuse_fields(&[
        ("web_search_options", body.web_search_options.is_some()),
        ("plugins", body.plugins.is_some()),
        ("search_parameters", body.search_parameters.is_some()),
        ("enable_search", body.enable_search == Some(true)),
        ("data_sources", body.data_sources.is_some()),
        ("models", body.models.is_some()),
        ("fallbacks", body.fallbacks.is_some()),
    ])?;
    if let Some(tool) = body.tools.iter().flatten().find(|tool| !LOCAL_TOOLS.contains(&tool.r#type.as_str())) {
        return Err(Denial::hosted(&format!("the hosted tool {:.64}", tool.r#type)));
    }
    for content in body.messages.iter().flatten().filter_map(|message| message.content.as_ref()) {
        if matches!(content, Content::Parts(parts) if parts.iter().any(is_remote)) {
            return Err(Denial::hosted("a remote image or file"));
        }
    }
    let streams = body.stream == Some(true);
    let options = body.stream_options.unwrap_or_default();
    let lacks_usage = streams && options.get("include_usage") != Some(&Value::Bool(true));
    Ok((streams, lacks_usage.then(|| ask_for_usage(bytes, options)).transpose()?))
}

fn is_remote(part: &Part) -> bool {
    let mut addresses = [&part.image_url, &part.audio_url, &part.video_url, &part.document_url].into_iter().flatten();
    let is_remote_file =
        |file: &File| file.file_id.is_some() || file.file_data.as_ref().is_some_and(|data| data.contains("://"));
    addresses.any(|(Address::Bare(url) | Address::Wrapped { url })| !url.starts_with("data:"))
        || part.file.as_ref().is_some_and(is_remote_file)
}

/// The other fields keep their bytes: the order of a schema's keys reaches the model.
fn ask_for_usage(bytes: &[u8], mut options: Map<String, Value>) -> Result<UsageRequest, Denial> {
    let mut fields: BTreeMap<String, Box<RawValue>> = read_request(bytes, ApiFormat::ChatCompletions)?;
    options.insert("include_usage".to_owned(), true.into());
    fields.insert("stream_options".to_owned(), to_raw_value(&options).expect("it was JSON"));
    let is_added = |event: &Value| event["usage"].is_object() && items(&event["choices"]).is_empty();
    Ok(UsageRequest { body: serde_json::to_vec(&fields).expect("it was JSON"), is_added })
}
