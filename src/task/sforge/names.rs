//! The tags that SForge gives the images which it builds. Pure.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const TAG_DIGITS: usize = 12;

pub fn hash_of_base(key: &str, spec: &Value) -> String {
    hash(&json!({"key": key, "spec": spec}))
}

pub fn tag(base_hash: &str, platform: &str, cwd: &str, commands: &[String]) -> String {
    let inputs = json!({"base_hash": base_hash, "platform": platform, "cwd": cwd, "setup_cmds": commands});
    hash(&inputs)[..TAG_DIGITS].to_owned()
}

fn hash(value: &Value) -> String {
    hex::encode(Sha256::digest(as_python_writes(value)))
}

/// With sorted keys, a space after each comma and colon, and nothing but ASCII.
fn as_python_writes(value: &Value) -> String {
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte < 0x7f => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(as_python_writes)).join(", ")),
        Value::Object(fields) => {
            let mut keys = Vec::from_iter(fields.keys());
            keys.sort();
            let field = |key: &String| format!("{}: {}", as_python_writes(&json!(key)), as_python_writes(&fields[key]));
            format!("{{{}}}", Vec::from_iter(keys.into_iter().map(field)).join(", "))
        }
        plain => plain.to_string().encode_utf16().map(escaped).collect(),
    }
}
