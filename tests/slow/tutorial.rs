//! The manual's tutorial: each block of commands must succeed, and print the lines that the page shows after it.

use std::path::Path;
use std::process::Command;

use crate::support::{PROGRAM, Scratch, finish};

const PAGE: &str = include_str!("../../docs/tutorial.md");

/// The language and the text of each code block.
fn blocks() -> Vec<(&'static str, String)> {
    let mut lines = PAGE.lines();
    let mut blocks = Vec::new();
    while let Some(opening) = lines.find(|line| line.starts_with("```")) {
        let language = opening.trim_start_matches('`');
        let fence = opening.strip_suffix(language).unwrap();
        blocks.push((language, Vec::from_iter(lines.by_ref().take_while(|line| *line != fence)).join("\n")));
    }
    blocks
}

#[test]
fn the_tutorial_does_what_it_says() {
    let scratch = Scratch::new();
    let mut printed = String::new();
    let mut shown_lines = 0;
    let path = format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), std::env::var("PATH").unwrap());
    for (language, text) in blocks() {
        if language == "sh" {
            let mut shell = Command::new("bash");
            let outcome = finish(shell.args(["-ec", &text]).current_dir(scratch.path("")).env("PATH", &path)).exits(0);
            printed = outcome.stdout + &outcome.stderr;
            continue;
        }
        for line in text.lines() {
            assert!(printed.contains(line), "{line}\nis not in\n{printed}");
            shown_lines += 1;
        }
    }
    assert!(shown_lines > 5 && scratch.read("report.html").contains("count"));
}
