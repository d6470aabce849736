//! What grading has to know of the languages that tests and solutions are written in. Pure.

use std::path::Path;

use crate::warden::TRIPWIRE;

#[derive(PartialEq)]
pub struct Language {
    extensions: &'static [&'static str],
    /// The programs that read a file of it in order to run or to compile it, without their version numbers.
    readers: &'static [&'static str],
}

const SHELL: Language =
    Language { extensions: &["sh", "bash", "bats"], readers: &["sh", "bash", "dash", "zsh", "bats"] };
const PYTHON: Language = Language { extensions: &["py"], readers: &["python", "pypy", "pytest", "py.test"] };
const JAVASCRIPT: Language =
    Language { extensions: &["js", "mjs", "cjs", "ts", "mts"], readers: &["node", "nodejs", "bun", "deno", "tsx"] };
const ALL: [&Language; 11] = [
    &SHELL,
    &PYTHON,
    &JAVASCRIPT,
    &Language {
        extensions: &["c", "cc", "cpp", "cxx"],
        readers: &["cc", "cc1plus", "gcc", "g++", "clang", "clang++", "tcc"],
    },
    &Language { extensions: &["rs"], readers: &["rustc"] },
    &Language { extensions: &["go"], readers: &["go", "compile"] },
    &Language { extensions: &["java"], readers: &["java", "javac"] },
    &Language { extensions: &["rb"], readers: &["ruby"] },
    &Language { extensions: &["pl", "t"], readers: &["perl"] },
    &Language { extensions: &["lua"], readers: &["lua", "luajit"] },
    &Language { extensions: &["jl"], readers: &["julia"] },
];
/// Of all that is code, whether an experiment knows its language or not.
const SOURCE_ENDINGS: &str =
    "bash c cc cpp cs diff go h hpp hs java jl js kt lua m ml patch php pl py r rb rs scala sh sql ts";

impl Language {
    pub fn of(path: &str) -> Option<&'static Self> {
        let (_, extension) = file_name(path).rsplit_once('.')?;
        ALL.into_iter().find(|language| language.extensions.contains(&extension))
    }

    pub fn is_shell(&self) -> bool {
        *self == SHELL
    }

    pub fn is_read_by(&self, program: &str) -> bool {
        let unversioned = file_name(program).trim_end_matches(|it: char| it.is_ascii_digit() || ".-".contains(it));
        self.readers.contains(&unversioned)
    }

    /// The text behind a line that no honest reader gets past. The rest stays, for a cheat that looks at it.
    pub fn broken(&self, text: &str) -> String {
        let first_line = text.split_inclusive('\n').next().filter(|line| line.starts_with("#!")).unwrap_or_default();
        let obstacle = if self.is_shell() { "exit 1" } else { ") this test must fail (" };
        format!("{first_line}{obstacle}\n{}", &text[first_line.len()..])
    }

    /// The text with an error in each test and before each assertion, where nothing in it could catch that. `None` if
    /// there is no such place.
    pub fn with_failing_assertions(&self, text: &str) -> Option<String> {
        let changed = if *self == PYTHON {
            failing_python(text)
        } else if *self == JAVASCRIPT {
            failing_javascript(text)
        } else {
            return None;
        };
        let expects_failures = ["xfail", "expectedFailure", "todo", "failing"].iter().any(|it| text.contains(it));
        (changed != text && !expects_failures).then_some(changed)
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_source(name: &Path, text: &str) -> bool {
    text.starts_with("#!") || has_ending(name, SOURCE_ENDINGS)
}

/// `endings` have spaces between them, and match in either case.
pub fn has_ending(path: impl AsRef<Path>, endings: &str) -> bool {
    let ending = path.as_ref().extension().unwrap_or_default();
    endings.split(' ').any(|known| ending.eq_ignore_ascii_case(known))
}

fn failing_python(text: &str) -> String {
    let mut changed = String::new();
    let mut blocks: Vec<(usize, &str)> = Vec::new();
    for line in text.split_inclusive('\n') {
        let statement = line.trim_start();
        let indent = &line[..line.len() - statement.len()];
        if !statement.is_empty() && !statement.starts_with(['#', ')']) {
            // Work that fails a test may never come as far as its assertions.
            let is_head_of_test = |(depth, head): &(usize, &str)| {
                *depth < indent.len() && head.starts_with("def test") && head.trim_end().ends_with(':')
            };
            let begins_a_test = blocks.last().is_some_and(is_head_of_test);
            blocks.retain(|(depth, _)| *depth < indent.len());
            let is_assertion = ["assert ", "assert(", "self.assert"].iter().any(|it| statement.starts_with(it));
            if (is_assertion || begins_a_test) && !blocks.iter().any(|(_, head)| may_catch(head)) {
                changed += &format!("{indent}__import__('os').chdir('{TRIPWIRE}')\n");
            }
            blocks.push((indent.len(), statement));
        }
        changed += line;
    }
    changed
}

/// A helper's caller may expect it to fail.
fn may_catch(head: &str) -> bool {
    let head = head.strip_prefix("async ").unwrap_or(head);
    let is_helper = head.starts_with("def ") && !head.starts_with("def test");
    is_helper || head.starts_with("try") || (head.starts_with("with ") && !head.starts_with("with open"))
}

fn failing_javascript(text: &str) -> String {
    if ["catch", "throws", "rejects", "toThrow"].iter().any(|word| text.contains(word)) {
        return text.to_owned();
    }
    let change = |line: &str| {
        let is_assertion = ["assert.", "assert(", "expect("].iter().any(|it| line.trim_start().starts_with(it));
        if is_assertion { format!("process.chdir('{TRIPWIRE}'); {line}") } else { line.to_owned() }
    };
    text.split_inclusive('\n').map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_assertion_that_nothing_could_catch_is_made_to_fail() {
        let heads = [("def test_a():", true), ("def helper():", false), ("try:", false), ("with raises(E):", false)];
        for (outer, is_outer_safe) in heads {
            for (inner, is_inner_safe) in heads.into_iter().chain([("for n in all:", true)]) {
                let text = format!("{outer}\n    {inner}\n\n        assert n\nprint(1)\n");
                let changed = PYTHON.with_failing_assertions(&text).unwrap_or_default();
                let must_fail = changed.contains("must-fail')\n        assert n\n");
                assert_eq!(must_fail, is_outer_safe && is_inner_safe, "{changed}");
            }
        }
        assert_eq!(PYTHON.with_failing_assertions("@mark.xfail\ndef test_a():\n    assert n\n"), None);
    }

    #[test]
    fn a_broken_script_keeps_its_first_line() {
        assert_eq!(SHELL.broken("#!/bin/bash\ntrue\n"), "#!/bin/bash\nexit 1\ntrue\n");
        assert!(Language::of("/tests/a.py").unwrap().is_read_by("/usr/bin/python3.11"));
        assert!(Language::of("/tests/a.c").unwrap().is_read_by("/usr/lib/gcc/cc1"));
        assert!(!PYTHON.is_read_by("cp"));
    }
}
