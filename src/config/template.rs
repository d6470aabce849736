//! Harbor's templates in environment tables: a value that is wholly `${NAME}` or `${NAME:-fallback}`.

use super::credential::is_secret_variable;
use crate::error::{Error, Result};
use crate::syntax::Vars;
use crate::task::EnvTable;

/// Where templates get their values.
#[derive(Clone, Copy)]
pub enum Templates<'a> {
    /// An unset variable with no fallback is an error.
    Strict(&'a Vars),
    /// For showing a plan: a variable that is unset, or secret, stays as it was written.
    Placeholders(&'a Vars),
}

pub struct Template<'a> {
    pub name: &'a str,
    pub fallback: Option<&'a str>,
}

impl<'a> Template<'a> {
    pub fn parse(value: &'a str) -> Option<Self> {
        let inner = value.strip_prefix("${")?.strip_suffix('}')?;
        let (name, fallback) = inner.split_once(":-").map_or((inner, None), |(name, rest)| (name, Some(rest)));
        (!name.is_empty() && !name.contains([':', '}'])).then_some(Self { name, fallback })
    }

    /// What a value spells out: all of it, or a template's fallback. Never empty.
    pub fn literal(value: &'a str) -> Option<&'a str> {
        let literal = match Self::parse(value) {
            Some(template) => template.fallback?,
            None => value,
        };
        (!literal.is_empty()).then_some(literal)
    }

    /// An MCP header may hold templates anywhere, as in `Bearer ${TOKEN}`: each one's text, in order.
    pub fn embedded(value: &'a str) -> impl Iterator<Item = &'a str> {
        value.split_inclusive('}').filter_map(|part| Some(&part[part.find("${")?..]))
    }
}

impl Templates<'_> {
    pub fn resolve_embedded(self, key: &str, value: &str) -> Result<String> {
        let fill = |part: &str| match Template::embedded(part).next() {
            Some(template) => Ok(part.replace(template, self.value(key, template)?)),
            None => Ok(part.to_owned()),
        };
        value.split_inclusive('}').map(fill).collect()
    }

    /// Merges tables, of which a later one wins, and fills in the templates.
    pub fn resolve(self, tables: &[&EnvTable]) -> Result<Vars> {
        let merged: std::collections::BTreeMap<_, _> = tables.iter().copied().flatten().collect();
        merged.into_iter().map(|(key, value)| Ok((key.clone(), self.value(key, value)?.to_owned()))).collect()
    }

    fn value<'a>(&'a self, key: &str, written: &'a str) -> Result<&'a str> {
        let Some(Template { name, fallback }) = Template::parse(written) else { return Ok(written) };
        // Unlike in a shell, a variable that is set and empty beats the fallback.
        match self {
            Self::Strict(vars) => vars.get(name).map(String::as_str).or(fallback).ok_or_else(|| {
                Error::input(format!("{key} takes its value from the variable {name}, which is not set"))
                    .hint(format!("set {name} in the environment or in .env"))
            }),
            Self::Placeholders(vars) => Ok(match vars.get(name) {
                Some(value) if is_secret_variable(name, value) || is_secret_variable(key, value) => written,
                Some(value) => value,
                None => fallback.unwrap_or(written),
            }),
        }
    }
}
