//! Reads the reward as Harbor does, from a regular file only.

use std::path::Path;
use std::time::Duration;

use serde_json::{Number, Value};

use super::parsers::Report;
use crate::error::Error;
use crate::record::{Exception, ExceptionType, Rewards, headline};
use crate::task::Judge;
use crate::warden::{Exit, ExitReport, REWARD_FILES};

/// What the tests print, among their logs.
pub const OUTPUT_FILE: &str = "test-stdout.txt";
const MAX_REWARD_BYTES: u64 = 1 << 20;

/// The rewards, or why the tests gave none.
pub type Verdict = Result<Rewards, Exception>;

/// The verdict on a run of the tests, whose `/logs/verifier` is in `logs` or could not be copied.
pub fn judge(report: &ExitReport, limit: Duration, logs: Result<&Path, Error>) -> Verdict {
    let memory = if report.oom_kills > 0 { ", and the container ran out of memory" } else { "" };
    let (kind, message) = match (&report.exit, logs) {
        (Exit::Status { .. }, Ok(logs)) => return read_rewards(logs),
        (Exit::Status { .. }, Err(error)) => {
            (ExceptionType::RewardFileNotFound, format!("cannot copy /logs/verifier: {error}"))
        }
        (Exit::TimedOut, _) => {
            (ExceptionType::VerifierTimeout, format!("the tests did not end within {} s{memory}", limit.as_secs_f64()))
        }
        (exit, _) => (ExceptionType::VerifierKilled, format!("/tests/test.sh did not run to its end: {exit}{memory}")),
    };
    Err(Exception::new(kind, message))
}

/// `reward.json` is the only file read if it exists, even when it is broken.
pub fn read_rewards(logs: &Path) -> Verdict {
    let found = REWARD_FILES.into_iter().find_map(|name| Some((name, logs.join(name).symlink_metadata().ok()?)));
    let Some((name, metadata)) = found else {
        let message = "the tests wrote neither reward.json nor reward.txt as a regular file in /logs/verifier";
        return Err(Exception::new(ExceptionType::RewardFileNotFound, message));
    };
    let unreadable = |why: &str| Exception::new(ExceptionType::VerifierOutputParse, format!("{name} {why}"));
    match metadata.len() {
        _ if !metadata.is_file() => return Err(unreadable("is not a regular file")),
        0 => return Err(Exception::new(ExceptionType::RewardFileEmpty, format!("{name} is empty"))),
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

/// The number in a `reward.txt` that a `reward.json` outranks.
pub fn outranked(logs: &Path) -> Option<f64> {
    let path = logs.join("reward.txt");
    path.symlink_metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_REWARD_BYTES)?;
    logs.join("reward.json").symlink_metadata().ok()?;
    headline(&from_text(&std::fs::read_to_string(path).ok()?)?)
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
    if !groups.windows(2).all(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit)) {
        return None;
    }
    Some(Rewards::from([("reward".to_owned(), Number::from_f64(groups.concat().parse().ok()?)?)]))
}

/// From the logs of a judge's run. What it had printed by a timeout counts.
pub fn judges_report(judge: &Judge, logs: &Path) -> Report {
    let path = Some(logs.join(OUTPUT_FILE)).filter(|path| !path.is_symlink());
    let output = path.and_then(|path| fs_err::read(path).ok()).unwrap_or_default();
    Report::parse(judge, &String::from_utf8_lossy(&output))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(name: &str, content: &[u8]) -> String {
        let logs = tempfile::tempdir().unwrap();
        std::fs::write(logs.path().join(name), content).unwrap();
        read_rewards(logs.path())
            .map_or_else(|error| error.exception_type, |rewards| serde_json::json!(rewards).to_string())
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
        for text in
            [&b"nan"[..], b"inf", b"1e999", b" \n", b"1 1", b"1_", b"_1", b"1_.5", b"1._5", b"0,5", b"\xff", &huge]
        {
            assert_eq!(verdict("reward.txt", text), "VerifierOutputParseError");
        }
        for text in ["1", "[1]", r#"{"reward": 1, "runner": "x"}"#, r#"{"reward": null}"#, r#"{"reward": NaN}"#] {
            assert_eq!(verdict("reward.json", text.as_bytes()), "VerifierOutputParseError");
        }
        assert_eq!(verdict("reward.json", b""), "RewardFileEmptyError");
        assert_eq!(verdict("other.txt", b"1"), "RewardFileNotFoundError");
    }

    #[test]
    fn a_reward_file_may_have_up_to_a_mebibyte() {
        let padded = |length: usize| format!("1{}", " ".repeat(length - 1));
        assert_eq!(verdict("reward.txt", padded(1 << 20).as_bytes()), r#"{"reward":1.0}"#);
        assert_eq!(verdict("reward.txt", padded((1 << 20) + 1).as_bytes()), "VerifierOutputParseError");
    }

    #[test]
    fn a_reward_counts_only_from_tests_that_ran_to_their_end() {
        let logs = tempfile::tempdir().unwrap();
        std::fs::write(logs.path().join("reward.txt"), "1").unwrap();
        let failure = |exit, oom_kills, logs| {
            let verdict = judge(&ExitReport { oom_kills, ..ExitReport::of(exit) }, Duration::ZERO, logs);
            verdict.err().map(|it| (it.exception_type, it.exception_message.contains("out of memory")))
        };
        assert_eq!(failure(Exit::Status { code: 3 }, 0, Ok(logs.path())), None);
        assert_eq!(failure(Exit::TimedOut, 0, Ok(logs.path())), Some(("VerifierTimeoutError".into(), false)));
        assert_eq!(failure(Exit::Signal { number: 9 }, 1, Ok(logs.path())), Some(("VerifierKilledError".into(), true)));
        let not_copied = failure(Exit::Status { code: 0 }, 0, Err(Error::rejected("too large")));
        assert_eq!(not_copied, Some(("RewardFileNotFoundError".into(), false)));
    }

    #[test]
    fn a_link_is_no_reward() {
        let logs = tempfile::tempdir().unwrap();
        std::fs::write(logs.path().join("one"), "1").unwrap();
        std::os::unix::fs::symlink("one", logs.path().join("reward.txt")).unwrap();
        assert!(read_rewards(logs.path()).unwrap_err().exception_message.contains("not a regular file"));
    }
}
