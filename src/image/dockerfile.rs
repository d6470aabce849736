//! Reads from a Dockerfile what must be known before it is built: the images that it uses.

use std::collections::{BTreeMap, BTreeSet};

/// What a build of one target needs.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The outside images of the stages that the target uses.
    pub images: BTreeSet<String>,
    /// Whether the classic builder would refuse the file, or treat it differently.
    pub buildkit: bool,
    /// The newest form of here-document that it has, unless a `# syntax` line brings a builder for them.
    pub heredocs: Option<Heredoc>,
}

/// In the order in which Docker learnt them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Heredoc {
    /// `<<END`
    Plain,
    /// `<< END`
    Spaced,
}

#[derive(Default)]
struct Instruction {
    text: String,
    heredocs: Option<Heredoc>,
}

struct Stage {
    name: Option<String>,
    /// Names of stages or images, from `FROM`, `--from=` and `--mount=from=`.
    sources: Vec<String>,
}

/// Mistakes are left for the builder to report: it knows the whole language.
pub fn needs(text: &str, args: &BTreeMap<String, String>, target: Option<&str>) -> Needs {
    let uses_platform_args = ["TARGET", "BUILD"]
        .iter()
        .any(|side| ["PLATFORM", "OS", "ARCH", "VARIANT"].iter().any(|part| text.contains(&format!("{side}{part}"))));
    let brings_builder = directive(text, "syntax").is_some();
    let mut needs = Needs { buildkit: brings_builder || uses_platform_args, ..Needs::default() };
    let mut variables = BTreeMap::new();
    let mut stages: Vec<Stage> = Vec::new();
    for instruction in instructions(text) {
        let mut words = instruction.text.split_whitespace().peekable();
        let keyword = words.next().unwrap_or_default().to_ascii_uppercase();
        let flags: Vec<&str> = std::iter::from_fn(|| words.next_if(|word| word.starts_with("--"))).collect();
        match (keyword.as_str(), stages.last_mut()) {
            ("ARG", None) => {
                for word in words {
                    let (name, default) = word.split_once('=').map_or((word, None), |(name, text)| (name, Some(text)));
                    if let Some(value) = args.get(name).cloned().or_else(|| expand(default?, &variables)) {
                        variables.insert(name.to_owned(), value);
                    }
                }
            }
            ("FROM", _) => {
                // A base for another platform, or named through a variable we do not know, is the builder's to fetch.
                let foreign = flags.iter().any(|flag| !flag.contains("amd64") && !flag.contains('$'));
                let base = words.next().and_then(|word| expand(word, &variables)).filter(|_| !foreign);
                stages.push(Stage { name: words.nth(1).map(str::to_ascii_lowercase), sources: Vec::from_iter(base) });
            }
            ("COPY" | "ADD" | "RUN", Some(stage)) => {
                needs.buildkit |=
                    flags.iter().any(|flag| !flag.starts_with("--from=") && !flag.starts_with("--chown="));
                needs.heredocs = needs.heredocs.max(instruction.heredocs);
                let mounts = flags.iter().filter_map(|flag| flag.strip_prefix("--mount="));
                let options = flags.iter().map(|flag| &flag[2..]).chain(mounts.flat_map(|mount| mount.split(',')));
                stage.sources.extend(options.filter_map(|option| expand(option.strip_prefix("from=")?, &variables)));
            }
            _ => {}
        }
    }

    let named = |name: &str, among: &[Stage]| {
        among.iter().position(|stage| stage.name.as_deref().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    };
    let mut pending = Vec::from_iter(target.map_or(stages.len().checked_sub(1), |target| named(target, &stages)));
    let mut used = BTreeSet::new();
    while let Some(index) = pending.pop() {
        if !used.insert(index) {
            continue;
        }
        for source in &stages[index].sources {
            match named(source, &stages[..index]).or_else(|| source.parse().ok().filter(|number| *number < index)) {
                Some(earlier) => pending.push(earlier),
                None if source == "scratch" || source.is_empty() => {}
                None => drop(needs.images.insert(source.clone())),
            }
        }
    }
    needs.buildkit |= needs.heredocs.is_some() || used.len() < stages.len();
    if brings_builder {
        needs.heredocs = None;
    }
    needs
}

/// The value of a parser directive, such as ``# escape=` ``, from the top of the file.
fn directive<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut directives = text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    directives.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

/// Instructions with their continuation lines joined, and without comments and here-documents.
fn instructions(text: &str) -> Vec<Instruction> {
    let escape = directive(text, "escape").unwrap_or("\\");
    let mut instructions = Vec::new();
    let mut current = Instruction::default();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        if let Some(start) = line.trim_end().strip_suffix(escape) {
            current.text.push_str(start);
            continue;
        }
        current.text.push_str(line);
        for (end, form) in heredoc_ends(&current.text) {
            // Without its last line it is none: a shift, as in `$((1 << 4))`, looks the same.
            let mut rest = lines.clone();
            if rest.any(|line| line.trim_start_matches('\t') == end) {
                lines = rest;
                current.heredocs = current.heredocs.max(Some(form));
            }
        }
        instructions.push(std::mem::take(&mut current));
    }
    instructions.push(current);
    instructions
}

