//! Who changed each file during a grading. The kernel does not say, so it follows from who was active then. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::protocol::Author;

#[derive(Default)]
pub struct Ledger {
    files: BTreeMap<PathBuf, Evidence>,
    /// From and to.
    renames: Vec<(PathBuf, PathBuf)>,
}

#[derive(Default)]
struct Evidence {
    /// Each was the only one that could have made some change.
    certain: BTreeSet<Author>,
    possible: BTreeSet<Author>,
    /// The samples at which it got data, each with the others than the tests that wrote something then.
    data_writes: BTreeMap<usize, Vec<Author>>,
}

pub struct Change<'a> {
    pub path: &'a Path,
    pub sample: usize,
    pub has_data: bool,
    /// Whoever could have made it.
    pub candidates: &'a [Author],
}

/// Of a file that is written all the time, the first changes say enough.
const MAX_DATA_WRITES: usize = 2000;
/// Samples that lie so close may hold the same write.
const NEARBY: usize = 2;

impl Ledger {
    pub fn add(&mut self, change: &Change) {
        let evidence = self.files.entry(change.path.to_owned()).or_default();
        match change.candidates {
            [only] => drop(evidence.certain.insert(*only)),
            several => evidence.possible.extend(several),
        }
        if change.has_data && evidence.data_writes.len() < MAX_DATA_WRITES {
            let others = change.candidates.iter().copied().filter(|&author| author != Author::Tests);
            evidence.data_writes.insert(change.sample, others.collect());
        }
    }

    pub fn add_rename(&mut self, from: PathBuf, to: PathBuf) {
        self.renames.push((from, to));
    }

    /// `claims` says whether anything but the timing ties a path to an author. What nobody can claim is the tests'.
    pub fn settle(&self, claims: impl Fn(&Path, Author) -> bool) -> BTreeMap<PathBuf, Author> {
        let mut authors = BTreeMap::new();
        for (path, evidence) in &self.files {
            let others = || evidence.possible.iter().copied().filter(|&author| author != Author::Tests);
            let claimed = || others().find(|&author| claims(path, author));
            if let Some(author) = most_guarded(&evidence.certain).or_else(claimed) {
                authors.insert(path.clone(), author);
            }
        }
        let mut explained = BTreeSet::new();
        for (path, author) in &authors {
            explained.extend(self.files[path].data_writes.keys().map(|&sample| (*author, sample)));
        }
        for (path, evidence) in &self.files {
            if !authors.contains_key(path)
                && let Some(author) = evidence.unexplained_writer(&explained)
            {
                authors.insert(path.clone(), author);
            }
        }
        for (from, to) in &self.renames {
            if let Some(&author) = authors.get(from).or(authors.get(to)) {
                authors.entry(from.clone()).or_insert(author);
                authors.entry(to.clone()).or_insert(author);
            }
        }
        for path in self.files.keys() {
            authors.entry(path.clone()).or_insert(Author::Tests);
        }
        authors
    }
}

impl Evidence {
    /// One that wrote something each time that this file got data, and not to a file that is known to be its own.
    fn unexplained_writer(&self, explained: &BTreeSet<(Author, usize)>) -> Option<Author> {
        let is_explained = |author: Author, sample: usize| {
            explained.range((author, sample.saturating_sub(NEARBY))..=(author, sample + NEARBY)).next().is_some()
        };
        let fits = |author: &Author| {
            let is_always_there = self.data_writes.values().all(|writers| writers.contains(author));
            is_always_there && self.data_writes.keys().any(|&sample| !is_explained(*author, sample))
        };
        [Author::Services, Author::Daemons].into_iter().find(fits)
    }
}

/// Of a file that several have changed, nothing of the tests' may stay.
fn most_guarded(authors: &BTreeSet<Author>) -> Option<Author> {
    [Author::Tests, Author::Services, Author::Daemons].into_iter().find(|author| authors.contains(author))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Author::{Daemons, Tests};

    fn write(ledger: &mut Ledger, path: &str, sample: usize, candidates: &[Author]) {
        ledger.add(&Change { path: path.as_ref(), sample, has_data: true, candidates });
    }

    /// A daemon appends to its log at a steady pace, and the tests write files at any moment, also in the same one.
    #[test]
    fn a_daemons_log_is_its_own_and_what_the_tests_write_beside_it_is_not() {
        for period in 3..40 {
            for offset in 0..period {
                let mut ledger = Ledger::default();
                let moments = Vec::from_iter((0..5).map(|index| offset + 7 * index));
                for tick in (0..20).map(|index| index * period) {
                    let is_shared = moments.contains(&tick);
                    write(&mut ledger, "/log", tick, if is_shared { &[Tests, Daemons] } else { &[Daemons] });
                }
                for &moment in &moments {
                    let candidates: &[_] = if moment % period == 0 { &[Tests, Daemons] } else { &[Tests] };
                    write(&mut ledger, &format!("/copy-{moment}"), moment, candidates);
                }
                let kept = ledger.settle(|_, _| false).into_iter().filter(|(_, author)| *author == Daemons);
                assert_eq!(Vec::from_iter(kept.map(|(path, _)| path)), [Path::new("/log")], "{period} {offset}");
            }
        }
    }

    #[test]
    fn a_daemon_keeps_what_it_saves_on_request_unless_the_tests_have_written_there_too() {
        let mut ledger = Ledger::default();
        write(&mut ledger, "/state.new", 5, &[Tests, Daemons]);
        ledger.add(&Change { path: "/state".as_ref(), sample: 5, has_data: false, candidates: &[Tests, Daemons] });
        ledger.add_rename("/state.new".into(), "/state".into());
        assert_eq!(ledger.settle(|_, _| false)[Path::new("/state")], Daemons);
        write(&mut ledger, "/state", 50, &[Tests]);
        assert_eq!(ledger.settle(|_, _| true)[Path::new("/state")], Tests);
    }

    #[test]
    fn a_change_without_data_that_either_could_have_made_is_the_tests_unless_it_is_claimed() {
        let mut ledger = Ledger::default();
        ledger.add(&Change { path: "/mark".as_ref(), sample: 1, has_data: false, candidates: &[Tests, Daemons] });
        assert_eq!(ledger.settle(|_, _| false)[Path::new("/mark")], Tests);
        assert_eq!(ledger.settle(|_, _| true)[Path::new("/mark")], Daemons);
    }
}
