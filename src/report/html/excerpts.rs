//! Shortens the wakes' texts as far as it takes to keep a page under 10 MB.

use crate::record::Wake;
use crate::report::Job;

const PAGE_BYTES: usize = 9_500_000;

/// The most that an escaped character takes, as in `&#34;`.
const ESCAPE_BYTES: usize = 5;

pub struct Excerpt {
    pub commands: String,
    pub message: String,
    pub error: String,
    pub is_cut: bool,
}

/// How many bytes of the page each of a wake's texts may take.
#[derive(Clone, Copy)]
pub struct Allowance(usize);

impl Allowance {
    pub const NOTHING: Self = Self(0);
    pub const EVERYTHING: Self = Self(usize::MAX);

    /// `bare_bytes` is the size of the page under [`Self::NOTHING`].
    pub fn of(job: &Job, bare_bytes: usize) -> Self {
        let wakes = job.trials().flat_map(|trial| &trial.record).flat_map(|record| record.wakes());
        let sizes = wakes.flat_map(texts).map(|text| text.bytes().map(escaped_size).sum());
        Self::sharing(PAGE_BYTES.saturating_sub(bare_bytes), sizes.collect())
    }

    /// Short texts stay whole, and the long ones share what is left.
    fn sharing(mut room: usize, mut sizes: Vec<usize>) -> Self {
        sizes.sort_unstable();
        for (index, size) in sizes.iter().enumerate() {
            let share = room / (sizes.len() - index);
            if *size > share {
                return Self(share);
            }
            room -= size;
        }
        Self::EVERYTHING
    }

    pub fn excerpt(self, wake: &Wake) -> Excerpt {
        let mut is_cut = false;
        let [commands, message, error] = texts(wake).map(|mut text| {
            let mut used = 0;
            let overflow = text.bytes().position(|byte| {
                used += escaped_size(byte);
                used > self.0
            });
            if let Some(end) = overflow {
                text.truncate(text.floor_char_boundary(end));
                text.push('…');
                is_cut = true;
            }
            console::strip_ansi_codes(&text).into_owned()
        });
        Excerpt { commands, message, error, is_cut }
    }
}

fn texts(wake: &Wake) -> [String; 3] {
    let commands = Vec::from_iter(wake.commands.iter().map(|command| format!("$ {command}"))).join("\n");
    [commands, wake.last_message.clone().unwrap_or_default(), wake.error.clone().unwrap_or_default()]
}

fn escaped_size(byte: u8) -> usize {
    if matches!(byte, b'<' | b'>' | b'&' | b'"' | b'\'') { ESCAPE_BYTES } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_share_what_short_ones_leave() {
        assert_eq!(Allowance::sharing(100, vec![500, 10, 0, 60]).0, 45);
        assert_eq!(Allowance::sharing(100, vec![40, 60]).0, usize::MAX);
    }

    #[test]
    fn a_text_is_cut_between_characters_by_its_escaped_size() {
        let wake = Wake { last_message: Some("<äö".into()), ..Wake::default() };
        assert_eq!([8, 9].map(|bytes| Allowance(bytes).excerpt(&wake).message), ["<ä…", "<äö"]);
    }
}
