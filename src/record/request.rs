//! One request that a provider billed. It is a line of its trial's `requests.jsonl`, and holds no price of ours.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Time, Usage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelRequest {
    /// When it ended.
    pub at: Time,
    /// The provider's.
    #[serde(default)]
    pub host: String,
    #[serde(flatten)]
    pub metering: Metering,
    /// The provider never gave the final counts, so they are an estimate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmetered: bool,
}

/// What a provider says of one request that bears on its cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metering {
    /// The model that answered.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    pub usage: Usage,
    /// Those of the cache's writes that are kept for an hour or more.
    #[serde(skip_serializing_if = "is_default")]
    pub long_cache_write_tokens: u64,
    /// The cached tokens came from a cache that the client had asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub explicit_cache: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub service_tier: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub speed: Option<String>,
    /// Where the model ran.
    #[serde(skip_serializing_if = "is_default")]
    pub region: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub reported_cost_usd: Option<f64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl From<Usage> for Metering {
    fn from(usage: Usage) -> Self {
        Self { usage, ..Self::default() }
    }
}

impl ModelRequest {
    pub fn append_to(&self, log: &Path) -> std::io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        fs_err::OpenOptions::new().create(true).append(true).open(log)?.write_all(line.as_bytes())
    }

    /// A line that a crash cut short is passed over. The trial's record has the totals, whatever is lost here.
    pub fn read_all(log: &Path) -> impl Iterator<Item = Self> + use<> {
        let lines = fs_err::File::open(log).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok())
    }
}
