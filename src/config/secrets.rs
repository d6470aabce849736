//! A job's credentials, and the masks that stand for them in its files.
//!
//! A mask is as long as its credential, so no offset in a file moves. Whoever has the credential can undo it.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::credential::{Scope, scope_of_variable};
use super::redactor::{Redactor, Rule};
use super::secret::{Secret, digest};
use crate::error::{Error, Result};

const DIGEST_CHARS_IN_MASK: usize = 12;

/// The keys under which records hold sentences, commands and their output. All other strings are names.
pub const FREE_TEXT: [&str; 15] = [
    "causes",
    "command",
    "commands",
    "detail",
    "error",
    "exception_message",
    "last_message",
    "left_out",
    "missed",
    "notes",
    "reason",
    "services",
    "spared",
    "unhealthy_since_restart",
    "what",
];

/// One way in which a file may spell a credential.
#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    pub variable: String,
    pub value: Secret,
    pub digest: String,
    pub scope: Scope,
}

/// The default has none.
#[derive(Clone, Default)]
pub struct Secrets {
    /// For logs and messages.
    pub text: Redactor,
    /// For the content of the agent's files.
    pub work: Redactor,
    /// For paths, keys and all else that identifies something.
    pub names: Redactor,
    credentials: Arc<[Credential]>,
}

impl Credential {
    /// The value, what an address holds of it, and each of those as JSON writes it.
    pub fn spellings(variable: &str, value: &str, scope: Scope) -> Vec<Self> {
        let mut plain = vec![(value.trim().to_owned(), scope)];
        for part in parts_of_address(value) {
            plain.extend(scope_of_variable("PASSWORD", &part).map(|scope| (part, scope)));
        }
        let mut spellings = Vec::new();
        for (text, scope) in plain {
            let quoted = Value::from(text.as_str()).to_string();
            for text in [&text, &quoted[1..quoted.len() - 1]] {
                let value = Secret::new(text);
                spellings.push(Self { variable: variable.to_owned(), value, digest: digest(text), scope });
            }
        }
        spellings.dedup();
        spellings
    }
}

/// Its password, and what looks random in its query.
fn parts_of_address(value: &str) -> Vec<String> {
    let Ok(url) = reqwest::Url::parse(value) else { return Vec::new() };
    let is_random = |part: &String| scope_of_variable("", part) == Some(Scope::Names);
    let of_query = url.query_pairs().map(|(_, part)| part.into_owned()).filter(is_random);
    url.password().map(str::to_owned).into_iter().chain(of_query).collect()
}

/// Such as `**3f9a1c2b7d4e********`.
pub fn mask_of(value: &str) -> String {
    let length = value.len();
    let shown = length.saturating_sub(2).min(DIGEST_CHARS_IN_MASK);
    format!("{:*<length$}", format!("**{:.shown$}", digest(value)))
}

impl Secrets {
    pub fn new(mut credentials: Vec<Credential>) -> Self {
        // Of two rules for one text the first holds, which must be the wider.
        credentials.sort_by_key(|credential| std::cmp::Reverse(credential.scope));
        let rule = |credential: &Credential| Rule {
            text: credential.value.expose().into(),
            replacement: mask_of(credential.value.expose()).into(),
            is_word: credential.scope == Scope::Text,
        };
        let redactor = |place| Redactor::new(credentials.iter().filter(|it| it.scope >= place).map(rule).collect());
        Self {
            text: redactor(Scope::Text),
            work: redactor(Scope::Work),
            names: redactor(Scope::Names),
            credentials: credentials.into(),
        }
    }

    pub fn credentials(&self) -> &[Credential] {
        &self.credentials
    }

    /// A record as it may be written. It is not read back, so no mask can make this fail.
    pub fn masked(&self, record: &impl Serialize) -> Value {
        let mut json = serde_json::json!(record);
        if !self.text.is_empty() {
            replace_strings(&mut json, false, &self.text, &self.names);
        }
        json
    }

    pub fn masked_error(&self, error: Error) -> Error {
        let mask = |text: &String| self.text.text(text);
        let causes = error.causes.iter().map(mask).collect();
        Error { kind: error.kind, message: mask(&error.message), causes, hint: error.hint.as_ref().map(mask) }
    }

    /// A record that was read, with its names as they were.
    pub fn unmasked<T: Serialize + DeserializeOwned>(&self, record: T) -> Result<T> {
        if self.names.is_empty() {
            return Ok(record);
        }
        let mut json = serde_json::json!(record);
        replace_strings(&mut json, false, &Redactor::default(), &self.names.reversed());
        Ok(serde_json::from_value(json)?)
    }
}

fn replace_strings(json: &mut Value, is_free_text: bool, in_text: &Redactor, in_names: &Redactor) {
    match json {
        Value::String(text) if is_free_text => *text = in_text.text(text),
        Value::String(name) => *name = in_names.text(name),
        Value::Array(items) => {
            for item in items {
                replace_strings(item, is_free_text, in_text, in_names);
            }
        }
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                replace_strings(&mut field, FREE_TEXT.contains(&key.as_str()), in_text, in_names);
                fields.insert(in_names.text(&key), field);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secrets(values: &[&str]) -> Secrets {
        let spellings = |value: &&str| Credential::spellings("KEY", value, scope_of_variable("KEY", value).unwrap());
        Secrets::new(values.iter().flat_map(spellings).collect())
    }

    #[test]
    fn a_word_goes_from_free_text_only_and_a_token_from_everywhere() {
        let token = "a1b2c3d4e5f6";
        let secrets = secrets(&["completed", "timed_out", token]);
        let record = json!({
            "outcome": "completed", "steps": [{"outcome": "timed_out", "notes": ["completed timed_out"]}],
            "hosts": {format!("{token}.test"): 1}, "loaded": [format!("/app/{token}")],
        });
        let masked = secrets.masked(&record);
        assert_eq!([&masked["outcome"], &masked["steps"][0]["outcome"]], ["completed", "timed_out"]);
        assert_eq!(masked["steps"][0]["notes"][0], format!("{} {}", mask_of("completed"), mask_of("timed_out")));
        assert!(!masked.to_string().contains(token));
        let unmasked = secrets.unmasked(masked).unwrap();
        assert_eq!([&unmasked["hosts"], &unmasked["loaded"]], [&record["hosts"], &record["loaded"]]);
    }

    #[test]
    fn a_credential_goes_however_json_or_an_address_spells_it() {
        let secrets = secrets(&["pass\"word-1\n2", "http://me:open-sesame@proxy.test/?sig=a1b2c3d4e5"]);
        let text = format!("{} open-sesame a1b2c3d4e5", json!("pass\"word-1\n2"));
        let masked = secrets.text.text(&text);
        assert!(["word", "sesame", "a1b2c3d4e5"].iter().all(|part| !masked.contains(part)), "{masked}");
        assert_eq!(masked.len(), text.len());
        assert_eq!(secrets.text.reversed().text(&masked), text);
    }
}
