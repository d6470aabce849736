//! Keeps credentials out of messages and stored settings.

use std::fmt;

use sha2::{Digest, Sha256};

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

/// Tells whether a value is still the same, and is short so that it does not prove a guess at it.
pub fn digest(value: &str) -> String {
    hex::encode(&Sha256::digest(value)[..8])
}
