//! When checkpoints are taken, as `--checkpoints` and the job file say it.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::Result;
use crate::syntax::Field;

const CHOICES: &str = "`off`, or some of auto, final, phase, wake, replan and one whole number of seconds";

/// The default is `off`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CheckpointTimes {
    /// Long after the last checkpoint, at a wake's end or else within it, if the agent calls a model.
    pub auto: bool,
    pub at_end: bool,
    pub phase: bool,
    pub wake: bool,
    pub replan: bool,
    /// On the agent's clock.
    pub every_sec: Option<u64>,
}

impl CheckpointTimes {
    pub fn auto() -> Self {
        Self { auto: true, ..Self::default() }
    }

    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }

    /// An agent without a model costs nothing to run again, so `auto` takes none of its work.
    pub fn for_agent(self, calls_model: bool) -> Self {
        Self { auto: self.auto && calls_model, ..self }
    }

    /// From words with commas between them, a list of words, or `false`, which is how YAML may read `off`.
    pub(super) fn read(field: &Field) -> Result<Self> {
        let words = match field.value.as_bool() {
            Some(is_on) => if is_on { "auto" } else { "off" }.to_owned(),
            None if field.value.is_sequence() => field.list(Field::word)?.join(","),
            None => field.word().unwrap_or_default(),
        };
        Self::parse(&words).ok_or_else(|| field.expected(CHOICES))
    }

    fn parse(words: &str) -> Option<Self> {
        let mut times = Self::default();
        let words = words.trim().to_lowercase();
        if words == "off" {
            return Some(times);
        }
        for word in words.split(',').map(str::trim) {
            match word {
                "auto" => times.auto = true,
                "final" => times.at_end = true,
                "phase" => times.phase = true,
                "wake" => times.wake = true,
                "replan" => times.replan = true,
                _ if times.every_sec.is_some() => return None,
                seconds => times.every_sec = Some(seconds.parse::<u32>().ok().filter(|&it| it > 0)?.into()),
            }
        }
        Some(times)
    }
}

impl fmt::Display for CheckpointTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switches = [
            (self.is_off(), "off"),
            (self.auto, "auto"),
            (self.at_end, "final"),
            (self.phase, "phase"),
            (self.wake, "wake"),
            (self.replan, "replan"),
        ];
        let words = switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, word)| word.to_owned());
        f.write_str(&Vec::from_iter(words.chain(self.every_sec.map(|it| it.to_string()))).join(","))
    }
}

impl Serialize for CheckpointTimes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CheckpointTimes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| D::Error::custom(CHOICES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::{Warnings, yaml};

    fn read(text: &str) -> Option<String> {
        let value = &yaml::parse(&format!("when: {text}")).unwrap()["when"];
        let warnings = Warnings::default();
        CheckpointTimes::read(&Field::new("when", value, &warnings)).ok().map(|times| times.to_string())
    }

    #[test]
    fn every_way_to_write_the_times_gives_the_same_and_nonsense_is_refused() {
        for text in ["wake,60", "' 60 , WAKE'", "[wake, 60]", "[wake, '60', wake]"] {
            assert_eq!(read(text).as_deref(), Some("wake,60"), "{text}");
        }
        assert_eq!(["off", "false", "[Off]", "90"].map(|text| read(text).unwrap()), ["off", "off", "off", "90"]);
        for text in ["off,wake", "0", "-5", "1.5", "60,90", "wakes", "''", "[]", "wake,", "{a: b}"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
