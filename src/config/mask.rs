//! Keeps secrets out of the settings that a job stores.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::AgentOptions;
use super::credential::{Scope, is_secret_literal, is_telling, scope_of_literal};
use super::secret::MASK;
use super::secrets::mask_of;
use super::template::Template;
use crate::task::{EnvTable, McpServer, McpTransport};

/// A template names its secret without holding it, unless it has a fallback.
pub fn secret_in<'a>(name: &str, written: &'a str) -> Option<&'a str> {
    Template::literal(written).filter(|literal| is_secret_literal(name, literal))
}

pub fn masked(env: &EnvTable) -> EnvTable {
    let mask = |(name, value): (&String, &String)| {
        let hide = secret_in(name, value).is_some();
        (name.clone(), if hide { MASK.to_owned() } else { value.clone() })
    };
    env.iter().map(mask).collect()
}

pub fn serialize_env<S: Serializer>(env: &EnvTable, serializer: S) -> Result<S::Ok, S::Error> {
    masked(env).serialize(serializer)
}

/// An address may hold a secret in its user, its password or its query. A template in their place only names one.
pub fn masked_url(written: &str) -> &str {
    let holds = |value: &str| !value.is_empty() && !value.starts_with('$');
    let has_secret = reqwest::Url::parse(written).is_ok_and(|url| {
        is_token("", url.username())
            || url.password().is_some_and(holds)
            || url.query_pairs().any(|(name, value)| name != "api-version" && holds(&value))
    });
    if has_secret { MASK } else { written }
}

pub fn serialize_url<S: Serializer>(url: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_deref().map(masked_url).serialize(serializer)
}

/// Calls `visit` with each string of a class's `kwargs`, at any depth, whose key tells of a credential.
pub fn visit_credentials(kwargs: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    visit_below("", kwargs, visit);
}

fn visit_below(key: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) if is_telling(key) => visit(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_below(key, item, visit)),
        Value::Object(entries) => entries.iter_mut().for_each(|(key, value)| visit_below(key, value, visit)),
        _ => {}
    }
}

/// The same for `?api_key=VALUE` in an MCP server's address, and `--token=VALUE` or `--token VALUE` in its arguments.
pub fn visit_mcp_credentials(servers: &mut [McpServer], visit: &mut impl FnMut(&str, &mut String)) {
    for server in servers {
        match &mut server.transport {
            McpTransport::Sse { url, .. } | McpTransport::StreamableHttp { url, .. } => *url = visited(url, visit),
            McpTransport::Stdio { args, .. } => {
                let mut flag = String::new();
                for argument in args {
                    if is_telling(&flag) {
                        visit(&flag, argument);
                    }
                    *argument = visited(argument, visit);
                    flag = argument.strip_prefix('-').unwrap_or_default().trim_start_matches('-').to_owned();
                }
            }
        }
    }
}

/// `text` after a visit to each `NAME=VALUE` in it.
fn visited(text: &str, visit: &mut impl FnMut(&str, &mut String)) -> String {
    const SEPARATORS: [char; 2] = ['?', '&'];
    let mut whole = String::new();
    for piece in text.split_inclusive(SEPARATORS) {
        let pair = piece.trim_end_matches(SEPARATORS);
        match pair.split_once('=') {
            Some((name, value)) if is_telling(name) => {
                let mut value = value.to_owned();
                visit(name.trim_start_matches('-'), &mut value);
                whole += &format!("{name}={value}{}", &piece[pair.len()..]);
            }
            _ => whole += piece,
        }
    }
    whole
}

/// A value such as the `auto` of `tokenizer` is none.
pub fn is_token(key: &str, value: &str) -> bool {
    scope_of_literal(key, value) == Some(Scope::Names) && !is_mask(value)
}

pub fn is_mask(value: &str) -> bool {
    value.strip_prefix("**").is_some_and(|rest| rest.chars().all(|c| c == '*' || c.is_ascii_hexdigit()))
}

fn mask_token(key: &str, value: &mut String) {
    if is_token(key, value) {
        *value = mask_of(value);
    }
}

pub fn mask_kwargs(kwargs: &mut Value) {
    visit_credentials(kwargs, &mut mask_token);
}

pub fn masked_servers(servers: &[McpServer]) -> Vec<McpServer> {
    let mut masked = servers.to_vec();
    visit_mcp_credentials(&mut masked, &mut mask_token);
    masked
}

pub fn serialize_servers<S: Serializer>(servers: &[McpServer], serializer: S) -> Result<S::Ok, S::Error> {
    masked_servers(servers).serialize(serializer)
}

#[expect(clippy::borrowed_box, reason = "serde passes the field as it is")]
pub fn serialize_agent<S: Serializer>(agent: &Box<dyn AgentOptions>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut stored = json!(agent);
    if let Some(kwargs) = stored.get_mut("kwargs") {
        mask_kwargs(kwargs);
    }
    stored.serialize(serializer)
}
