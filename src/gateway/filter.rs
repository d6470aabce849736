//! Decides which requests may leave: those for the arm's model that make the provider fetch and run nothing. In an
//! offline task, only what `filter.toml` knows to be harmless does.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use hyper::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::denial::Denial;
use super::json::{Json, Object};
use super::patterns::Patterns;
use super::redact::echoes;

/// Of the parts that are read. Real requests have under ten levels.
const MAX_DEPTH: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    hosted_fields: Patterns,
    history_fields: Patterns,
    harmless_fields: Patterns,
    wrapping_fields: Patterns,
    local_tools: Patterns,
    tool_keys: Patterns,
    harmless_types: Patterns,
    data_keys: Patterns,
    text_keys: Patterns,
    address_keys: Patterns,
    file_keys: Patterns,
    withheld_headers: Patterns,
    harmless_headers: Patterns,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| toml::from_str(include_str!("filter.toml")).expect("it is TOML"));

/// What a trial's task and arm add to the rules.
#[derive(Clone, Default)]
pub struct Policy {
    pub is_offline: bool,
    /// In lower case. A header of such a name is the user's own.
    pub words_of_arm: BTreeSet<String>,
}

#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub model: &'a str,
    /// The answers that the provider has given to this wake, by their IDs.
    pub own_answers: &'a HashSet<String>,
    pub policy: &'a Policy,
}

/// Where in a request a value stands.
#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    is_in_history: bool,
}

impl Policy {
    pub(super) fn passing_headers(&self, headers: &HeaderMap, token: &str) -> HeaderMap {
        let mut passing = HeaderMap::new();
        for (name, value) in headers {
            let is_known = TABLE.harmless_headers.fit(name.as_str()) || self.words_of_arm.contains(name.as_str());
            let is_withheld = TABLE.withheld_headers.fit(name.as_str()) || echoes(token, value.as_bytes());
            if !is_withheld && (is_known || !self.is_offline) {
                passing.append(name, value.clone());
            }
        }
        passing
    }
}

