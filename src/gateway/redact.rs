//! Takes the real key out of what the provider sends back, however it is cut into chunks.

use crate::config::{RedactingStream, Redactor, Rule};

const MASK: &str = "[key]";
/// A shorter key is a placeholder such as `none`, and masking that word would corrupt the model's answers.
const MIN_KEY_BYTES_IN_ANSWERS: usize = 16;

fn redactor(key: &str) -> Redactor {
    Redactor::new(vec![Rule { text: key.into(), replacement: MASK.into(), is_word: false }])
}

pub fn for_answer(key: &str) -> RedactingStream {
    redactor(if key.len() < MIN_KEY_BYTES_IN_ANSWERS { "" } else { key }).stream()
}

pub fn redact(key: &str, text: &[u8]) -> Vec<u8> {
    redactor(key).bytes(text)
}

pub fn echoes(key: &str, text: &[u8]) -> bool {
    key.len() >= MIN_KEY_BYTES_IN_ANSWERS && redact(key, text) != text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_masked_in_errors_only() {
        assert_eq!(for_answer("none").push(b"none left"), b"none left");
        assert_eq!(redact("none", b"bad key none"), b"bad key [key]");
    }
}
