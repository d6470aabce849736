//! The little of a shell that the scripts of the tests use. Operators must stand between spaces.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::world::Container;

pub struct Statement {
    /// It runs only after a success (`&&`) or only after a failure (`||`).
    pub needs_success: Option<bool>,
    pub words: Vec<String>,
    pub in_background: bool,
}

pub enum Effect {
    Status(u64),
    Exit(u64),
    Sleep(Duration),
    /// It is for the test's hooks to run.
    Program,
}

pub fn parse(script: &str) -> Vec<Statement> {
    let mut statements = Vec::new();
    for line in script.lines().filter(|line| !line.starts_with('#')) {
        let mut words = Vec::new();
        let mut needs_success = None;
        for word in line.split_whitespace().chain([";"]) {
            if !matches!(word, ";" | "&" | "&&" | "||") {
                words.push(word.to_owned());
                continue;
            }
            if !words.is_empty() {
                statements.push(Statement {
                    needs_success,
                    words: std::mem::take(&mut words),
                    in_background: word == "&",
                });
            }
            needs_success = match word {
                "&&" => Some(true),
                "||" => Some(false),
                _ => None,
            };
        }
    }
    statements
}

pub fn execute(container: &mut Container, cwd: &str, words: &[String], stdout: &mut Vec<u8>) -> Effect {
    let path = |name: &str| -> PathBuf { Path::new(cwd).join(name) };
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let (command, redirection) = match words[..] {
        [ref command @ .., operator @ (">" | ">>"), target] => (command, Some((operator, path(target)))),
        ref command => (command, None),
    };
    let mut output = Vec::new();
    let succeeded = match *command {
        ["true"] => true,
        ["false"] => false,
        ["test", "-e", name] => container.exists(path(name)),
        ["echo", ref text @ ..] => {
            output = format!("{}\n", text.join(" ")).into();
            true
        }
        ["cat", name] => {
            let content = container.read(path(name));
            output = content.unwrap_or_default().to_vec();
            content.is_some()
        }
        ["mkdir", "-p", name] => {
            container.write(path(name), None);
            true
        }
        ["exit", status] => return Effect::Exit(status.parse().unwrap()),
        ["sleep", seconds] => return Effect::Sleep(Duration::from_secs_f64(seconds.parse().unwrap())),
        _ => return Effect::Program,
    };
    match redirection {
        None => stdout.extend(output),
        Some((operator, target)) => {
            let before = container.read(&target).filter(|_| operator == ">>").unwrap_or_default();
            container.write(&target, Some([before, &output].concat()));
        }
    }
    Effect::Status(u64::from(!succeeded))
}
