//! The variables that a Compose file can use, and a record of which ones it did use.

use std::collections::BTreeSet;

use serde_yaml::Value;

use crate::config::Templates;
use crate::error::{Context, Error, Result};
use crate::syntax::{Fallback, Vars, interpolate};

const MAX_BYTES: usize = 8 << 20;

/// Whether a preview may have left a variable in it.
pub fn has_placeholder(text: &str) -> bool {
    text.contains("${")
}

pub struct Variables<'a> {
    /// The runner's own names over the container's environment. They beat the host's.
    given: Vars,
    host: Templates<'a>,
    /// The host's beat these.
    pub dotenv: Vars,
    pub read_from_host: BTreeSet<String>,
    /// All that the host was asked for, whether it has them or not.
    pub looked_up: BTreeSet<String>,
    /// Those that were wanted with no fallback.
    pub unset: BTreeSet<String>,
    /// What a preview shows in place of values that are unset or secret.
    pub placeholders: BTreeSet<String>,
    bytes_given_out: usize,
}

impl<'a> Variables<'a> {
    pub fn new(given: Vars, host: Templates<'a>) -> Self {
        let is_placeholder = |value: &&String| value.starts_with("${") && matches!(host, Templates::Placeholders(_));
        Self {
            placeholders: given.values().filter(is_placeholder).cloned().collect(),
            given,
            host,
            dotenv: Vars::new(),
            read_from_host: BTreeSet::new(),
            looked_up: BTreeSet::new(),
            unset: BTreeSet::new(),
            bytes_given_out: 0,
        }
    }

    /// Gives nothing once the limit is passed, which [`Self::check_size`] then reports.
    pub fn get(&mut self, name: &str, fallback: Fallback) -> Option<String> {
        self.check_size().ok()?;
        let value = self.find(name, fallback)?;
        self.bytes_given_out += value.len();
        Some(value)
    }

    pub fn check_size(&self) -> Result<()> {
        if self.bytes_given_out > MAX_BYTES {
            return Err(Error::input(format!("the variables expand to more than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(())
    }

    fn find(&mut self, name: &str, fallback: Fallback) -> Option<String> {
        let (Templates::Strict(host) | Templates::Placeholders(host)) = self.host;
        if let Some(value) = self.given.get(name) {
            return Some(value.clone());
        }
        self.looked_up.insert(name.to_owned());
        if host.contains_key(name) {
            self.read_from_host.insert(name.to_owned());
        } else if self.dotenv.contains_key(name) || fallback == Fallback::Given {
            return self.dotenv.get(name).cloned();
        } else {
            self.unset.insert(name.to_owned());
        }
        let template = format!("${{{name}}}");
        let value = self.host.resolve_embedded(name, &template).ok()?;
        if value == template {
            self.placeholders.insert(template);
        }
        Some(value)
    }

    /// Fills in every text of a document. Keys stay as they are, as in Compose.
    pub fn fill(&mut self, name: &str, value: &mut Value) -> Result<()> {
        match value {
            Value::String(text) => {
                let filled = interpolate(text, &mut |name, fallback| self.get(name, fallback));
                *text = self.check_size().and(filled).context(|| format!("cannot fill in `{name}`"))?;
            }
            Value::Sequence(items) => items.iter_mut().try_for_each(|item| self.fill(name, item))?,
            Value::Mapping(entries) => {
                for (key, value) in entries {
                    let key = key.as_str().unwrap_or("?");
                    // What an extension defines counts only where an alias has put it.
                    if !(name.is_empty() && key.starts_with("x-")) {
                        let key: String = key.escape_debug().take(100).collect();
                        self.fill(format!("{name}.{key}").trim_start_matches('.'), value)?;
                    }
                }
            }
            Value::Tagged(tagged) => self.fill(name, &mut tagged.value)?,
            _ => {}
        }
        Ok(())
    }
}
