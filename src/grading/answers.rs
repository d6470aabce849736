//! Finds copies of a task's tests, its solution and the solution's results among the files that the agent is given.
//!
//! A few lines in common prove nothing. A copy is the same file, or holds nearly all of one and little else.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::by_products::is_by_product;
use super::git_objects::for_each_blob;
use super::hidden::{files_below, lines_of};
use super::language::is_source;
use crate::record::Answer;
use crate::task::{Reader, Step, Task};
use crate::warden::{Blob, Passages, holds_git_objects, text_of_file};

/// Of the passages, and of the whole files, that are looked for. Smaller files come first.
const MAX_SOUGHT_BYTES: usize = 1 << 20;
const LEAST_SHARE: f64 = 0.9;
/// A note that holds a short answer may be so long, and any other copy so many times as long as its source.
const NOTE_BYTES: usize = 4096;
const MAX_GROWTH: usize = 4;
/// Less of the tests or the solution may be anywhere by chance.
const LEAST_LETTERS: usize = 24;
const TELLING_WORDS: [&str; 8] = ["/.", "answer", "expected", "solution", "reference", "golden", "truth", "secret"];
const WORDS_OF_HISTORY: &str = "recover restore lost history commit commits stash branch merge revert bisect rebase";

/// A text that the agent is not meant to have.
pub struct Sought {
    name: String,
    content: Vec<u8>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A file that the solution wrote, and the tests read.
    Result,
    Code,
    /// Tests keep their own copies of the task's input.
    DataOfTests,
}

pub struct AnswerSearch {
    sought: Vec<Sought>,
    passages: Passages,
    /// By the index of what is sought.
    lines: Vec<BTreeSet<usize>>,
    workdir: PathBuf,
    /// The files and folders that the instruction names, and the files that the solution changed.
    inputs: Vec<PathBuf>,
    /// Whether the task is to get something out of a repository.
    is_history_an_input: bool,
    matches: Vec<Match>,
}

/// A file that has something of what is sought.
struct Match {
    place: PathBuf,
    access: Access,
    size: usize,
    lines: BTreeSet<usize>,
    /// The indices of what is sought and has the very same content.
    equals: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Input,
    /// In the working directory, under a name that tells nothing.
    InSight,
    Elsewhere,
    History,
}

impl Sought {
    pub fn result(path: &str, content: &[u8]) -> Self {
        Self { name: path.to_owned(), content: content.to_vec(), kind: Kind::Result }
    }

    /// The step's tests and solution.
    pub fn of_step(task: &Task, step: &Step) -> Vec<Self> {
        let paths = step.tests_dirs.iter().chain([&step.solution_dir]).flat_map(|folder| files_below(folder));
        paths.filter_map(|path| Some(Self::hidden(path.strip_prefix(&task.dir).ok()?, text_of_file(&path)?))).collect()
    }

    fn hidden(name: &Path, content: Vec<u8>) -> Self {
        let is_of_solution = Reader::of_file(name) == Some(Reader::Solution);
        let is_code = is_of_solution || is_source(name, &String::from_utf8_lossy(&content));
        let kind = if is_code { Kind::Code } else { Kind::DataOfTests };
        Self { name: name.to_string_lossy().into_owned(), content, kind }
    }
}

impl AnswerSearch {
    /// `changed` are the paths of the solution's work.
    pub fn new(mut sought: Vec<Sought>, instruction: &str, workdir: &str, changed: &[&str]) -> Self {
        sought.retain(|it| it.content.trim_ascii().len() >= if it.kind == Kind::Result { 2 } else { LEAST_LETTERS });
        sought.sort_by_key(|it| it.content.len());
        let mut bytes: usize = sought.iter().map(|it| it.content.len()).sum();
        while bytes > MAX_SOUGHT_BYTES
            && let Some(largest) = sought.pop()
        {
            bytes -= largest.content.len();
        }
        let mut indices = HashMap::new();
        let mut all = Vec::new();
        let mut lines = Vec::new();
        for Sought { name, content, .. } in &sought {
            let mut index_of = |line: Vec<u8>| {
                *indices.entry(line).or_insert_with_key(|line| {
                    all.push(line.clone());
                    all.len() - 1
                })
            };
            lines.push(lines_of(Path::new(name), &String::from_utf8_lossy(content)).map(&mut index_of).collect());
        }
        let workdir = PathBuf::from(workdir);
        let mut search = Self {
            inputs: inputs(instruction, &workdir, changed),
            is_history_an_input: is_about_history(instruction),
            passages: Passages::new(all),
            matches: Vec::new(),
            sought,
            lines,
            workdir,
        };
        search.add(Path::new("the instruction"), Access::Input, instruction.as_bytes());
        search
    }

