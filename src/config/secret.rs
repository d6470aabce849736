//! Keeps credentials out of messages and stored settings.

use std::fmt;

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
