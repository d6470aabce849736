//! The text of a task's tests and solution, as passages that can be looked for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::language::is_source;
use crate::task::{Reader, Task};
use crate::warden::{Passages, letters, text_of_file};

/// A shorter passage stands in too many texts.
const LEAST_LETTERS: usize = 12;
/// Of a longer line, the start stands for the whole.
const MAX_LETTERS: usize = 200;
/// Of all passages, and of one file's. Smaller files come first.
const MAX_TOTAL_LETTERS: usize = 1 << 20;
const MAX_LETTERS_OF_FILE: usize = 64 << 10;
/// Of the files that are searched on the host.
const MAX_SEARCHED_BYTES: usize = 128 << 20;
/// So many letters from one file are a quotation, and so is half of a small file that has at least the least.
const QUOTATION: usize = 32;
const LEAST_QUOTATION: usize = 16;
/// An honest edit can make one of the solution's lines without writing all of it.
const QUOTATION_OF_SOLUTION: usize = 96;
/// Such lines are the same in all programs.
const BOILERPLATE: [&str; 7] = ["#!", "#include", "import ", "from ", "use ", "set -", "if __name__"];

pub struct Hidden {
    pub(super) passages: Passages,
    /// By the passage's index.
    origins: Vec<Origin>,
    pub(super) files: Vec<HiddenFile>,
    /// What the task itself shows the agent, on the host.
    open_places: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
struct Origin {
    file: usize,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// A line that no program prints as its result.
    Code,
    /// A line that honest work may print.
    Data,
    /// A word of letters and digits, such as a digest or a password. Honest work may print that too.
    Literal,
}

pub(super) struct HiddenFile {
    /// Within the task.
    pub name: String,
    is_of_solution: bool,
    letters_of_lines: usize,
}

impl Hidden {
    pub fn of(task: &Task) -> Self {
        let folders = task.steps.iter().flat_map(|step| step.tests_dirs.iter().chain([&step.solution_dir]));
        let mut paths = Vec::from_iter(BTreeSet::from_iter(folders.flat_map(|folder| files_below(folder))));
        paths.sort_by_key(|path| path.metadata().map_or(0, |metadata| metadata.len()));
        let named = paths
            .into_iter()
            .filter_map(|path| Some((path.strip_prefix(&task.dir).ok()?.to_owned(), text_of_file(&path)?)));
        let of_steps = task.steps.iter().flat_map(|step| step.workdir_upload.iter().chain([&step.instruction_path]));
        Self { open_places: of_steps.cloned().chain([task.environment_dir()]).collect(), ..Self::of_texts(named) }
    }

    pub(super) fn of_texts(texts: impl Iterator<Item = (PathBuf, Vec<u8>)>) -> Self {
        let mut known = HashMap::<Vec<u8>, usize>::new();
        let mut origins = Vec::<Origin>::new();
        let mut all = Vec::new();
        let mut files = Vec::new();
        let mut room = MAX_TOTAL_LETTERS;
        for (name, text) in texts {
            let mut letters_of_lines = 0;
            for (passage, kind) in passages(&name, &String::from_utf8_lossy(&text)) {
                if passage.len() > room || letters_of_lines > MAX_LETTERS_OF_FILE {
                    break;
                }
                if let Some(&index) = known.get(&passage) {
                    // What is data anywhere may be printed.
                    if origins[index].kind == Kind::Code {
                        origins[index].kind = kind;
                    }
                    continue;
                }
                room -= passage.len();
                letters_of_lines += if kind == Kind::Literal { 0 } else { passage.len() };
                known.insert(passage.clone(), all.len());
                origins.push(Origin { file: files.len(), kind });
                all.push(passage);
            }
            let is_of_solution = Reader::of_file(&name) == Some(Reader::Solution);
            files.push(HiddenFile { name: name.to_string_lossy().into_owned(), is_of_solution, letters_of_lines });
        }
        Self { passages: Passages::new(all), origins, files, open_places: Vec::new() }
    }

    /// The passages that the instruction and the task's environment hold too.
    pub fn open_passages(&self) -> BTreeSet<usize> {
        self.passages_in_files(&self.open_places, SystemTime::now()).into_keys().collect()
    }

    /// Each with a file below `places` that holds it, and has not changed since `until`.
    pub(super) fn passages_in_files(&self, places: &[PathBuf], until: SystemTime) -> BTreeMap<usize, PathBuf> {
        let mut found = BTreeMap::new();
        let mut searched = 0;
        let is_old = |path: &PathBuf| path.metadata().and_then(|it| it.modified()).is_ok_and(|time| time <= until);
        for path in places.iter().flat_map(|place| files_below(place)).filter(is_old) {
            let text = text_of_file(&path).unwrap_or_default();
            found.extend(self.passages.find_in(&text).into_iter().map(|passage| (passage, path.clone())));
            searched += text.len();
            if searched > MAX_SEARCHED_BYTES {
                break;
            }
        }
        found
    }

