//! Compose's spellings of sizes (`512m`) and durations (`1m30s`).

use serde::{Deserialize, Serialize};

const SIZE_UNITS: [(&str, i64); 5] = [("t", 1 << 40), ("g", 1 << 30), ("m", 1 << 20), ("k", 1 << 10), ("", 1)];
const SECOND: i64 = 1_000_000_000;
const TIME_UNITS: [(&str, i64); 6] =
    [("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];

/// A size in bytes. Only swap uses -1, for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Bytes(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Nanos(pub i64);

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "-1" {
            return Ok(Self(-1));
        }
        let plain = text.to_lowercase().replace('_', "");
        let (number, unit) = split_number(&plain);
        let unit = unit.trim();
        let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
        scale(number, unit, &SIZE_UNITS).map(Self).ok_or_else(|| format!("`{text}` is not a size such as 512m or 2g"))
    }
}

impl TryFrom<String> for Nanos {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut total = 0_i64;
        let mut rest = text.as_str();
        while !rest.is_empty() && text != "0" {
            let (number, after) = split_number(rest);
            let (unit, next) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
            rest = next;
            total = scale(number, unit, &TIME_UNITS)
                .and_then(|part| total.checked_add(part))
                .ok_or_else(|| format!("`{text}` is not a duration such as 500ms, 30s or 1m30s"))?;
        }
        Ok(Self(total))
    }
}

impl From<Bytes> for String {
    fn from(size: Bytes) -> Self {
        in_largest_unit(size.0, &SIZE_UNITS)
    }
}

impl From<Nanos> for String {
    fn from(duration: Nanos) -> Self {
        in_largest_unit(duration.0, &TIME_UNITS)
    }
}

fn is_numeric(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_numeric(c)).unwrap_or(text.len()))
}

fn scale(number: &str, unit: &str, units: &[(&str, i64)]) -> Option<i64> {
    let factor = units.iter().find(|(name, _)| *name == unit)?.1;
    let scaled = number.parse::<f64>().ok()? * factor as f64;
    (scaled < i64::MAX as f64).then_some(scaled as i64)
}

fn in_largest_unit(amount: i64, units: &[(&str, i64)]) -> String {
    let (name, factor) = units.iter().find(|(_, factor)| amount % factor == 0).expect("the last unit is 1");
    format!("{}{name}", amount / factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_every_spelling() {
        for text in ["1536m", "1.5G", "1.5 GB", "1536MiB", "1572864kb", "1_610_612_736", "1610612736b"] {
            assert_eq!(String::from(Bytes::try_from(text.to_owned()).unwrap()), "1536m", "{text}");
        }
        for text in ["1,5g", "g", "-2", "2 gigs", "99999999999t"] {
            assert!(Bytes::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(Nanos::try_from("1m30.5s".to_owned()), Ok(Nanos(90_500_000_000)));
        assert_eq!(String::from(Nanos(90 * SECOND)), "90s");
        for text in ["30", "s", "1m30", "5 s", "-1s"] {
            assert!(Nanos::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
