//! Of the user's settings for pip, those that say where packages come from.
//!
//! The others are about the user's own installs. `require-virtualenv`, `user`, `constraint` and their like would stop ours.

use crate::syntax::Vars;

const PREFIX: &str = "PIP_";
pub const CONFIG_FILE: &str = "PIP_CONFIG_FILE";
const ABOUT_SOURCES: [&str; 16] = [
    "index-url",
    "pypi-url",
    "extra-index-url",
    "no-index",
    "find-links",
    "trusted-host",
    "proxy",
    "cert",
    "client-cert",
    "keyring-provider",
    "timeout",
    "default-timeout",
    "retries",
    "resume-retries",
    "use-feature",
    "use-deprecated",
];

pub fn is_setting(variable: &str) -> bool {
    variable.starts_with(PREFIX)
}

/// As variables, for pip's command `action`. `listing` is what `pip config list` prints of the user's files.
pub fn about_sources(listing: &str, environment: &Vars, action: &str) -> Vars {
    let in_section = |section: &str| {
        let lines = listing.lines().filter_map(|line| line.strip_prefix(section)?.strip_prefix('.')?.split_once('='));
        Vec::from_iter(lines.map(|(key, value)| (key.to_owned(), unquoted(value))))
    };
    let of_environment = environment.iter().filter_map(|(name, value)| {
        let key = name.strip_prefix(PREFIX)?.to_lowercase().replace('_', "-");
        Some((key, value.clone()))
    });
    // Many users name their index only for `install`, since they never download.
    let sections = ["global", "install", action].into_iter().flat_map(in_section);
    let kept =
        sections.chain(of_environment).filter(|(key, value)| ABOUT_SOURCES.contains(&&**key) && !value.is_empty());
    kept.map(|(key, value)| (format!("{PREFIX}{}", key.to_uppercase().replace('-', "_")), value)).collect()
}

/// Pip prints each value as Python writes a string.
fn unquoted(value: &str) -> String {
    let mut characters = value.get(1..value.len().saturating_sub(1)).unwrap_or_default().chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        text.extend(match character {
            '\\' => characters.next().map(|escaped| if "nrt".contains(escaped) { ' ' } else { escaped }),
            plain => Some(plain),
        });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_goes_over_the_commands_section_and_that_over_the_global_one() {
        let listing = r#"download.cert='/of/download'
global.cert='/of/global'
global.find-links='\n/one\n/it\'s'
global.require-virtualenv='true'
global.retries='1'
global.timeout='5'
install.index-url="https://a.test/?a='b'"
install.user='true'
list.proxy='unused'"#;
        let environment = [("PIP_TIMEOUT", "9"), ("PIP_RETRIES", ""), ("PIP_CONSTRAINT", "/c"), ("PROXY", "other")];
        let expected = [
            ("PIP_CERT", "/of/download"),
            ("PIP_FIND_LINKS", " /one /it's"),
            ("PIP_INDEX_URL", "https://a.test/?a='b'"),
            ("PIP_RETRIES", "1"),
            ("PIP_TIMEOUT", "9"),
        ];
        let vars = |pairs: &[(&str, &str)]| Vars::from_iter(pairs.iter().map(|it| (it.0.to_owned(), it.1.to_owned())));
        assert_eq!(about_sources(listing, &vars(&environment), "download"), vars(&expected));
    }
}
