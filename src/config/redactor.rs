//! Replaces known texts in bytes, however those are cut into chunks.

use std::ffi::OsString;
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

const READ_BYTES: usize = 64 << 10;
/// Enough for the `\n` with which JSON ends a line.
const CONTEXT_BYTES: usize = 2;

#[derive(Clone)]
pub struct Rule {
    pub text: Vec<u8>,
    pub replacement: Vec<u8>,
    /// It is replaced only where it is no part of a longer name, and no key or tag of JSON.
    pub is_word: bool,
}

/// The default replaces nothing.
#[derive(Clone, Default)]
pub struct Redactor(Option<Arc<Rules>>);

struct Rules {
    all: Vec<Rule>,
    finder: AhoCorasick,
}

/// One run of chunks through a redactor.
pub struct RedactingStream {
    redactor: Redactor,
    /// The last bytes that were given out, and then those that could be the start of a text.
    buffer: Vec<u8>,
    context: usize,
}

impl Redactor {
    pub fn new(mut all: Vec<Rule>) -> Self {
        all.retain(|rule| !rule.text.is_empty());
        if all.is_empty() {
            return Self::default();
        }
        let mut builder = AhoCorasick::builder();
        let finder = builder.match_kind(MatchKind::LeftmostLongest).build(all.iter().map(|rule| &rule.text));
        Self(Some(Arc::new(Rules { finder: finder.expect("variables are far below its limits"), all })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Undoes what this one does.
    pub fn reversed(&self) -> Self {
        let swap =
            |rule: &Rule| Rule { text: rule.replacement.clone(), replacement: rule.text.clone(), is_word: false };
        Self::new(self.0.iter().flat_map(|rules| &rules.all).map(swap).collect())
    }

    pub fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.replace(bytes, 0, bytes.len()).0
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn path(&self, path: &Path) -> PathBuf {
        OsString::from_vec(self.bytes(path.as_os_str().as_bytes())).into()
    }

    /// Whether `reader` has any of the texts, even within a longer word.
    pub fn finds_any(&self, reader: impl Read) -> io::Result<bool> {
        let Some(rules) = &self.0 else { return Ok(false) };
        let finder = AhoCorasick::new(rules.all.iter().map(|rule| &rule.text)).map_err(io::Error::other)?;
        Ok(finder.stream_find_iter(reader).next().transpose()?.is_some())
    }

    pub fn stream(&self) -> RedactingStream {
        RedactingStream { redactor: self.clone(), buffer: Vec::new(), context: 0 }
    }

    pub fn reader<R: Read>(&self, inner: R) -> impl Read + use<R> {
        RedactingReader { inner, stream: self.stream(), ready: Cursor::default(), has_ended: false }
    }

    /// Of `bytes` from `start` on, with the texts that begin before `settled`. Also returns how far that went.
    fn replace(&self, bytes: &[u8], start: usize, settled: usize) -> (Vec<u8>, usize) {
        let mut clean = Vec::with_capacity(bytes.len());
        let mut done = start;
        if let Some(rules) = &self.0 {
            let input = aho_corasick::Input::new(bytes).range(start..);
            for found in rules.finder.find_iter(input).take_while(|found| found.start() < settled) {
                let rule = &rules.all[found.pattern()];
                let is_replaced = !rule.is_word || stands_alone(&bytes[..found.start()], &bytes[found.end()..]);
                clean.extend_from_slice(&bytes[done..found.start()]);
                clean.extend_from_slice(if is_replaced { &rule.replacement } else { &rule.text });
                done = found.end();
            }
        }
        let end = done.max(settled);
        clean.extend_from_slice(&bytes[done..end]);
        (clean, end)
    }

    /// Where the first text could begin that the next chunk may go on with.
    fn first_open_place(&self, bytes: &[u8], start: usize) -> usize {
        let Some(rules) = &self.0 else { return bytes.len() };
        let earliest = bytes.len().saturating_sub(rules.finder.max_pattern_len()).max(start);
        let is_open = |&place: &usize| rules.all.iter().any(|rule| rule.text.starts_with(&bytes[place..]));
        (earliest..bytes.len()).find(is_open).unwrap_or(bytes.len())
    }
}

fn stands_alone(before: &[u8], after: &[u8]) -> bool {
    let is_of_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let follows_escape = matches!(before, [.., b'\\', b'n' | b'r' | b't']);
    let joins_left = !follows_escape && before.last().is_some_and(|byte| is_of_name(byte) || *byte == b'.');
    let joins_right = after.first().is_some_and(is_of_name);
    let is_tag = before.last() == Some(&b'"') && matches!(after.first(), Some(b'"' | b'.'));
    !joins_left && !joins_right && !is_tag
}

impl RedactingStream {
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        if self.redactor.is_empty() {
            return chunk.to_vec();
        }
        self.buffer.extend_from_slice(chunk);
        self.give_out(self.redactor.first_open_place(&self.buffer, self.context))
    }

    /// What was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        self.give_out(self.buffer.len())
    }

    fn give_out(&mut self, settled: usize) -> Vec<u8> {
        let (clean, end) = self.redactor.replace(&self.buffer, self.context, settled);
        self.context = end.min(CONTEXT_BYTES);
        self.buffer.drain(..end - self.context);
        clean
    }
}

struct RedactingReader<R> {
    inner: R,
    stream: RedactingStream,
    ready: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<R: Read> Read for RedactingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stream.redactor.is_empty() {
            return self.inner.read(buffer);
        }
        while !self.has_ended && self.ready.position() == self.ready.get_ref().len() as u64 {
            let mut chunk = vec![0; READ_BYTES];
            let length = self.inner.read(&mut chunk)?;
            self.has_ended = length == 0;
            let clean = if self.has_ended { self.stream.finish() } else { self.stream.push(&chunk[..length]) };
            self.ready = Cursor::new(clean);
        }
        self.ready.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        let rule = |text: &str, replacement: &str, is_word| Rule {
            text: text.into(),
            replacement: replacement.into(),
            is_word,
        };
        Redactor::new(vec![
            rule("sk-sk-01", "<key>", false),
            rule("sk-sk-0123", "<long>", false),
            rule("postgres", "<word>", true),
        ])
    }

