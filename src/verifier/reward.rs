//! Reads the reward as Harbor does, from a regular file only.

use std::path::Path;

use serde_json::{Number, Value};

use super::Verdict;
use crate::record::{Exception, Fault, Rewards};

const MAX_REWARD_BYTES: u64 = 1 << 20;

/// `reward.json` is the only file read if it exists, even when it is broken.
pub fn read(logs: &Path) -> Verdict {
    let found = ["reward.json", "reward.txt"]
        .into_iter()
        .find_map(|name| Some((name, logs.join(name).symlink_metadata().ok()?)));
    let Some((name, metadata)) = found else {
        let message = "the tests wrote neither reward.json nor reward.txt as a regular file in /logs/verifier";
        return Err(Exception::new(Fault::RewardFileNotFound, message));
    };
    let unreadable = |why: &str| Exception::new(Fault::VerifierOutputParse, format!("{name} {why}"));
    match metadata.len() {
        _ if !metadata.is_file() => return Err(unreadable("is not a regular file")),
        0 => return Err(Exception::new(Fault::RewardFileEmpty, format!("{name} is empty"))),
        1..=MAX_REWARD_BYTES => {}
        _ => return Err(unreadable("is larger than 1 MiB")),
    }
    let text =
        std::fs::read_to_string(logs.join(name)).map_err(|error| unreadable(&format!("is unreadable: {error}")))?;
    let (rewards, wanted) = match name {
        "reward.json" => (from_json(&text), "an object of finite numbers"),
        _ => (from_text(&text), "one finite number"),
    };
    rewards.ok_or_else(|| unreadable(&format!("must hold {wanted}, and holds {:?}", format!("{text:.200}"))))
}

fn from_json(text: &str) -> Option<Rewards> {
    let number = |value| match value {
        Value::Number(number) => Some(number),
        Value::Bool(truth) => Number::from_f64(f64::from(truth)),
        _ => None,
    };
    let object: serde_json::Map<_, _> = serde_json::from_str(text).ok()?;
    object.into_iter().map(|(key, value)| Some((key, number(value)?))).collect()
}

/// Python's syntax, which allows an underscore between two digits.
fn from_text(text: &str) -> Option<Rewards> {
    let groups: Vec<_> = text.trim().split('_').collect();
    let is_digit = |character: char| character.is_ascii_digit();
    groups.windows(2).all(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit)).then_some(())?;
    Some(Rewards::from([("reward".to_owned(), Number::from_f64(groups.concat().parse().ok()?)?)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(name: &str, content: &[u8]) -> String {
        let logs = tempfile::tempdir().unwrap();
        std::fs::write(logs.path().join(name), content).unwrap();
        read(logs.path()).map_or_else(|error| error.exception_type, |rewards| serde_json::json!(rewards).to_string())
    }

    #[test]
    fn reads_what_harbor_reads() {
        for (text, wanted) in [(" +5e-1\r\n", "0.5"), ("1", "1.0"), ("1_0", "10.0"), (".5", "0.5"), ("-2.", "-2.0")] {
            assert_eq!(verdict("reward.txt", text.as_bytes()), format!("{{\"reward\":{wanted}}}"));
        }
        assert_eq!(verdict("reward.json", br#"{"a": 1, "b": true, "c": 0.5}"#), r#"{"a":1,"b":1.0,"c":0.5}"#);
    }

    #[test]
    fn no_odd_file_becomes_a_zero() {
        let huge = vec![b'0'; 2 << 20];
        for text in [&b"nan"[..], b"inf", b"1e999", b" \n", b"1 1", b"1_", b"0,5", b"\xff", &huge] {
            assert_eq!(verdict("reward.txt", text), "VerifierOutputParseError");
        }
        for text in ["1", "[1]", r#"{"reward": 1, "runner": "x"}"#, r#"{"reward": null}"#, r#"{"reward": NaN}"#] {
            assert_eq!(verdict("reward.json", text.as_bytes()), "VerifierOutputParseError");
        }
        assert_eq!(verdict("reward.json", b""), "RewardFileEmptyError");
        assert_eq!(verdict("other.txt", b"1"), "RewardFileNotFoundError");
    }

    #[test]
    fn a_link_is_no_reward() {
        let logs = tempfile::tempdir().unwrap();
        std::fs::write(logs.path().join("one"), "1").unwrap();
        std::os::unix::fs::symlink("one", logs.path().join("reward.txt")).unwrap();
        assert!(read(logs.path()).unwrap_err().exception_message.contains("not a regular file"));
    }
}
