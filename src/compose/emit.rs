//! Writes a project as a Compose file that any YAML parser reads the same way.

use std::collections::BTreeSet;

use serde_yaml::Value;

/// Words that some version of YAML takes for a boolean or null.
const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// Every `$` is doubled, except in `placeholders`.
pub fn document(tree: &Value, placeholders: &BTreeSet<String>) -> String {
    lines(tree, placeholders).join("\n") + "\n"
}

fn lines(value: &Value, placeholders: &BTreeSet<String>) -> Vec<String> {
    let mut written = Vec::new();
    match value {
        Value::Mapping(entries) if !entries.is_empty() => {
            for (key, value) in entries {
                let key = quoted(key.as_str().unwrap_or_default());
                let inner = lines(value, placeholders);
                if is_block(value) {
                    written.push(format!("{key}:"));
                    written.extend(inner.iter().map(|line| format!("  {line}")));
                } else {
                    written.push(format!("{key}: {}", inner.concat()));
                }
            }
        }
        Value::Sequence(items) if is_block(value) => {
            for (index, line) in items.iter().flat_map(|item| lines(item, placeholders).into_iter().enumerate()) {
                written.push(format!("{} {line}", if index == 0 { '-' } else { ' ' }));
            }
        }
        Value::Sequence(items) => {
            let items = Vec::from_iter(items.iter().flat_map(|item| lines(item, placeholders)));
            written.push(format!("[{}]", items.join(", ")));
        }
        Value::String(text) => written.push(quoted(&with_dollars_doubled(text, placeholders))),
        other => written.push(serde_json::json!(other).to_string()),
    }
    written
}

fn with_dollars_doubled(text: &str, placeholders: &BTreeSet<String>) -> String {
    let restore = |part: &str| match part.rfind("$${").filter(|at| placeholders.contains(&part[at + 1..])) {
        Some(at) => format!("{}{}", &part[..at], &part[at + 1..]),
        None => part.to_owned(),
    };
    text.replace('$', "$$").split_inclusive('}').map(restore).collect()
}

fn is_block(value: &Value) -> bool {
    match value {
        Value::Mapping(entries) => !entries.is_empty(),
        Value::Sequence(items) => items.iter().any(Value::is_mapping),
        _ => false,
    }
}

/// The YAML library leaves `no`, `1_000` and dates bare, and Compose would read other values from them.
fn quoted(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./-".contains(c))
        && !RESERVED.contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}