impl Place {
    fn deeper(self) -> Result<Self, Denial> {
        if self.depth == MAX_DEPTH {
            return Err(Denial::unsupported(format!("the body has more than {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl Filter<'_> {
    /// Returns the request's fields.
    pub fn check<'b>(self, body: &'b [u8]) -> Result<Object<'b>, Denial> {
        let fields: Object = serde_json::from_slice(body)?;
        if !fields.has("model") {
            return Err(Denial::unsupported("the request names no model"));
        }
        self.check_fields(&fields, Place { depth: 0, is_in_history: false })?;
        Ok(fields)
    }

    fn check_fields(self, fields: &Object, place: Place) -> Result<(), Denial> {
        for (name, value) in fields.entries() {
            match name {
                "model" => self.check_model(&serde_json::from_str::<String>(value.get())?)?,
                "tools" | "functions" => self.check_tools(value, place)?,
                "previous_response_id" => self.check_own_answer(name, value)?,
                _ if TABLE.hosted_fields.fit(name) => return Err(Denial::hosted(&format!("the field {name}"))),
                _ if TABLE.wrapping_fields.fit(name) => {
                    self.check_fields(&serde_json::from_str(value.get())?, place.deeper()?)?;
                }
                _ if TABLE.history_fields.fit(name) => {
                    self.check_value("content", value, Place { is_in_history: true, ..place })?;
                }
                _ if TABLE.harmless_fields.fit(name) => self.check_entry(name, value, place)?,
                _ => self.meet_unknown("field", name)?,
            }
        }
        Ok(())
    }

    /// A suffix such as `[1m]` is for the client, which may leave it out.
    fn check_model(self, asked: &str) -> Result<(), Denial> {
        if self.model.is_empty() {
            return Err(Denial::unsupported("this arm has no model: pass -m PROVIDER/MODEL"));
        }
        if asked == self.model || self.model.split_once('[').is_some_and(|(bare, _)| asked == bare) {
            return Ok(());
        }
        Err(Denial::unsupported(format!("this trial may only use the model {}", self.model)))
    }

    fn check_own_answer(self, key: &str, id: &RawValue) -> Result<(), Denial> {
        if self.own_answers.contains(&serde_json::from_str::<String>(id.get())?) {
            return Ok(());
        }
        Err(Denial::hosted(&format!("a {key} that is not of this wake")))
    }

    fn check_entry(self, key: &str, value: &RawValue, place: Place) -> Result<(), Denial> {
        match key {
            "tools" | "definition" => self.check_tools(value, place),
            "previous_message_id" => self.check_own_answer(key, value),
            _ if TABLE.data_keys.fit(key) => Ok(()),
            _ if TABLE.file_keys.fit(key) => Err(Denial::hosted("a file that the provider keeps")),
            _ => self.check_value(key, value, place),
        }
    }

    fn check_value(self, key: &str, value: &RawValue, place: Place) -> Result<(), Denial> {
        let place = place.deeper()?;
        match Json::read(value)? {
            Json::List(items) => items.into_iter().try_for_each(|item| self.check_value(key, item, place)),
            Json::Object(object) => {
                object.entries().try_for_each(|(key, value)| self.check_entry(key, value, place))?;
                match object.get::<String>("type") {
                    Some(kind) if place.is_in_history && !TABLE.harmless_types.fit(&kind) => {
                        self.meet_unknown("type", &kind)
                    }
                    _ => Ok(()),
                }
            }
            Json::Other if TABLE.text_keys.fit(key) => Ok(()),
            Json::Other => self.check_address(key, value),
        }
    }

    fn check_address(self, key: &str, value: &RawValue) -> Result<(), Denial> {
        let text: String = serde_json::from_str(value.get()).unwrap_or_default();
        let is_remote = if TABLE.address_keys.fit(key) {
            !text.starts_with("data:")
        } else {
            (self.policy.is_offline || key == "file_data") && has_scheme(&text)
        };
        if is_remote { Err(Denial::hosted(&format!("the address in {key:.64}"))) } else { Ok(()) }
    }

    fn check_tools(self, tools: &RawValue, place: Place) -> Result<(), Denial> {
        let place = place.deeper()?;
        match Json::read(tools)? {
            Json::List(tools) => tools.into_iter().try_for_each(|tool| self.check_tools(tool, place)),
            Json::Object(tool) => self.check_tool(&tool, place),
            Json::Other => Ok(()),
        }
    }

    fn check_tool(self, tool: &Object, place: Place) -> Result<(), Denial> {
        if !runs_at_client(tool) {
            let kind: String = tool.get("type").unwrap_or_else(|| "with no type and no name".to_owned());
            return Err(Denial::hosted(&format!("the hosted tool {kind:.64}")));
        }
        for (key, value) in tool.entries() {
            match key {
                "tools" => self.check_tools(value, place)?,
                _ if TABLE.tool_keys.fit(key) => {}
                _ => self.meet_unknown("key of a tool", key)?,
            }
        }
        Ok(())
    }

    fn meet_unknown(self, what: &str, name: &str) -> Result<(), Denial> {
        if self.policy.is_offline { Err(Denial::unknown(&format!("the {what} {name:.64}"))) } else { Ok(()) }
    }
}

fn runs_at_client(tool: &Object) -> bool {
    let Some(kind) = tool.get::<String>("type") else { return !tool.has("type") && tool.has("name") };
    match kind.as_str() {
        "tool_search" | "video_read" => tool.get::<String>("execution").is_some_and(|place| place == "client"),
        "shell" if tool.has("environment") => {
            let place = tool.get::<Object>("environment").and_then(|environment| environment.get::<String>("type"));
            place.is_some_and(|place| place == "local")
        }
        "shell" => true,
        _ => TABLE.local_tools.fit(&kind),
    }
}

fn has_scheme(text: &str) -> bool {
    let after_scheme = text.trim_start().trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c));
    after_scheme.starts_with("://")
}
