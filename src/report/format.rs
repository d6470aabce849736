//! Numbers, names and untrusted text, as people read them.

use serde::Serialize;

use crate::record::{Conditions, Hosts, Requests, Spend};

/// Stands for a value that does not exist.
pub const NONE: &str = "-";

pub fn or_none(value: Option<impl ToString>) -> String {
    value.map_or_else(|| NONE.to_owned(), |value| value.to_string())
}

pub fn reward(reward: Option<f64>) -> String {
    or_none(reward.map(|reward| format!("{reward:.4}")))
}

pub fn signed(difference: f64) -> String {
    format!("{difference:+.4}")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn cost(usd: Option<f64>) -> String {
    or_none(usd.map(|usd| format!("${usd:.2}")))
}

/// Of one call.
pub fn small_cost(usd: Option<f64>) -> String {
    or_none(usd.map(|usd| format!("${usd:.4}")))
}

pub fn tokens(count: u64) -> String {
    match count {
        0 => NONE.to_owned(),
        1..1_000 => count.to_string(),
        1_000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1}M", count as f64 / 1e6),
        _ => format!("{:.2}B", count as f64 / 1e9),
    }
}

/// For a sentence, where a dash would not read.
pub fn tokens_or_zero(count: u64) -> String {
    if count == 0 { "0".to_owned() } else { tokens(count) }
}

/// Such as `1.2M tokens and $3.40`.
pub fn spend(spend: Spend) -> String {
    let price = spend.cost_usd.map(|usd| format!(" and {}", cost(Some(usd)))).unwrap_or_default();
    format!("{} tokens{price}", tokens_or_zero(spend.usage.total()))
}

pub fn bytes(count: u64) -> String {
    match count {
        ..1_000 => format!("{count} B"),
        1_000..999_950 => format!("{:.1} kB", count as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1} MB", count as f64 / 1e6),
        _ => format!("{:.2} GB", count as f64 / 1e9),
    }
}

pub fn duration(seconds: Option<f64>) -> String {
    or_none(seconds.map(|seconds| match seconds.round() as u64 {
        ..10 => format!("{:.1}s", seconds.max(0.0)),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of a list that may be long.
pub fn some(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let first = Vec::from_iter(names.iter().take(SHOWN).map(AsRef::as_ref)).join(", ");
    if names.len() > SHOWN { format!("{first} and {} more", names.len() - SHOWN) } else { first }
}

/// The parts that are present.
pub fn joined(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join(separator)
}

/// As one word for a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// The name under which the job's files store an enum's variant.
pub fn variant(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

pub fn words(value: impl Serialize) -> String {
    variant(value).replace('_', " ")
}

/// The start of a text, without its colours.
pub fn shortened(text: &str, chars: usize) -> String {
    let text = console::strip_ansi_codes(text);
    text.char_indices().nth(chars).map_or_else(|| text.to_string(), |(end, _)| format!("{}…", &text[..end]))
}

/// One line that cannot move a terminal's cursor or change its state.
pub fn printable(text: &str) -> String {
    let harmless = |c: char| match c {
        '\n' | '\r' | '\t' => ' ',
        // These change the direction of writing.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        c if c.is_control() => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    console::strip_ansi_codes(text).chars().map(harmless).collect()
}

/// The same for a text of several lines, which keeps its tabs.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| Vec::from_iter(line.split('\t').map(printable)).join("\t") + "\n";
    text.lines().map(line).collect()
}

pub fn conditions(conditions: &Conditions) -> String {
    let Conditions { engine, store, rootless, open_files, unenforced_limits } = conditions;
    let mut parts = vec![format!("Docker {engine} on {store}")];
    if *rootless {
        parts.push("rootless".to_owned());
    }
    parts.extend(open_files.map(|(soft, _)| format!("up to {soft} open files")));
    parts.extend(unenforced_limits.iter().map(|limit| format!("`{limit}` not enforced")));
    parts.join(", ")
}

/// A line for those that were allowed, and one for those that were refused.
pub fn hosts(hosts: &Hosts) -> Vec<String> {
    let line = |verdict: &str, count: fn(&Requests) -> u64| {
        let names = Vec::from_iter(hosts.0.iter().filter(|(_, it)| count(it) > 0).map(|(host, _)| host.clone()));
        (!names.is_empty()).then(|| format!("{verdict} {}", some(&names)))
    };
    [line("allowed", |it| it.allowed), line("refused", |it| it.refused)].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_change_where_rounding_would_overflow_them() {
        assert_eq!([999, 999_949, 999_950, 1_234_000_000].map(tokens), ["999", "999.9k", "1.0M", "1.23B"]);
        let shown = [0.26, 59.6, 3599.7, 5400.0].map(|seconds| duration(Some(seconds)));
        assert_eq!(shown, ["0.3s", "1m 00s", "1h 00m", "1h 30m"]);
    }

    #[test]
    fn no_mix_of_escapes_survives() {
        assert_eq!(printable("\x1b[31mréd\x1b[0m\tend"), "réd end");
        let pieces = ["\x1b", "[", "]", "2J", "0;title", "\x07", "\u{9b}", "\r", "\x08", "\u{202e}", "é", "\\"];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let text: String = (0..12).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(!printable(&text).contains(|it: char| it.is_control() || it == '\u{202e}'), "{text:?}");
        }
    }
}