    #[test]
    fn any_cut_gives_the_same_text_and_it_can_be_undone() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = ["sk-sk-01", "23", "sk-", "s", "postgres", "post", "\"", " ", "\\n", ".", "\n"];
        let redactor = redactor();
        for _ in 0..2000 {
            let text = String::from_iter((0..12).map(|_| random.choice(pieces).unwrap()));
            let mut stream = redactor.stream();
            let mut clean = Vec::from_iter(text.as_bytes().chunks(random.usize(1..30)).flat_map(|it| stream.push(it)));
            clean.extend(stream.finish());
            let clean = String::from_utf8(clean).unwrap();
            assert_eq!(clean, redactor.text(&text));
            assert!(!clean.contains("sk-sk-01"), "{clean}");
            assert_eq!(io::read_to_string(redactor.reversed().reader(clean.as_bytes())).unwrap(), text);
        }
    }

    #[test]
    fn a_word_is_replaced_in_prose_and_not_in_names_keys_or_tags() {
        for prose in ["postgres", "PGPASSWORD=postgres\n", r#""out":"a\npostgres\n""#, "is postgres."] {
            assert!(!redactor().text(prose).contains("postgres"), "{prose}");
        }
        for name in ["postgresql", "my_postgres", r#"{"postgres":1}"#, "item.postgres", r#""postgres.started""#] {
            assert_eq!(redactor().text(name), name);
        }
    }

    #[test]
    fn a_line_is_not_held_back() {
        assert_eq!(redactor().stream().push(b"sk-sk\n"), b"sk-sk\n");
    }
}
