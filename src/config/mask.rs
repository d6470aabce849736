//! Keeps secrets out of the settings that a job stores.

use serde::{Serialize, Serializer};

use super::secret::{MASK, is_secret};
use super::template::Template;
use crate::task::EnvTable;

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
