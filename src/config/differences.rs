//! The settings in which two stored experiments, or two arms, differ.

use std::collections::BTreeSet;

use serde_json::Value;

/// Keys of an arm that change no result: what was ignored, how its provider is reached, and where its files lie.
const INCIDENTAL: [&str; 5] = ["ignored_options", "base_url", "model_api_key_name", "provider", "agent.files.sources"];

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
