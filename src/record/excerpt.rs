//! As much of a long text as a record keeps.

const ERROR_CHARS: usize = 500;

pub fn head(text: &str, chars: usize) -> String {
    text.chars().take(chars).collect()
}

/// The end of an error, which usually says most.
pub fn tail(text: &str) -> String {
    let excess = text.chars().count().saturating_sub(ERROR_CHARS);
    text.chars().skip(excess).collect()
}
