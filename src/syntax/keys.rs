//! Tells a slip of a real key, and a key that would change a score, from any other key that a table does not define.

/// What a key may govern, with the words that suggest it.
const WEIGHTY_WORDS: [(&str, &str); 3] = [
    ("the network", "net network networks networking internet offline online egress firewall airgap airgapped hosts"),
    ("the time", "time timeout timeouts deadline budget duration interval sec secs seconds minutes hours continue"),
    (
        "the grading",
        "reward rewards grade grader grading score scoring verify verifier verification judge threshold feedback \
         checkpoint checkpoints",
    ),
];
/// A key with one of these only describes its task.
const DESCRIBING_WORDS: [&str; 3] = ["estimate", "estimated", "expected"];

/// What an unknown key or variable looks as if it governs, such as `the network`.
pub fn governs(key: &str) -> Option<&'static str> {
    let words = words_of(key);
    if words.iter().any(|word| DESCRIBING_WORDS.contains(&word.as_str())) {
        return None;
    }
    let is_suggested = |signs: &str| signs.split_whitespace().any(|sign| words.iter().any(|word| word == sign));
    WEIGHTY_WORDS.into_iter().find(|(_, signs)| is_suggested(signs)).map(|(what, _)| what)
}

/// In lower case. A capital after a small letter begins a word too.
fn words_of(key: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_small_letter = false;
    for c in key.chars() {
        if c.is_uppercase() && follows_small_letter {
            spaced.push(' ');
        }
        spaced.push(c);
        follows_small_letter = c.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase).collect()
}

/// The real key that `key` is most likely a slip of: another letter case, other separators, or a typo.
pub fn near_miss<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let key = fold(key);
    let distance = |real: &str| {
        let real = fold(real);
        let tolerated = match real.len() {
            0..=2 => 0,
            3..=7 => 1,
            _ => 2,
        };
        if real.len().abs_diff(key.len()) > 8 {
            return None;
        }
        // `timeout` and `timeout_seconds` for `timeout_sec`, `memory_gb` for `memory_mb`.
        let unit_differs = without_unit(&real) == without_unit(&key);
        let edits = strsim::osa_distance(&key, &real);
        (edits <= tolerated || unit_differs).then_some(edits)
    };
    known.iter().filter_map(|real| Some((distance(real)?, *real))).min().map(|(_, real)| real)
}

fn fold(key: &str) -> String {
    key.chars().filter(|c| !matches!(c, '_' | '-') && !c.is_whitespace()).flat_map(char::to_lowercase).collect()
}

fn without_unit(key: &str) -> &str {
    ["seconds", "secs", "sec", "minutes", "min", "ms", "mib", "mb", "gib", "gb"]
        .iter()
        .find_map(|unit| key.strip_suffix(unit))
        .unwrap_or(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weighty_word_counts_in_any_spelling_and_not_inside_another_word() {
        for (what, signs) in WEIGHTY_WORDS {
            for sign in signs.split_whitespace() {
                let capitalised = sign[..1].to_uppercase() + &sign[1..];
                let upper = sign.to_uppercase();
                for key in [sign.to_owned(), format!("no-{sign}"), format!("max{capitalised}"), format!("HB_{upper}_2")]
                {
                    assert_eq!(governs(&key), Some(what), "{key}");
                }
                for key in [format!("x{sign}y"), format!("expert_{sign}_estimate")] {
                    assert_eq!(governs(&key), None, "{key}");
                }
            }
        }
    }

    #[test]
    fn tells_slips_from_other_keys() {
        let known = ["allow_internet", "timeout_sec", "memory_mb", "cpus", "gpus", "env", "os"];
        for (key, real) in [
            ("allow_internett", Some("allow_internet")),
            ("allowInternet", Some("allow_internet")),
            ("ALLOW-INTERNET", Some("allow_internet")),
            ("timeout", Some("timeout_sec")),
            ("timeout_seconds", Some("timeout_sec")),
            ("memory_gb", Some("memory_mb")),
            ("cpu", Some("cpus")),
            ("evn", Some("env")),
            ("OS", Some("os")),
            ("id", None),
            ("restart_environment", None),
        ] {
            assert_eq!(near_miss(key, &known), real, "{key}");
        }
    }
}
