//! The settings in which two stored experiments, or two arms, differ.

use std::collections::BTreeSet;

use serde_json::Value;

/// Keys that change no trial's result: how the tasks were named and are summed up, what was ignored, how an arm's
/// provider is reached and how hard, and where its files lie.
const INCIDENTAL: [&str; 11] = [
    "datasets",
    "edition",
    "metrics",
    "ignored_options",
    "base_url",
    "model_api_key_name",
    "provider",
    "n_concurrent",
    "concurrency_group",
    "agent.files.sources",
    "skills.sources",
];

/// Such as `arms[0].model_name`.
pub fn differences(ours: &Value, theirs: &Value) -> Vec<String> {
    let mut names = Vec::new();
    compare("", ours, theirs, &mut names);
    names
}

fn compare(name: &str, ours: &Value, theirs: &Value, names: &mut Vec<String>) {
    let within_arm = name.strip_prefix("arms[").and_then(|rest| rest.split_once("].")).map_or(name, |(_, key)| key);
    match (ours, theirs) {
        _ if ours == theirs || INCIDENTAL.contains(&within_arm) => {}
        (Value::Object(a), Value::Object(b)) => {
            let dot = if name.is_empty() { "" } else { "." };
            for key in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{name}{dot}{key}"), &ours[key], &theirs[key], names);
            }
        }
        (Value::Array(a), Value::Array(b)) if name == "arms" && a.len() == b.len() => {
            for (index, (a, b)) in a.iter().zip(b).enumerate() {
                compare(&format!("{name}[{index}]"), a, b, names);
            }
        }
        _ => names.push(name.to_owned()),
    }
}
