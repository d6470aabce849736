//! Which of the values that came from the host are credentials, and where each may be masked. Pure.
//!
//! A task's own values never come here.

use reqwest::Url;

/// Masking a shorter value, such as the `4096` of `MAX_TOKENS`, would only damage logs.
const MIN_BYTES: usize = 8;
/// A few words of this length may be a passphrase, and a shorter key such as `not-needed` is a placeholder.
const LONG_BYTES: usize = 16;
const MAX_WORD_BYTES: usize = 20;

/// Anywhere in a name. The first six are Harbor's.
const TELLING_PARTS: [&str; 9] =
    ["KEY", "SECRET", "TOKEN", "PASSWORD", "CREDENTIAL", "AUTH", "PASSWD", "PASSPHRASE", "COOKIE"];
/// At the end of a name, after an underscore.
const TELLING_ENDS: [&str; 3] = ["PASS", "PAT", "PWD"];
/// How well-known services start their tokens.
const TOKEN_STARTS: [&str; 10] = ["sk-", "sk_", "ghp_", "gho_", "github_pat_", "glpat-", "hf_", "xox", "AKIA", "AIza"];
const DESCRIBING_ENDS: [&str; 9] = ["MODEL", "IMAGE", "TAG", "VERSION", "BRANCH", "NAME", "REGION", "MODE", "DATASET"];

/// Where a credential is masked. Each scope takes in those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// In logs and messages, where it stands alone. It may be an ordinary word elsewhere.
    Text,
    /// Also in the content of artifacts and checkpoints.
    Work,
    /// Also in names and keys, which cannot hold it by chance.
    Names,
}

#[derive(PartialEq)]
enum Shape {
    Word,
    Phrase,
    Random,
}

/// For the value of a host's variable.
pub fn scope_of_variable(name: &str, value: &str) -> Option<Scope> {
    let value = value.trim();
    let is_fraction = value.contains('.') && value.parse::<f64>().is_ok();
    if value.len() < MIN_BYTES || is_fraction {
        return None;
    }
    let is_telling = is_telling(name) || has_password(value);
    if !is_telling && is_path(value) {
        return None;
    }
    match shape(value) {
        Shape::Random => Some(Scope::Names),
        // No name has so long a mix by chance.
        Shape::Phrase if is_telling && value.len() > MAX_WORD_BYTES && switches(value) > 1 => Some(Scope::Names),
        Shape::Phrase if is_telling => Some(Scope::Work),
        Shape::Word if is_telling => Some(Scope::Text),
        Shape::Phrase if may_be_passphrase(name, value) => Some(Scope::Text),
        Shape::Phrase | Shape::Word => None,
    }
}

/// For a value that a flag or a job file spells out. Most of those are plain settings.
pub fn scope_of_literal(name: &str, value: &str) -> Option<Scope> {
    let scope = scope_of_variable(name, value)?;
    let is_token = scope == Scope::Names && !value.trim().contains(' ');
    (is_token || is_telling(name) || has_password(value)).then_some(scope)
}

/// A local server takes any key, so one of a word or two is none.
pub fn scope_of_key(value: &str) -> Option<Scope> {
    match scope_of_variable("KEY", value)? {
        Scope::Names => Some(Scope::Names),
        Scope::Work if value.len() >= LONG_BYTES => Some(Scope::Work),
        Scope::Work | Scope::Text => None,
    }
}

/// Whether a job's folder may hold only its digest. That is so even if it is too short to be masked.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    is_telling(name) || scope_of_variable(name, value).is_some()
}

pub fn is_secret_literal(name: &str, value: &str) -> bool {
    is_telling(name) || scope_of_literal(name, value).is_some()
}

pub fn is_telling(name: &str) -> bool {
    let name = name.to_uppercase();
    let has_telling_end = name.rsplit_once('_').is_some_and(|(_, end)| TELLING_ENDS.contains(&end));
    has_telling_end || TELLING_PARTS.iter().any(|part| name.contains(part))
}

fn has_password(value: &str) -> bool {
    Url::parse(value).is_ok_and(|url| url.password().is_some())
}

fn is_path(value: &str) -> bool {
    value.starts_with('/') && parts(value).all(|part| part.len() <= MAX_WORD_BYTES)
}

fn may_be_passphrase(name: &str, value: &str) -> bool {
    let end = name.rsplit('_').next().unwrap_or_default().to_uppercase();
    value.len() >= LONG_BYTES && !value.contains("://") && !DESCRIBING_ENDS.contains(&end.as_str())
}

fn parts(value: &str) -> impl Iterator<Item = &str> {
    value.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty())
}