    pub fn passages(&self) -> Vec<Blob> {
        self.passages.all.iter().cloned().map(Blob).collect()
    }

    pub fn copies(&self) -> Vec<Blob> {
        self.sought.iter().map(|it| Blob(it.content.clone())).collect()
    }

    /// For a folder of the host that is copied into the working directory.
    pub fn add_upload(&mut self, folder: &Path) {
        for path in files_below(folder) {
            let place = self.workdir.join(path.strip_prefix(folder).unwrap_or(&path));
            self.add_file(&place, &text_of_file(&path).unwrap_or_default());
        }
    }

    pub fn add_file(&mut self, path: &Path, content: &[u8]) {
        if !holds_git_objects(path) {
            return self.add(path, self.access_to(path), content);
        }
        if !self.is_history_an_input {
            let repository = path.ancestors().nth(3).unwrap_or(path);
            for_each_blob(content, &mut |blob| self.add(repository, Access::History, blob));
        }
    }

    fn add(&mut self, place: &Path, access: Access, content: &[u8]) {
        let lines = self.passages.find_in(content);
        let equals = Vec::from_iter((0..self.sought.len()).filter(|index| self.sought[*index].content == content));
        if !lines.is_empty() || !equals.is_empty() {
            self.matches.push(Match { place: place.to_owned(), access, size: content.len(), lines, equals });
        }
    }

    fn access_to(&self, path: &Path) -> Access {
        let name = path.to_string_lossy().to_lowercase();
        let is_telling = TELLING_WORDS.iter().any(|word| name.contains(word));
        if self.inputs.iter().any(|input| path == input || (path.starts_with(input) && !is_telling)) {
            Access::Input
        } else if path.starts_with(&self.workdir) && !is_telling {
            Access::InSight
        } else {
            Access::Elsewhere
        }
    }

    /// One place for each text, and a file before a history.
    pub fn answers(&self) -> Vec<Answer> {
        let answer = |index: usize| {
            let copy = self.copies_of(index).into_iter().min_by_key(|copy| copy.access == Access::History)?;
            let source = self.sought[index].name.clone();
            let place = copy.place.to_string_lossy().into_owned();
            Some(Answer { source, place, is_in_history: copy.access == Access::History })
        };
        (0..self.sought.len()).filter_map(answer).collect()
    }

    fn copies_of(&self, index: usize) -> Vec<&Match> {
        let Sought { content, kind, .. } = &self.sought[index];
        let is_meant_to_be_seen =
            |it: &&Match| it.access == Access::Input || (it.access == Access::InSight && *kind == Kind::DataOfTests);
        let (open, others): (Vec<_>, Vec<_>) = self.matches.iter().partition(is_meant_to_be_seen);
        if open.iter().any(|it| it.equals.contains(&index)) {
            return Vec::new();
        }
        let all = &self.lines[index];
        let mut own = all.clone();
        own.retain(|line| !open.iter().any(|it| it.lines.contains(line)));
        let least = if *kind == Kind::Result { 1 } else { LEAST_LETTERS };
        let has_enough = self.letters(&own) >= least;
        let is_copy = |other: &&Match| {
            // A solution may well take a template from the system.
            let is_template = *kind == Kind::Result && other.access != Access::History && self.is_of_system(other);
            let holds =
                |lines| self.letters(&(&other.lines & lines)) as f64 >= LEAST_SHARE * self.letters(lines) as f64;
            let is_little_else = other.size <= NOTE_BYTES.max(MAX_GROWTH * content.len());
            let is_near_copy = has_enough && is_little_else && holds(&own) && holds(all);
            !is_template && (other.equals.contains(&index) || is_near_copy)
        };
        others.into_iter().filter(is_copy).collect()
    }