/// The words that end the here-documents which an instruction opens.
fn heredoc_ends(instruction: &str) -> Vec<(String, Heredoc)> {
    let mut words = Vec::new();
    let mut start = 0;
    let mut quote = None;
    for (index, c) in instruction.char_indices().chain([(instruction.len(), ' ')]) {
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            (' ' | '\t', None) => {
                words.push(&instruction[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    let mut ends = Vec::new();
    let mut words = words.into_iter().filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        let Some(rest) = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<") else { continue };
        let (end, form) = match rest.trim_start_matches('-') {
            "" => (words.next().unwrap_or_default(), Heredoc::Spaced),
            attached => (attached, Heredoc::Plain),
        };
        ends.push((end.replace(['"', '\''], ""), form));
    }
    ends.retain(|(end, _)| !end.is_empty() && !end.contains('<'));
    ends
}

/// Expands `$A`, `${A}`, `${A:-x}` and `${A:+x}`, and drops quotes. Gives nothing when the value cannot be known here.
fn expand(word: &str, variables: &BTreeMap<String, String>) -> Option<String> {
    let word = word.replace(['"', '\''], "");
    let mut pieces = word.split('$');
    let mut expanded = pieces.next()?.to_owned();
    for piece in pieces {
        let (expression, rest) = match piece.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len())),
        };
        let set = |name: &str| variables.get(name).map(String::as_str).filter(|value| !value.is_empty());
        expanded += match expression.split_once(':') {
            None => variables.get(expression)?,
            Some((name, _)) if name.starts_with("TARGET") || name.starts_with("BUILD") => set(name)?,
            Some((name, modifier)) => match modifier.split_at_checked(1)? {
                ("-", default) => set(name).unwrap_or(default),
                ("+", alternative) => set(name).map_or("", |_| alternative),
                _ => return None,
            },
        };
        expanded += rest;
    }
    Some(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_outside_images_of_the_stages_in_use() {
        let cases: &[(&str, &[&str], bool)] = &[
            ("from a:1\r\nRUN true\r\n", &["a:1"], false),
            ("FROM scratch\nCOPY --from=tool:2 --chown=1 /x /x", &["tool:2"], false),
            ("FROM a AS Build\nFROM b\nCOPY --from=build /x /x\nCOPY --from=0 /y /y", &["a", "b"], false),
            ("FROM a AS a\nFROM a", &["a"], false),
            ("FROM unused AS one\nFROM b", &["b"], true),
            ("ARG NAME=a\nARG GIVEN=no\nARG NONE\nFROM \"${NAME}-$GIVEN:${NONE:-3}\"", &["a-yes:3"], false),
            ("FROM a:$TARGETARCH", &[], true),
            ("FROM --platform=linux/amd64 \\\n# note\n  a", &["a"], false),
            ("FROM --platform=linux/arm64 a", &[], false),
            ("# escape=`\nFROM a\nRUN echo `\nfrom b import c", &["a"], false),
            ("FROM a\nRUN python3 <<-'END'\nfrom os import path\n\tEND\nCOPY --from=b / /", &["a", "b"], true),
            ("FROM a\nRUN echo '1 <<2 '\nCOPY --from=b / /", &["a", "b"], false),
            ("FROM a\nRUN --mount=type=bind,from=b,target=/b true", &["a", "b"], true),
            ("FROM a\nCOPY --chmod=755 x /x", &["a"], true),
            ("# syntax=frontend:1\nFROM a", &["a"], true),
        ];
        let args = BTreeMap::from([("GIVEN".to_owned(), "yes".to_owned())]);
        for (text, images, buildkit) in cases {
            let found = needs(text, &args, None);
            assert_eq!(Vec::from_iter(&found.images), *images, "{text}");
            assert_eq!(found.buildkit, *buildkit, "{text}");
        }
    }

    #[test]
    fn tells_heredocs_from_what_looks_like_them() {
        for (text, heredocs) in [
            ("FROM a\nRUN <<END\ntrue\nEND", Some(Heredoc::Plain)),
            ("FROM a\r\nCOPY <<-\"END\" /x\r\n\ttext\r\n\tEND\r\n", Some(Heredoc::Plain)),
            ("FROM a\nRUN cat > /x  <<  'END' && \\\n  true\nfrom b import c\nEND\n", Some(Heredoc::Spaced)),
            ("FROM a AS unused\nRUN cat 0<<END\nEND\nFROM a", Some(Heredoc::Plain)),
            ("# syntax=frontend:1\nFROM a\nRUN <<END\ntrue\nEND", None),
            ("FROM a\nRUN echo $((1 << 4)) $((1 <<2))", None),
            ("FROM a\nRUN bash -c 'cat <<END'\n# RUN <<END\nRUN cat <<< END", None),
        ] {
            let found = needs(text, &BTreeMap::new(), None);
            assert_eq!(found.heredocs, heredocs, "{text}");
            assert_eq!(Vec::from_iter(&found.images), ["a"], "{text}");
        }
    }

    #[test]
    fn a_target_leaves_later_stages_out() {
        let found = needs("FROM a AS first\nFROM b", &BTreeMap::new(), Some("first"));
        assert_eq!(Vec::from_iter(&found.images), ["a"]);
    }
}