fn shape(value: &str) -> Shape {
    let has_both_cases = value.contains(char::is_uppercase) && value.contains(char::is_lowercase);
    let is_jumbled = has_both_cases && !value.contains(' ') && switches(value) >= 6;
    let starts_like_token = value.len() > MAX_WORD_BYTES && TOKEN_STARTS.iter().any(|start| value.starts_with(start));
    if is_jumbled || starts_like_token || parts(value).any(is_random) {
        return Shape::Random;
    }
    let is_of_one_kind = value.chars().all(char::is_alphabetic) || value.chars().all(char::is_numeric);
    if is_of_one_kind && value.chars().count() < LONG_BYTES { Shape::Word } else { Shape::Phrase }
}

fn is_random(part: &str) -> bool {
    if part.len() < MIN_BYTES {
        return false;
    }
    let digits = part.bytes().filter(u8::is_ascii_digit).count();
    if digits == part.len() {
        return part.len() >= LONG_BYTES;
    }
    if digits > 0 {
        return part.len() >= 12 || switches(part) >= 2;
    }
    let lower = part.to_lowercase();
    let consonants = Vec::from_iter(lower.split(['a', 'e', 'i', 'o', 'u', 'y']).map(str::len));
    let vowels = consonants.len() - 1;
    let is_unspeakable = consonants.iter().any(|&run| run > 6) || (part.len() >= 12 && vowels * 6 < part.len());
    part.len() > MAX_WORD_BYTES || switches(part) >= 3 || is_unspeakable
}

/// How often a digit and a letter meet, or a capital follows a small letter.
fn switches(text: &str) -> usize {
    let is_switch = |pair: &&[u8]| {
        let are_alphanumeric = pair.iter().all(u8::is_ascii_alphanumeric);
        let changes_kind = pair[0].is_ascii_digit() != pair[1].is_ascii_digit();
        let changes_case = pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        are_alphanumeric && (changes_kind || changes_case)
    };
    text.as_bytes().windows(2).filter(is_switch).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_a_credential_under_any_name() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabets = [
            "0123456789abcdef",
            "abcdefghijklmnopqrstuvwxyz",
            "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
            "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        ];
        for _ in 0..5000 {
            let alphabet = random.choice(alphabets).unwrap().as_bytes();
            let body = String::from_iter((0..random.usize(24..60)).map(|_| *random.choice(alphabet).unwrap() as char));
            let token = format!("{}{body}", random.choice(["", "ghp_", "sk-", "https://host.test/hook/"]).unwrap());
            let name = random.choice(["GH", "MODEL", "SERVICE_NAME", "X", "HF_TOKEN"]).unwrap();
            assert_eq!(scope_of_variable(name, &token), Some(Scope::Names), "{name}={token}");
            assert!(is_secret_literal(name, &token) && scope_of_key(&token).is_some(), "{name}={token}");
        }
    }

    #[test]
    fn no_word_of_the_manual_is_masked_outside_logs_under_any_name() {
        let manual = [include_str!("../../docs/architecture.md"), include_str!("../../docs/grading.md")].concat();
        let words = manual.split(|c: char| !c.is_alphanumeric()).filter(|word| word.chars().all(char::is_lowercase));
        for word in words.chain(["postgres", "anything", "strengths", "EMPTY", "Password"]) {
            assert!(scope_of_variable("DB_PASSWORD", word) <= Some(Scope::Text), "{word}");
            assert_eq!(scope_of_variable("JUDGE", word), None, "{word}");
            assert_eq!(scope_of_key(word), None, "{word}");
        }
    }

    #[test]
    fn settings_are_no_credentials_and_passwords_are() {
        for (name, value, scope) in [
            ("JUDGE_MODEL", "claude-opus-4-1-20250805", None),
            ("JUDGE_MODEL", "Qwen/Qwen3-235B-A22B-Instruct", None),
            ("JUDGE", "gpt-5.6-sol", None),
            ("JUDGE_URL", "http://judge.internal:8000/v1", None),
            ("DATA", "/tmp/tmpab3x9f2k/data", None),
            ("AUTH_THRESHOLD", "0.333333333", None),
            ("LOGIN", "correct-horse-battery", Some(Scope::Text)),
            ("DB_PASS", "hunter22", Some(Scope::Work)),
            ("DEPLOY", "sk-7cj-x30a-eofGm-u-mcsHLuws", Some(Scope::Names)),
            ("DEPLOY_KEY", "t7cj-x30a-eofGm-u-mcsHLuws", Some(Scope::Names)),
            ("AUTH_MODE", "client-credentials-flow", Some(Scope::Work)),
            ("PROXY", "http://me:open-sesame@proxy.test", Some(Scope::Work)),
        ] {
            assert_eq!(scope_of_variable(name, value), scope, "{name}={value}");
        }
    }
}
