//! The checkpoints that one arm asks for, in the form of LoopX's `checkpoint_request`.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::CheckpointTimes;
use crate::error::{Context, Error, Result};
use crate::syntax::{Field, read_text};

const MAX_BYTES: u64 = 64 << 10;

/// Its `destination` and `components` are not kept: a checkpoint holds every file, and lies in the job's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckpointRequest {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trigger: Option<Trigger>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub point_metadata: Option<serde_json::Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Trigger {
    #[serde(rename = "fresh_replan")]
    FreshReplan,
}

impl CheckpointRequest {
    /// From a table, its JSON text, or the path of a file that holds that.
    pub fn read(field: &Field) -> Result<Self> {
        let read = || {
            let mut request: Value = match field.value.as_str() {
                Some(json) if json.trim_start().starts_with('{') => serde_json::from_str(json)?,
                Some(path) => serde_json::from_str(&read_text(Path::new(path), MAX_BYTES)?)
                    .context(|| format!("{path} is not JSON"))?,
                None => serde_json::to_value(field.value)?,
            };
            let keys = request.as_object_mut().ok_or_else(|| Error::input("it is not a table"))?;
            keys.retain(|key, _| key != "destination" && key != "components");
            Ok(serde_path_to_error::deserialize(request)?)
        };
        read().map_err(|error: Error| {
            field.error(format!("is not a checkpoint request: {error}")).hint(
                "give JSON with `destination`, `components`, a table `point_metadata` and, for replans, \
                 `\"trigger\": \"fresh_replan\"`",
            )
        })
    }

    pub fn is_for_replans(&self) -> bool {
        self.trigger.is_some()
    }

    /// `off` stays off.
    pub fn add_to(&self, times: CheckpointTimes) -> CheckpointTimes {
        match self.trigger {
            _ if times.is_off() => times,
            Some(Trigger::FreshReplan) => CheckpointTimes { replan: true, ..times },
            None => CheckpointTimes { wake: true, ..times },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::{Warnings, yaml};

    fn times(text: &str) -> Result<String> {
        let value = &yaml::parse(&format!("request: {text}")).unwrap()["request"];
        let warnings = Warnings::default();
        Ok(CheckpointRequest::read(&Field::new("request", value, &warnings))?
            .add_to(CheckpointTimes::auto())
            .to_string())
    }

    #[test]
    fn a_request_is_a_table_its_text_or_a_file_and_a_wrong_one_is_refused_by_its_key() {
        let json = r#"{"destination": "/x", "components": {}, "point_metadata": {"a": 1}, "trigger": "fresh_replan"}"#;
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), format!("\u{feff}{json}\r\n")).unwrap();
        for text in [json, &format!("'{json}'"), file.path().to_str().unwrap()] {
            assert_eq!(times(text).unwrap(), "auto,replan", "{text}");
        }
        assert_eq!(times("{destination: /x}").unwrap(), "auto,wake");
        for (text, named) in [("{trigger: always}", "trigger"), ("{triger: x}", "triger"), ("no/file", "no/file")] {
            assert!(times(text).unwrap_err().to_string().contains(named), "{text}");
        }
    }
}
