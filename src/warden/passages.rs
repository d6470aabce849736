//! Finds known passages in a text, however it has been quoted, escaped, indented or wrapped since.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::Path;

const FILTER_BITS: u32 = 18;
const MAX_FILE_BYTES: u64 = 16 << 20;
const BYTES_THAT_SHOW_THE_KIND: u64 = 4096;

/// The letters and digits of a text, in lower case. All of UTF-8 beyond ASCII counts as letters.
pub fn letters(text: &[u8]) -> Vec<u8> {
    let mut letters = Vec::with_capacity(text.len());
    let mut index = 0;
    while let Some(&byte) = text.get(index) {
        index += 1;
        if byte.is_ascii_alphanumeric() || byte >= 0x80 {
            letters.push(byte.to_ascii_lowercase());
        } else if byte == b'\\' {
            index += match text[index..] {
                [b'n' | b'r' | b't', ..] => 1,
                [b'u', b'0', b'0', ..] => 5,
                _ => 0,
            };
        }
    }
    letters
}

/// The start of a regular file, unless it is a binary one.
pub fn text_of_file(path: &Path) -> Option<Vec<u8>> {
    let mut file = std::fs::File::open(path).ok()?;
    let mut text = Vec::new();
    file.by_ref().take(BYTES_THAT_SHOW_THE_KIND).read_to_end(&mut text).ok()?;
    if text.contains(&0) {
        return None;
    }
    file.take(MAX_FILE_BYTES).read_to_end(&mut text).ok()?;
    Some(text)
}

/// Whether it is a loose object or a pack, in a repository of any name.
pub fn holds_git_objects(path: &Path) -> bool {
    let is_hexadecimal = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
    match Vec::from_iter(path.iter().filter_map(|name| name.to_str()))[..] {
        [.., "objects", "pack", name] => name.ends_with(".pack"),
        [.., "objects", start, rest] => start.len() == 2 && rest.len() >= 38 && is_hexadecimal(rest),
        _ => false,
    }
}

pub struct Passages {
    /// Each as its `letters`.
    pub all: Vec<Vec<u8>>,
    indices: HashMap<Vec<u8>, usize>,
    /// The lengths of those that start alike.
    lengths: HashMap<u64, BTreeSet<usize>>,
    /// Spares most places a look into `lengths`.
    may_start: Vec<bool>,
}

impl Passages {
    /// Each has at least eight letters.
    pub fn new(all: Vec<Vec<u8>>) -> Self {
        let mut lengths = HashMap::<_, BTreeSet<_>>::new();
        let mut may_start = vec![false; 1 << FILTER_BITS];
        for passage in &all {
            let start = passage.iter().take(8).fold(0, |start, &byte| start << 8 | u64::from(byte));
            lengths.entry(start).or_default().insert(passage.len());
            may_start[place_in_filter(start)] = true;
        }
        Self { indices: all.iter().cloned().zip(0..).collect(), all, lengths, may_start }
    }

    /// The indices of those that `text` holds.
    pub fn find_in(&self, text: &[u8]) -> BTreeSet<usize> {
        let letters = letters(text);
        let mut found = BTreeSet::new();
        let mut last_eight = 0;
        for (index, &byte) in letters.iter().enumerate() {
            last_eight = last_eight << 8 | u64::from(byte);
            if !self.may_start[place_in_filter(last_eight)] {
                continue;
            }
            for length in self.lengths.get(&last_eight).into_iter().flatten() {
                let start = index.saturating_sub(7);
                found.extend(letters.get(start..start + length).and_then(|passage| self.indices.get(passage)));
            }
        }
        found
    }
}

fn place_in_filter(start: u64) -> usize {
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}
