//! Replaces the build-time prefix that conda packages carry in their files.

use std::io::BufRead;

/// In a text file the replacement may change the length.
pub fn in_text(content: &[u8], placeholder: &[u8], prefix: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(content.len());
    let mut rest = content;
    while let Some(start) = find(rest, placeholder) {
        replaced.extend_from_slice(&rest[..start]);
        replaced.extend_from_slice(prefix);
        rest = &rest[start + placeholder.len()..];
    }
    replaced.extend_from_slice(rest);
    replaced
}

/// In a program every offset must stay, so each C string is shortened and padded with zeros.
/// `prefix` must be no longer than `placeholder`.
pub fn in_binary(content: &mut [u8], placeholder: &[u8], prefix: &[u8]) {
    let mut rest = content;
    while let Some(start) = find(rest, placeholder) {
        let length = rest[start..].iter().position(|&byte| byte == 0).unwrap_or(rest.len() - start);
        let (string, after) = rest[start..].split_at_mut(length);
        let mut replaced = in_text(string, placeholder, prefix);
        replaced.resize(length, 0);
        string.copy_from_slice(&replaced);
        rest = after;
    }
}

fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    let (&first, tail) = needle.split_first()?;
    let mut rest = haystack;
    // `skip_until` is the standard library's only way to memchr, and these files reach 30 MB.
    while rest.skip_until(first).is_ok_and(|skipped| skipped > 0) {
        let start = haystack.len() - rest.len() - 1;
        if haystack[start] == first && rest.starts_with(tail) {
            return Some(start);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_has_every_occurrence_replaced() {
        assert_eq!(
            in_text(b"#!/build/bin/sh\n/bui //build", b"/build", b"/opt/lhtb"),
            b"#!/opt/lhtb/bin/sh\n/bui //opt/lhtb"
        );
    }

    #[test]
    fn a_c_string_is_padded_at_its_end() {
        let mut content = *b"x\0/build/a:/build/b\0kept\0/build";
        in_binary(&mut content, b"/build", b"/usr");
        assert_eq!(&content, b"x\0/usr/a:/usr/b\0\0\0\0\0kept\0/usr\0\0");
    }

    #[test]
    fn every_string_of_a_binary_reads_as_its_replaced_text_at_its_old_offset() {
        let mut rng = fastrand::Rng::with_seed(7);
        let pieces = ["/build", "/", "/bui", "ld", "\0", "lib"];
        for _ in 0..2000 {
            let text: String = (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let mut content = text.clone().into_bytes();
            in_binary(&mut content, b"/build", b"/usr");
            let mut offset = 0;
            for string in text.split('\0') {
                let read = content[offset..].split(|&byte| byte == 0).next().unwrap();
                assert_eq!(read, string.replace("/build", "/usr").as_bytes(), "{text:?}");
                offset += string.len() + 1;
            }
        }
    }
}