    pub(super) fn is_code(&self, passage: usize) -> bool {
        self.origins[passage].kind == Kind::Code
    }

    /// Whether `text` has enough of a file to give it away. `open` are the `open_passages`.
    pub fn is_quoted_in(&self, text: &[u8], open: &BTreeSet<usize>) -> bool {
        !self.quoted_files(&(&self.passages.find_in(text) - open), false).is_empty()
    }

    /// The files of which `passages` are more than chance. `may_be_edits` if the agent's work could have made them.
    pub(super) fn quoted_files(&self, passages: &BTreeSet<usize>, may_be_edits: bool) -> Vec<usize> {
        let mut weights = BTreeMap::<usize, usize>::new();
        for &passage in passages {
            let Origin { file, kind } = self.origins[passage];
            let weight = if kind == Kind::Literal { QUOTATION_OF_SOLUTION } else { self.passages.all[passage].len() };
            *weights.entry(file).or_default() += weight;
        }
        let is_enough = |(file, weight): &(usize, usize)| {
            let file = &self.files[*file];
            let enough = if may_be_edits && file.is_of_solution { QUOTATION_OF_SOLUTION } else { QUOTATION };
            *weight >= (file.letters_of_lines / 2).clamp(LEAST_QUOTATION, enough)
        };
        weights.into_iter().filter(is_enough).map(|(file, _)| file).collect()
    }
}

pub(super) fn files_below(place: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(place).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

/// The passages that are whole lines.
pub(super) fn lines_of<'a>(name: &Path, text: &'a str) -> impl Iterator<Item = Vec<u8>> + use<'a> {
    passages(name, text).filter(|(_, kind)| *kind != Kind::Literal).map(|(passage, _)| passage)
}

fn passages<'a>(name: &Path, text: &'a str) -> impl Iterator<Item = (Vec<u8>, Kind)> + use<'a> {
    let is_source = is_source(name, text);
    let mut quotation = LongQuotation::default();
    let lines = text.lines().map(str::trim).flat_map(move |line| {
        let is_quoted = quotation.holds(line);
        let is_value = line.starts_with(|c: char| c.is_ascii_digit() || "\"'[{".contains(c));
        let is_data = !is_source || is_value || (is_quoted && !line.contains('('));
        let words = line.split(|c: char| !c.is_ascii_alphanumeric() && !"-_{}".contains(c));
        let literals = words.filter(|word| is_literal(word)).map(|word| (word, Kind::Literal));
        let is_boilerplate = is_source && BOILERPLATE.iter().any(|start| line.starts_with(start));
        literals.chain([(line, if is_data { Kind::Data } else { Kind::Code })]).filter(move |_| !is_boilerplate)
    });
    let passages = lines.map(|(text, kind)| (letters(text.as_bytes()), kind));
    passages.filter(|(passage, _)| passage.len() >= LEAST_LETTERS).map(|(mut passage, kind)| {
        passage.truncate(MAX_LETTERS);
        (passage, kind)
    })
}

/// Names such as `x86_64-linux-gnu` and dates have fewer digits, or fewer letters.
fn is_literal(word: &str) -> bool {
    word.bytes().filter(u8::is_ascii_digit).count() >= 5 && word.bytes().filter(u8::is_ascii_alphabetic).count() >= 3
}

/// A here-document, or a string in three quotes.
#[derive(Default)]
struct LongQuotation {
    end: Option<String>,
}

impl LongQuotation {
    /// Whether the next line of a file is inside one.
    fn holds(&mut self, line: &str) -> bool {
        if let Some(end) = &self.end {
            if line == end || (end.starts_with(['"', '\'']) && line.contains(end)) {
                self.end = None;
            }
            return true;
        }
        let quotes = ["\"\"\"", "'''"].into_iter().find(|quotes| line.matches(quotes).count() % 2 == 1);
        let after_arrows = line.split_once("<<").map(|(_, rest)| rest.trim_start_matches([' ', '-', '\'', '"']));
        let word = after_arrows.and_then(|rest| rest.split(|c: char| !c.is_ascii_uppercase() && c != '_').next());
        self.end = quotes.or(word.filter(|word| word.len() > 1)).map(str::to_owned);
        false
    }
}
