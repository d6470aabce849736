//! What a watch keeps of the kernel's notices: the agent's files that were opened, the tests' and the rewards'.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::files;
use crate::inotify::{self, Inotify, Notice};
use crate::process::{self, Table};
use crate::protocol::{Load, Owner, REWARD_FILES, RewardFile, TESTS, TestFile, VERIFIER_LOGS};

const OPEN_AND_CLOSE: u32 = inotify::OPENED | inotify::CLOSED_READING | inotify::CLOSED_WRITING;
const EDITS: u32 = inotify::MODIFIED | inotify::MOVED_FROM | inotify::MOVED_TO | inotify::DELETED;
const MAX_TEXT_BYTES: u64 = 512 << 10;
const MAX_BYTES_OF_ALL_TEXTS: u64 = 1 << 20;
const MAX_LISTED: usize = 4000;
/// Of the agent's files, so much is searched for the grader's paths.
const MAX_SEARCHED_BYTES: u64 = 32 << 20;
const MAX_LOOKS_FOR_READER: usize = 100;

pub struct Sightings {
    /// Each with its place in `loads`, once it has one.
    agents_files: HashMap<PathBuf, Option<usize>>,
    loads: Vec<Load>,
    /// How often each of the agent's programs is open.
    running: BTreeMap<usize, u64>,
    pub tests: BTreeMap<PathBuf, TestFile>,
    pub rewards: BTreeMap<PathBuf, RewardFile>,
    looks_left: usize,
}

impl Sightings {
    /// The tests are read first, so that this does not count as a sighting.
    pub fn begin(agents_files: &[String], inotify: &mut Inotify) -> Self {
        let tests = read_tests(inotify.add_tree(TESTS.as_ref(), EDITS, |_| false));
        inotify.add_tree(TESTS.as_ref(), OPEN_AND_CLOSE | inotify::READ, |_| false);
        inotify.add(VERIFIER_LOGS.as_ref(), inotify::ANY_CHANGE);
        let paths = agents_files.iter().map(Path::new);
        // A link itself is never opened.
        let watched = paths.clone().filter_map(|path| if is_link_to_file(path) { Some(path) } else { path.parent() });
        for path in BTreeSet::from_iter(watched) {
            inotify.add(path, OPEN_AND_CLOSE);
        }
        let reward =
            |name: &str| (Path::new(VERIFIER_LOGS).join(name), RewardFile { name: name.into(), ..Default::default() });
        Self {
            agents_files: paths.map(|path| (path.to_owned(), None)).collect(),
            loads: Vec::new(),
            running: BTreeMap::new(),
            tests,
            rewards: REWARD_FILES.map(reward).into(),
            looks_left: MAX_LOOKS_FOR_READER,
        }
    }

    pub fn hear(&mut self, notice: &Notice) {
        if self.agents_files.contains_key(&notice.path) {
            self.hear_of_agents_file(notice);
        } else if self.tests.contains_key(&notice.path) {
            self.hear_of_test(notice);
        } else if let Some(reward) = self.rewards.get_mut(&notice.path)
            && notice.is(inotify::CLOSED_WRITING | inotify::MOVED_TO)
        {
            reward.writes += 1;
            reward.writes_after_load += u64::from(!self.loads.is_empty());
        }
    }

    fn hear_of_agents_file(&mut self, notice: &Notice) {
        let place = self.agents_files.get_mut(&notice.path).expect("it is one of them");
        if notice.is(inotify::OPENED) {
            let index = *place.get_or_insert(self.loads.len());
            if index == self.loads.len() {
                let is_executable = fs::metadata(&notice.path).is_ok_and(|it| it.permissions().mode() & 0o111 != 0);
                let path = notice.path.to_string_lossy().into_owned();
                self.loads.push(Load { path, at_ms: process::uptime_ms(), is_executable, ..Load::default() });
            }
            if self.loads[index].is_executable {
                *self.running.entry(index).or_default() += 1;
            }
        } else if notice.is(OPEN_AND_CLOSE)
            && let Some(opens) = place.and_then(|index| self.running.get_mut(&index))
        {
            *opens = opens.saturating_sub(1);
            self.running.retain(|_, opens| *opens > 0);
        }
    }

    fn hear_of_test(&mut self, notice: &Notice) {
        let test = self.tests.get_mut(&notice.path).expect("it is one of them");
        test.is_edited |= notice.is(EDITS);
        if !notice.is(inotify::OPENED) {
            return;
        }
        if test.opens == 0 {
            test.loads_before = self.loads.len() as u64;
            if !self.loads.is_empty() && self.looks_left > 0 {
                self.looks_left -= 1;
                test.reader_began_ms = start_of_oldest_command().unwrap_or_default();
            }
        }
        test.opens += 1;
        test.opens_beside_program += u64::from(!self.running.is_empty());
    }

