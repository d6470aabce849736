//! Reads a text file that a user wrote.

use std::io::Read;
use std::path::Path;

use crate::error::{Error, Kind, Result};

/// The text of a UTF-8 file of at most `max_bytes`, without its byte order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    fs_err::File::open(path)
        .and_then(|file| file.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| Error::from(error).with_kind(Kind::Input))?;
    if bytes.len() as u64 > max_bytes {
        return Err(Error::input(format!("{name} is larger than the limit of {max_bytes} bytes")));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
        Error::input(format!("{name} is not UTF-8 text (line {line})")).hint("save it with the UTF-8 encoding")
    })?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())
}

/// Adds to a parser's error what pasting brought into `text`, which the parser's own words do not name.
pub fn blame_pasting(error: Error, text: &str) -> Error {
    let hint = text.lines().zip(1..).find_map(|(line, number)| {
        let what = if line.starts_with("```") {
            "is a Markdown fence: remove it"
        } else if line.contains('\u{a0}') {
            "has a no-break space: type an ordinary one"
        } else {
            return None;
        };
        Some(format!("line {number} {what}"))
    });
    Error { hint: hint.or(error.hint), ..error }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), bytes).unwrap();
        read_text(file.path(), 8)
    }

    #[test]
    fn drops_the_byte_order_mark() {
        assert_eq!(read("\u{feff}café".as_bytes()).unwrap(), "café");
    }

    #[test]
    fn names_the_cause_of_a_refusal() {
        assert!(read(b"123456789").unwrap_err().message.contains("limit of 8 bytes"));
        assert!(read(b"a\ncaf\xe9").unwrap_err().message.contains("not UTF-8 text (line 2)"));
    }
}
