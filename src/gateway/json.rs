//! Reads JSON of any shape. A request is read one level at a time, so that its long texts are not copied.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub enum Json<'a> {
    Object(Object<'a>),
    List(Vec<&'a RawValue>),
    Other,
}

/// Its keys are in lower case, because some servers read them in any.
pub struct Object<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Json<'a> {
    pub fn read(raw: &'a RawValue) -> serde_json::Result<Self> {
        match raw.get().as_bytes()[0] {
            b'{' => serde_json::from_str(raw.get()).map(Self::Object),
            b'[' => serde_json::from_str(raw.get()).map(Self::List),
            _ => Ok(Self::Other),
        }
    }
}

impl<'a> Object<'a> {
    /// Those that say something: not null, false or an empty list.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        let used = self.0.iter().filter(|(_, value)| !["null", "false", "[]"].contains(&value.get()));
        used.map(|(key, value)| (key.as_str(), *value))
    }

    /// `None` if it is absent, or of another type.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries().any(|(present, _)| present == key)
    }
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(BTreeMap::new()))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    /// The body is forwarded as it came, and the provider might resolve a repeated key differently than we would.
    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            if self.0.insert(key.to_uppercase().to_lowercase(), value).is_some() {
                return Err(M::Error::custom(format!("the key {key:.64} is repeated")));
            }
        }
        Ok(self)
    }
}

/// Null for anything that is not JSON.
pub fn parse(data: &[u8]) -> Value {
    serde_json::from_slice(data).unwrap_or_default()
}

/// The items of a list. Anything else has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
