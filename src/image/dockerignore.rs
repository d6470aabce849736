//! Docker's rules for `.dockerignore`, which the engine does not apply to an uploaded context.

use crate::error::{Error, Result};

#[derive(Default)]
pub struct Ignore {
    rules: Vec<Rule>,
}

struct Rule {
    /// The line started with `!`.
    exception: bool,
    tokens: Vec<Token>,
}

#[derive(PartialEq)]
enum Token {
    Literal(char),
    /// `?`
    One,
    /// `[a-z]` or `[^a-z]`
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    /// `*`, which stays inside one name.
    Many,
    /// `**/`: any number of whole folders.
    Folders,
    /// `**` at the end.
    Anything,
}

impl Ignore {
    pub fn parse(text: &str) -> Result<Self> {
        let mut rules = Vec::new();
        for (index, line) in text.lines().enumerate() {
            let pattern = line.trim();
            if line.starts_with('#') || pattern.is_empty() {
                continue;
            }
            let exception = pattern.starts_with('!');
            let pattern = pattern.strip_prefix('!').unwrap_or(pattern).trim();
            let tokens = tokenize(&clean(pattern)).filter(|_| !pattern.is_empty()).ok_or_else(|| {
                Error::input(format!("line {}: `{}` is not a valid pattern", index + 1, line.trim()))
                    .hint("close every `[`, and put a pattern after `!` and a character after `\\`")
            })?;
            rules.push(Rule { exception, tokens });
        }
        Ok(Self { rules })
    }

    /// The last rule that matches the path, or a folder above it, decides.
    pub fn excludes(&self, path: &str) -> bool {
        let path: Vec<char> = path.chars().collect();
        self.rules.iter().rev().find(|rule| rule.matches(&path)).is_some_and(|rule| !rule.exception)
    }

    /// Whether something inside an excluded folder could be let back in.
    pub fn has_exceptions(&self) -> bool {
        self.rules.iter().any(|rule| rule.exception)
    }
}

impl Rule {
    /// Tracks every position that the tokens so far can reach, so no pattern takes exponential time.
    fn matches(&self, path: &[char]) -> bool {
        let mut reached = vec![false; path.len() + 1];
        reached[0] = true;
        for token in &self.tokens {
            let before = std::mem::replace(&mut reached, vec![false; path.len() + 1]);
            let mut any_before = false;
            for end in 0..=path.len() {
                let last = end.checked_sub(1).map(|index| path[index]);
                let steps = |accepts: &dyn Fn(char) -> bool| last.is_some_and(accepts) && before[end - 1];
                reached[end] = match token {
                    Token::Literal(literal) => steps(&|c| c == *literal),
                    Token::One => steps(&|c| c != '/'),
                    Token::Class { negated, ranges } => {
                        steps(&|c| ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != *negated)
                    }
                    Token::Many => before[end] || (last.is_some_and(|c| c != '/') && reached[end - 1]),
                    Token::Folders => before[end] || (last == Some('/') && any_before),
                    Token::Anything => before[end] || any_before,
                };
                any_before |= before[end];
            }
        }
        (1..=path.len()).any(|end| reached[end] && path.get(end).is_none_or(|&next| next == '/'))
    }
}

/// Resolves `.` and `..`, and drops leading, trailing and doubled slashes.
fn clean(pattern: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in pattern.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|last| *last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    parts.join("/")
}

fn tokenize(pattern: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut rest = pattern.chars().peekable();
    while let Some(c) = rest.next() {
        tokens.push(match c {
            '*' if rest.next_if_eq(&'*').is_some() => {
                rest.next_if_eq(&'/');
                if rest.peek().is_some() { Token::Folders } else { Token::Anything }
            }
            '*' => Token::Many,
            '?' => Token::One,
            '\\' => Token::Literal(rest.next()?),
            '[' => {
                let negated = rest.next_if_eq(&'^').is_some();
                let mut ranges = Vec::new();
                while ranges.is_empty() || rest.next_if_eq(&']').is_none() {
                    let low = class_member(&mut rest)?;
                    let high = if rest.next_if_eq(&'-').is_some() { class_member(&mut rest)? } else { low };
                    ranges.push((low, high));
                }
                Token::Class { negated, ranges }
            }
            literal => Token::Literal(literal),
        });
    }
    // Docker reads `**` before plain text, as in `**.log`, as "ends with".
    let is_suffix = pattern.strip_prefix("**").is_some_and(|suffix| !suffix.starts_with('/'));
    if is_suffix && tokens[1..].iter().all(|token| matches!(token, Token::Literal(_))) {
        tokens[0] = Token::Anything;
    }
    Some(tokens)
}

fn class_member(rest: &mut impl Iterator<Item = char>) -> Option<char> {
    match rest.next()? {
        '\\' => rest.next(),
        ']' | '-' => None,
        member => Some(member),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_follow_docker_and_not_git() {
        let cases: &[(&str, &[&str], &[&str])] = &[
            ("*.log", &["a.log", "a.log/inner"], &["sub/a.log", "a.logs"]),
            ("**/*.tmp", &["a.tmp", "x/y/a.tmp"], &["a.tmpl"]),
            ("**.log", &["a.log", "x/a.log"], &["a.logs"]),
            ("private/", &["private", "private/key"], &["sub/private", "privateer"]),
            ("/a/./b/../c", &["a/c", "a/c/d"], &["a/b", "a"]),
            ("a/**", &["a/b", "a/b/c"], &["a", "ab"]),
            ("a/**/z", &["a/z", "a/b/c/z"], &["a/bz"]),
            ("*/temp?", &["x/temp1"], &["temp1", "x/y/temp1", "x/temp"]),
            ("[a-c]x\n[^a-y]y", &["bx", "zy"], &["dx", "ay"]),
            ("\\*\n{a,b}", &["*", "{a,b}"], &["a"]),
            ("*.md\n!README*.md\nREADME-secret.md", &["a.md", "README-secret.md"], &["README.md"]),
            ("*\n! src/keep", &["a", "src", "src/other"], &["src/keep", "src/keep/deep"]),
            ("!a\na", &["a"], &[]),
            (".\n/", &[], &["a", ".a"]),
            ("a\r\n# b\r\n  c  \r\n #d", &["a", "c", "#d"], &["# b", "b"]),
        ];
        for (text, excluded, kept) in cases {
            let ignore = Ignore::parse(text).unwrap();
            for path in *excluded {
                assert!(ignore.excludes(path), "{text:?} should exclude {path}");
            }
            for path in *kept {
                assert!(!ignore.excludes(path), "{text:?} should keep {path}");
            }
        }
    }

    #[test]
    fn a_broken_pattern_is_refused_by_line() {
        for pattern in ["[a", "[]", "a\\", "!"] {
            let error = Ignore::parse(&format!("fine\n{pattern}")).err().unwrap();
            assert!(error.message.starts_with("line 2"), "{error}");
        }
    }

    #[test]
    fn an_excluded_folder_takes_its_content_along_whatever_the_pattern() {
        let mut rng = fastrand::Rng::with_seed(11);
        let pieces = ["a", "b", "/", "*", "**", "?", "[", "]", "^", "-", "\\", ".", "é"];
        let mut excluded = 0;
        for _ in 0..5000 {
            let pattern: String = (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let Ok(ignore) = Ignore::parse(&pattern) else { continue };
            for folder in ["a", "ab/b", "é"].into_iter().filter(|folder| ignore.excludes(folder)) {
                assert!(ignore.excludes(&format!("{folder}/inner")), "{pattern}");
                excluded += 1;
            }
        }
        assert!(excluded > 100);
    }
}
