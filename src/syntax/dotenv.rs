//! Reads `.env` files: `export`, quotes, comments and variables, without running a shell.

use std::path::Path;

use super::{Fallback, Lookup, Vars, interpolate};
use crate::error::{Context, Error, Result};

const MAX_BYTES: u64 = 256 * 1024;
const MAX_EXPANDED_BYTES: usize = 4 * 1024 * 1024;

/// Who the file was written for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    /// A shell expands `~`, and runs commands, which we refuse.
    Shell,
    Compose,
}

/// Reads a user's file, which a shell may have sourced before. Gives only what the file sets. In a `$NAME`,
/// `vars` beats the file's earlier lines.
pub fn load(path: &Path, vars: &Vars) -> Result<Vars> {
    read(path, Reader::Shell, &mut |name, _| vars.get(name).cloned())
}

/// Reads a task's `.env` or `env_file`.
pub fn load_for_compose(path: &Path, lookup: &mut Lookup<'_>) -> Result<Vars> {
    read(path, Reader::Compose, lookup)
}

fn read(path: &Path, reader: Reader, lookup: &mut Lookup<'_>) -> Result<Vars> {
    let text = super::read_text(path, MAX_BYTES)?;
    parse(&text, reader, lookup).context(|| format!("cannot read {}", path.display()))
}

fn parse(text: &str, reader: Reader, lookup: &mut Lookup<'_>) -> Result<Vars> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut vars = Vars::new();
    let mut total = 0;
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let line = || format!("line {}", text[..start].matches('\n').count() + 1);
        let mut lookup = |name: &str, fallback| match vars.get(name) {
            Some(earlier) => lookup(name, Fallback::Given).or_else(|| Some(earlier.clone())),
            None => lookup(name, fallback),
        };
        if let Some((name, value)) = statement(&mut rest, reader, &mut lookup).context(line)? {
            total += value.len();
            vars.insert(name.to_owned(), value);
        }
        if total > MAX_EXPANDED_BYTES {
            return Err(Error::input(format!("the values grow beyond {} MiB", MAX_EXPANDED_BYTES >> 20)));
        }
        rest = rest.trim_start();
    }
    Ok(vars)
}

/// Takes one comment or assignment from the front of `rest`.
fn statement<'a>(rest: &mut &'a str, reader: Reader, lookup: &mut Lookup<'_>) -> Result<Option<(&'a str, String)>> {
    if rest.starts_with('#') {
        take_line(rest);
        return Ok(None);
    }
    if let Some(after) = rest.strip_prefix("export").filter(|after| after.starts_with(BLANKS)) {
        *rest = after.trim_start_matches(BLANKS);
    }
    let name = take_until(rest, |c| !c.is_alphanumeric() && !"_.-".contains(c));
    *rest = rest.trim_start_matches(BLANKS);
    match rest.strip_prefix(['=', ':']) {
        Some(after) if !name.is_empty() => *rest = after,
        None if !name.is_empty() && ends_statement(rest) => {
            let inherited = if reader == Reader::Compose { lookup(name, Fallback::Given) } else { None };
            return Ok(inherited.map(|value| (name, value)));
        }
        _ => {
            return Err(Error::input("expected NAME=value")
                .hint("this file is read, not run: keep only assignments and comments in it"));
        }
    }
    let value = template(rest, reader).and_then(|template| interpolate(&template, lookup));
    Ok(Some((name, value.context(|| format!("bad value of {name}"))?)))
}

const BLANKS: [char; 2] = [' ', '\t'];
const QUOTES: [char; 2] = ['"', '\''];

/// Takes a value and removes its quoting. A dollar sign that was quoted comes back doubled.
fn template(rest: &mut &str, reader: Reader) -> Result<String> {
    if rest.trim_start_matches(BLANKS).starts_with(['“', '‘', '„']) {
        return Err(Error::input("it starts with a typographic quote").hint("use straight quotes"));
    }
    if !rest.trim_start_matches(BLANKS).starts_with(QUOTES) {
        let line = take_line(rest);
        let end = [" #", "\t#"].iter().filter_map(|comment| line.find(comment)).min().unwrap_or(line.len());
        let value = line[..end].trim();
        refuse_commands(value, reader)?;
        return Ok(match value.strip_prefix("~/") {
            Some(path) if reader == Reader::Shell => format!("${{HOME:-~}}/{path}"),
            _ => value.to_owned(),
        });
    }
    *rest = rest.trim_start_matches(BLANKS);
    let mut template = String::new();
    // A shell joins what touches, as in "$HOME"/bin.
    while !rest.is_empty() && !rest.starts_with(char::is_whitespace) {
        if rest.starts_with(QUOTES) {
            template += &quoted(rest, reader)?;
        } else if let Some(after) = rest.strip_prefix("\\'") {
            template.push('\'');
            *rest = after;
        } else {
            let bare = take_until(rest, |c| c.is_whitespace() || QUOTES.contains(&c));
            refuse_commands(bare, reader)?;
            template += bare;
        }
    }
    if !ends_statement(take_line(rest).trim_start()) {
        return Err(Error::input("text follows the closing quote").hint("put the whole value in one pair of quotes"));
    }
    Ok(template)
}

