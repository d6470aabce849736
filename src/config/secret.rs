//! Keeps credentials out of messages and stored settings.

use std::fmt;

use serde::{Serialize, Serializer};

use super::template::Template;
use crate::task::EnvTable;

/// Stands for a secret wherever it is shown or stored.
pub const MASK: &str = "****";

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Harbor's rule, and a URL with a password in it, as proxy and database variables often hold.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    ["KEY", "SECRET", "TOKEN", "PASSWORD", "CREDENTIAL", "AUTH"].iter().any(|word| name.contains(word))
        || reqwest::Url::parse(value).is_ok_and(|url| url.password().is_some())
}

/// A template names its secret without holding it, unless it has a fallback.
pub fn masked(env: &EnvTable) -> EnvTable {
    let mask = |(name, value): (&String, &String)| {
        let literal = Template::parse(value).map_or(value.as_str(), |template| template.fallback.unwrap_or_default());
        let hide = !literal.is_empty() && is_secret(name, literal);
        (name.clone(), if hide { MASK.to_owned() } else { value.clone() })
    };
    env.iter().map(mask).collect()
}

pub fn serialize_env<S: Serializer>(env: &EnvTable, serializer: S) -> Result<S::Ok, S::Error> {
    masked(env).serialize(serializer)
}
