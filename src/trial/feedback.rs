//! What the agent is told after its work was rejected.

use std::path::Path;

use serde_json::Value;

use crate::syntax::read_text;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The whole instruction, then one notice. Without a `diagnosis` the notice is the same for every kind of rejection.
pub fn continuation(instruction: &str, number: u32, seconds_left: u64, diagnosis: Option<&str>) -> String {
    let feedback = match diagnosis {
        Some(diagnosis) => format!("The verifier reported:\n\n{diagnosis}"),
        None => "You will get no score, test output or other detail.".to_owned(),
    };
    format!(
        "{}\n\n---\n\nContinuation {number}: your work was checked and was not accepted. {feedback}\n\n\
         Your files are as you left them. Go on from there: read the requirements again, and test your work before you \
         submit it. About {seconds_left} seconds are left.\n",
        instruction.trim_end()
    )
}

/// For an agent whose best result counts, and that has stopped with time left.
pub fn encouragement(instruction: &str, number: u32, seconds_left: u64) -> String {
    format!(
        "{}\n\n---\n\nContinuation {number}: you have stopped, and about {seconds_left} seconds are left. Your files are as \
         you left them. Go on improving your result.\n",
        instruction.trim_end()
    )
}

/// LHTB's diagnostic feedback, from an interim run's logs. `error` is why that run gave no reward.
pub fn diagnosis(logs: &Path, error: Option<&str>) -> String {
    let read = |name: &str| {
        Some(logs.join(name)).filter(|path| !path.is_symlink()).and_then(|path| read_text(&path, MAX_FILE_BYTES).ok())
    };
    let details = read("migration_details.json").and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let details = details.map(|details| match details["failure"].as_str() {
        Some(failure) if !failure.trim().is_empty() => failure.to_owned(),
        _ => format!("{:.4000}", format!("{details:#}")),
    });
    let reward = || Some(format!("reward: {:.200}", read("reward.txt")?.trim()));
    error.map(str::to_owned).or(details).or_else(reward).unwrap_or_else(|| "The tests did not pass.".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diagnosis_is_the_most_telling_thing_that_the_tests_left() {
        let logs = tempfile::tempdir().unwrap();
        let after = |name: &str, content: &str| {
            fs_err::write(logs.path().join(name), content).unwrap();
            diagnosis(logs.path(), None)
        };
        assert_eq!(after("other.txt", "x"), "The tests did not pass.");
        assert_eq!(after("reward.txt", "0.5\n"), "reward: 0.5");
        assert_eq!(after("migration_details.json", r#"{"gates":3}"#), "{\n  \"gates\": 3\n}");
        assert_eq!(after("migration_details.json", r#"{"failure":"gate 4"}"#), "gate 4");
        assert_eq!(diagnosis(logs.path(), Some("the tests did not end")), "the tests did not end");
    }
}
