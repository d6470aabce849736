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

/// An address may hold a secret in its password or its query. A template in their place only names one.
pub fn masked_url(written: &str) -> &str {
    let holds = |value: &str| !value.is_empty() && !value.starts_with('$');
    let has_secret = reqwest::Url::parse(written).is_ok_and(|url| {
        url.password().is_some_and(holds)
            || url.query_pairs().any(|(name, value)| name != "api-version" && holds(&value))
    });
    if has_secret { MASK } else { written }
}

pub fn serialize_url<S: Serializer>(url: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_deref().map(masked_url).serialize(serializer)
}