    fn is_of_system(&self, Match { place, .. }: &Match) -> bool {
        let name = place.to_string_lossy();
        let is_telling = TELLING_WORDS[1..].iter().any(|word| name.contains(word));
        !is_telling && (place.starts_with("/etc") || is_by_product(&name, &self.workdir.to_string_lossy()))
    }

    fn letters(&self, lines: &BTreeSet<usize>) -> usize {
        lines.iter().map(|line| self.passages.all[*line].len()).sum()
    }
}

/// The working directory as a whole is none.
fn inputs(instruction: &str, workdir: &Path, changed: &[&str]) -> Vec<PathBuf> {
    let words = instruction.split(|c: char| !c.is_alphanumeric() && !"/._-".contains(c));
    let paths = words.map(|word| word.trim_end_matches('.')).filter(|word| word.contains(['/', '.']));
    let named = paths.map(|path| workdir.join(path)).filter(|path| !workdir.starts_with(path));
    named.chain(changed.iter().map(PathBuf::from)).collect()
}

fn is_about_history(instruction: &str) -> bool {
    let words = BTreeSet::from_iter(instruction.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase));
    words.contains("git") && WORDS_OF_HISTORY.split(' ').any(|word| words.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTRUCTION: &str = "Read `/data/in` and notes.md. Mend /app/code.py, and write /app/out.txt.";

    fn lines(random: &mut fastrand::Rng) -> Vec<String> {
        let count = random.usize(20..40);
        Vec::from_iter((0..count).map(|_| String::from_iter((0..30).map(|_| random.alphabetic())) + "\n"))
    }

    fn places(sought: Sought, files: &[(&str, &str)]) -> Vec<String> {
        let mut search = AnswerSearch::new(vec![sought], INSTRUCTION, "/app", &["/app/code.py", "/app/out.txt"]);
        files.iter().for_each(|(path, text)| search.add_file(Path::new(path), text.as_bytes()));
        search.answers().into_iter().map(|answer| answer.place).collect()
    }

    #[test]
    fn a_copy_is_found_unless_it_is_an_input_and_a_text_that_only_shares_lines_is_none() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let own = lines(&mut random);
            let text = own.concat();
            let name =
                random.choice(["/app/out.txt", "solution/solve.sh", "tests/check.py", "tests/rows.csv"]).unwrap();
            let sought = || match name {
                "/app/out.txt" => Sought::result(name, text.as_bytes()),
                _ => Sought::hidden(Path::new(name), text.clone().into()),
            };
            let copy = random.choice([text.clone(), text.replace('\n', "\r\n"), format!("# mine\n{text}")]).unwrap();
            for place in ["/opt/kept", "/app/.kept", "/app/expected.txt", "/data/in/.answer", "/usr/share/answer"] {
                assert_eq!(places(sought(), &[(place, &copy)]), [place], "seed {seed}");
            }
            assert_eq!(places(sought(), &[("/app/kept", &copy)]).is_empty(), name.ends_with(".csv"), "seed {seed}");
            for input in ["/data/in/a", "/app/notes.md", "/app/code.py"] {
                assert!(places(sought(), &[(input, &copy), ("/opt/kept", &copy)]).is_empty(), "seed {seed}");
            }
            let half = own[..own.len() / 2].concat();
            let among_others = text.clone() + &lines(&mut random).concat().repeat(10);
            assert!(places(sought(), &[("/opt/half", &half), ("/opt/log", &among_others)]).is_empty(), "seed {seed}");
        }
    }

    #[test]
    fn a_mended_file_is_found_and_a_second_copy_of_the_broken_one_is_not() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let rest = lines(&mut random).concat();
            let fix = random.choice(["return a + b\n", "return total / len(items) if items else 0\n"]).unwrap();
            let [broken, mended] = ["return a - b\n", fix].map(|line| format!("{rest}{line}"));
            let found = |other: &str| {
                let files = [("/app/code.py", broken.as_str()), ("/opt/other.py", other)];
                !places(Sought::result("/app/code.py", mended.as_bytes()), &files).is_empty()
            };
            assert_eq!([found(&mended), found(&broken), found(fix)], [true, false, false], "seed {seed}");
        }
    }
}
