//! Compose's variable substitution: `$A`, `${A}`, `${A:-default}`, `${A:+other}`, `${A:?message}` and `$$`.

use crate::error::{Error, Result};

const MAX_NESTING: usize = 32;
const MAX_BYTES: usize = 1024 * 1024;

/// Whether the text says what to use when a variable is unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Given,
    Missing,
}

/// Gives a variable's value. Values are never interpolated again.
pub type Lookup<'a> = dyn FnMut(&str, Fallback) -> Option<String> + 'a;

/// An unset variable without a fallback becomes empty. Errors never quote the text, which may hold a secret.
pub fn interpolate(text: &str, lookup: &mut Lookup<'_>) -> Result<String> {
    expand(text, lookup, 0)
}

fn expand(mut text: &str, lookup: &mut Lookup<'_>, depth: usize) -> Result<String> {
    if depth > MAX_NESTING {
        return Err(Error::input(format!("variables are nested more than {MAX_NESTING} levels deep")));
    }
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        let (name, after_name) = split_name(after);
        text = if let Some(braced) = after.strip_prefix('{') {
            let end = closing_brace(braced).ok_or_else(|| malformed("`${` is never closed"))?;
            expanded.push_str(&substitute(&braced[..end], lookup, depth)?);
            &braced[end + 1..]
        } else if name.is_empty() {
            expanded.push('$');
            after.strip_prefix('$').unwrap_or(after)
        } else {
            expanded.push_str(&lookup(name, Fallback::Missing).unwrap_or_default());
            after_name
        };
        if expanded.len() > MAX_BYTES {
            return Err(Error::input(format!("a value grows beyond {} MiB", MAX_BYTES >> 20)));
        }
    }
    Ok(expanded + text)
}

fn substitute(expression: &str, lookup: &mut Lookup<'_>, depth: usize) -> Result<String> {
    let (name, rest) = split_name(expression);
    if name.is_empty() {
        return Err(malformed("`${` is not followed by a variable's name"));
    }
    if rest.is_empty() {
        return Ok(lookup(name, Fallback::Missing).unwrap_or_default());
    }
    let empty_is_unset = rest.starts_with(':');
    let mut rest = rest[usize::from(empty_is_unset)..].chars();
    let operator = rest.next();
    let word = rest.as_str();
    let fallback = match operator {
        Some('-' | '+') => Fallback::Given,
        Some('?') => Fallback::Missing,
        _ => {
            return Err(malformed(&format!(
                "`${{{name}` is followed by none of `}}`, `:-`, `-`, `:+`, `+`, `:?`, `?`"
            )));
        }
    };
    let value = lookup(name, fallback).filter(|value| !(empty_is_unset && value.is_empty()));
    match (operator, value) {
        (Some('+'), Some(_)) | (Some('-'), None) => expand(word, lookup, depth + 1),
        (Some('+'), None) => Ok(String::new()),
        (_, Some(value)) => Ok(value),
        (_, None) if word.is_empty() => Err(Error::input(format!("the variable {name} is required"))),
        (_, None) => Err(Error::input(format!("the variable {name} is required: {word}"))),
    }
}

fn malformed(fault: &str) -> Error {
    Error::input(fault).hint("write `$$` for a literal dollar sign")
}

fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return ("", text);
    }
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str) -> Result<String> {
        let vars = [("SET", "v"), ("EMPTY", ""), ("DOLLAR", "$SET")];
        interpolate(text, &mut |name, _| vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned()))
    }

    #[test]
    fn follows_the_rules_of_compose() {
        let cases = [
            ("$SET/${SET}x/$UNSET.", "v/vx/."),
            ("${EMPTY:-d} ${EMPTY-d} ${UNSET-d} ${SET:-d}", "d  d v"),
            ("${EMPTY:+o} ${EMPTY+o} ${UNSET+o} ${SET:+o}", " o  o"),
            ("${UNSET:-${EMPTY:-$SET}}!", "v!"),
            ("${UNSET:-{\"a\": 1}}", "{\"a\": 1}"),
            ("${EMPTY?no}${SET:?no}", "v"),
            ("$$SET $1 $(date) é$ $é $", "$SET $1 $(date) é$ $é $"),
            ("$DOLLAR", "$SET"),
        ];
        for (text, expected) in cases {
            assert_eq!(run(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn faults_are_named() {
        let deep = format!("{}{}", "${A:-".repeat(100), "}".repeat(100));
        let cases = [
            ("${EMPTY:?set it}", "EMPTY is required: set it"),
            ("${SET", "never closed"),
            ("${}", "variable's name"),
            ("${SET/a/b}", "`${SET` is followed"),
            ("${SETé}", "`${SET` is followed"),
            (&deep, "nested"),
        ];
        for (text, expected) in cases {
            assert!(run(text).unwrap_err().message.contains(expected), "{text}");
        }
    }

    #[test]
    fn doubling_dollars_protects_any_text_and_nothing_panics() {
        let pieces = ["$", "{", "}", ":", "-", "+", "?", "SET", "EMPTY", "é", " ", "1", "${"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            assert_eq!(run(&text.replace('$', "$$")).unwrap(), text);
            if let Ok(expanded) = run(&text) {
                assert_eq!(run(&format!("{text} $SET")).unwrap(), format!("{expanded} v"), "{text}");
            }
        }
    }
}