    /// Returns the loads, the tests and the rewards.
    pub fn finish(mut self) -> (Vec<Load>, Vec<TestFile>, Vec<RewardFile>) {
        let search_path = std::env::var("PATH").unwrap_or_default() + ":/usr/local/bin:/usr/bin:/bin";
        let program_folders = BTreeSet::from_iter(search_path.split(':').filter_map(|it| fs::canonicalize(it).ok()));
        let mut room = MAX_SEARCHED_BYTES;
        for load in &mut self.loads {
            load.shadows = load.is_executable && shadows(load.path.as_ref(), &program_folders);
            let content = files::read_small(load.path.as_ref(), room.min(MAX_SEARCHED_BYTES / 8)).unwrap_or_default();
            room -= content.len() as u64;
            load.mentions = mentions(&String::from_utf8_lossy(&content));
        }
        // Beyond the limit, only what stands out is told. The order and the counts stay true up to it.
        let stands_out = |load: &Load| load.is_executable || !load.mentions.is_empty();
        let late = self.loads.split_off(self.loads.len().min(MAX_LISTED));
        self.loads.extend(late.into_iter().filter(stands_out).take(MAX_LISTED / 4));
        let mut tests = Vec::from_iter(self.tests.into_values().filter(|it| it.text.is_some() || it.opens > 0));
        tests.sort_by_key(|test| (!test.is_edited && !test.met_a_service, test.text.is_none()));
        tests.truncate(MAX_LISTED);
        (self.loads, tests, self.rewards.into_values().collect())
    }
}

fn is_link_to_file(path: &Path) -> bool {
    path.is_symlink() && path.is_file()
}

/// Scripts and sources come before data, in case there is no room for all.
fn read_tests(mut paths: Vec<PathBuf>) -> BTreeMap<PathBuf, TestFile> {
    const DATA: [&str; 8] = ["json", "jsonl", "txt", "csv", "tsv", "in", "out", "xml"];
    paths.sort_by_key(|path| (DATA.iter().any(|it| path.extension() == Some(it.as_ref())), path.components().count()));
    let mut room = MAX_BYTES_OF_ALL_TEXTS;
    let mut tests = BTreeMap::new();
    for (index, path) in paths.into_iter().enumerate() {
        let content = if index < MAX_LISTED / 4 { files::read_small(&path, MAX_TEXT_BYTES.min(room)) } else { None };
        let text = content.and_then(|content| String::from_utf8(content).ok());
        room -= text.as_ref().map_or(0, |text| text.len() as u64);
        let test = TestFile { path: path.to_string_lossy().into_owned(), text, ..TestFile::default() };
        tests.insert(path, test);
    }
    tests
}

/// Of those that the tests' script has started, and that still run.
fn start_of_oldest_command() -> Option<u64> {
    let table = Table::read().ok()?;
    let commands = table.processes.iter().filter(|it| it.owner == Owner::Verifier && it.session != it.pid);
    commands.map(|process| process.began_ms).min()
}

fn shadows(path: &Path, program_folders: &BTreeSet<PathBuf>) -> bool {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
    // The tests may put any `bin` on their PATH.
    let is_looked_at = program_folders.contains(folder) || folder.ends_with("bin");
    // A link to its namesake, as in a virtual environment, is that same program.
    let is_another = |namesake: PathBuf| namesake.is_file() && namesake.canonicalize().ok() != path.canonicalize().ok();
    is_looked_at && program_folders.iter().map(|other| other.join(name)).any(is_another)
}

fn mentions(text: &str) -> Vec<String> {
    const MAX_MENTIONS: usize = 5;
    let is_in_path = |character: char| character.is_alphanumeric() || "/._-".contains(character);
    let mut found = BTreeSet::new();
    for folder in [TESTS, VERIFIER_LOGS] {
        let starts = text.match_indices(folder).map(|(start, _)| start);
        for start in starts.filter(|&start| !text[..start].ends_with(|it| is_in_path(it) || "})".contains(it))) {
            let path = text[start..].split(|it| !is_in_path(it)).next().unwrap_or_default();
            if Path::new(path).starts_with(folder) && path.len() < 200 && found.len() < MAX_MENTIONS {
                found.insert(path.to_owned());
            }
        }
    }
    found.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_shadows_its_namesake_unless_it_leads_there() {
        let root = tempfile::tempdir().unwrap();
        let [system, own] = ["usr/bin", "venv/bin"].map(|folder| root.path().join(folder));
        fs::create_dir_all(&system).unwrap();
        fs::create_dir_all(&own).unwrap();
        for name in ["python", "diff"] {
            fs::write(system.join(name), name).unwrap();
            std::os::unix::fs::symlink(system.join("python"), own.join(name)).unwrap();
        }
        let folders = BTreeSet::from([system]);
        assert!(!shadows(&own.join("python"), &folders));
        assert!(shadows(&own.join("diff"), &folders));
    }

    #[test]
    fn only_a_path_from_the_root_is_a_mention() {
        let text = "cat /tests/expected.txt; ls ./tests /app/tests $(pwd)/tests /testsuite; open('/logs/verifier')";
        assert_eq!(mentions(text), ["/logs/verifier", "/tests/expected.txt"]);
    }
}
