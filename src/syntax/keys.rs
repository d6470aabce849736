//! Tells a slip of a real key from any other key that a table does not define.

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