fn quoted(rest: &mut &str, reader: Reader) -> Result<String> {
    let mut chars = rest.chars();
    let quote = chars.next();
    let literal = quote == Some('\'');
    let mut template = String::new();
    loop {
        let here = chars.as_str();
        match chars.next() {
            None => return Err(Error::input("its quote is never closed")),
            closing if closing == quote => break,
            Some('$') if literal => template += "$$",
            Some('\\') if literal && reader == Reader::Compose && here.starts_with("\\'") => {
                template.extend(chars.next());
            }
            Some('\\') if !literal => match (chars.next(), reader) {
                (Some('$'), _) => template += "$$",
                (Some(escaped @ ('"' | '\\')), _) | (Some(escaped @ '`'), Reader::Shell) => template.push(escaped),
                (Some('n'), Reader::Compose) => template.push('\n'),
                (Some('r'), Reader::Compose) => template.push('\r'),
                (Some('t'), Reader::Compose) => template.push('\t'),
                (Some('\n'), Reader::Shell) => {}
                (other, _) => template.extend(['\\'].into_iter().chain(other)),
            },
            Some(c) => {
                if !literal {
                    refuse_commands(here.get(..if c == '$' { 2 } else { 1 }).unwrap_or_default(), reader)?;
                }
                template.push(c);
            }
        }
    }
    *rest = chars.as_str();
    Ok(template)
}

fn refuse_commands(text: &str, reader: Reader) -> Result<()> {
    if reader == Reader::Shell && (text.contains("$(") || text.contains('`')) {
        return Err(Error::input("it runs a command, and this file is read, not run")
            .hint("export the variable in your shell instead, or put a literal value in single quotes"));
    }
    Ok(())
}

fn ends_statement(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with(['\n', '#'])
}

fn take_line<'a>(rest: &mut &'a str) -> &'a str {
    take_until(rest, |c| c == '\n')
}

fn take_until<'a>(rest: &mut &'a str, stop: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(stop).unwrap_or(rest.len()));
    *rest = after;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str, reader: Reader) -> Result<Vars> {
        parse(text, reader, &mut |name, _| (name == "HOME").then(|| "/home/u".to_owned()))
    }

    #[test]
    fn reads_values_as_people_write_them() {
        let cases = [
            ("A=plain text # note", "plain text"),
            ("  export\tA = x#y\r\n", "x#y"),
            ("# note\rA=x\rB=y\r", "x"),
            ("A= # nothing", ""),
            ("# c\nB=1\nA=${B}$B${C:-2}\nexport A", "112"),
            ("A='$B \\n \"é\"' # note", "$B \\n \"é\""),
            ("A=\"a \\\"b\\\" \\$c $HOME\"", "a \"b\" $c /home/u"),
            ("A=\"one\r\ntwo\"\r\n", "one\ntwo"),
            ("A=\"$HOME\"/bin", "/home/u/bin"),
            ("A='it'\\''s'", "it's"),
            ("A=~/LHTB", "/home/u/LHTB"),
            ("A=k==", "k=="),
            ("A=1\nA=2", "2"),
        ];
        for (text, expected) in cases {
            assert_eq!(run(text, Reader::Shell).unwrap()["A"], expected, "{text}");
        }
    }

    #[test]
    fn compose_files_keep_commands_and_tildes_and_expand_escapes() {
        let vars = run("A=~/$(x)\nB=\"1\\n2\"\nHOME\nUNSET", Reader::Compose).unwrap();
        assert_eq!(vars.into_values().collect::<Vec<_>>(), ["~/$(x)", "1\n2", "/home/u"]);
    }

    #[test]
    fn faults_name_the_line_and_never_the_value() {
        let doubling = format!("A=secret\n{}", "A=$A$A\n".repeat(40));
        let cases = [
            ("\nA=\"secret", "line 2: bad value of A: its quote is never closed"),
            ("A=$(cat secret)", "runs a command"),
            ("A=\"x`secret`\"", "runs a command"),
            ("A='x' secret", "follows the closing quote"),
            ("A=“secret”", "typographic"),
            ("source secret", "line 1: expected NAME=value"),
            (&doubling, "beyond"),
        ];
        for (text, expected) in cases {
            let error = run(text, Reader::Shell).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("secret"), "{error}");
        }
    }
}
