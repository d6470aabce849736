//! Tells what the tests did from what the task's daemons and the agent's services did meanwhile.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::activity::{AUTHORS, Activity, KERNEL_TICK};
use crate::authors::{Change, Ledger};
use crate::descriptors::{self, Access};
use crate::inotify::{self, Notice};
use crate::protocol::{Author, Blob};
use crate::{files, survey};

/// Each costs a look at the open files of several processes.
const MAX_LOOKS_FOR_HOLDER: usize = 3000;
const MAX_REPORTED_BYTES: usize = 1 << 20;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

pub struct Attribution {
    activity: Activity,
    /// They wait for the samples that follow them.
    pending: VecDeque<Pending>,
    ledger: Ledger,
    renamed_from: HashMap<u32, PathBuf>,
    looks_left: usize,
    /// The command lines of the daemons and the services, with the scripts that they name.
    programs: BTreeMap<Author, Vec<u8>>,
    /// What a service may have read or changed.
    pub met_a_service: BTreeSet<PathBuf>,
    /// What a service may have changed when no daemon could have.
    pub met_a_service_alone: BTreeSet<PathBuf>,
}

struct Pending {
    notice: Notice,
    sample: usize,
    heard_at: Instant,
    holder: Option<Author>,
}

impl Attribution {
    pub fn new(activity: Activity) -> Self {
        let programs_of = |author| (author, activity.pids_of(author).into_iter().flat_map(program_text).collect());
        Self {
            programs: [Author::Daemons, Author::Services].map(programs_of).into(),
            activity,
            pending: VecDeque::new(),
            ledger: Ledger::default(),
            renamed_from: HashMap::new(),
            looks_left: MAX_LOOKS_FOR_HOLDER,
            met_a_service: BTreeSet::new(),
            met_a_service_alone: BTreeSet::new(),
        }
    }

    /// To be called often, also with nothing to tell.
    pub fn hear(&mut self, notices: Vec<Notice>) {
        let sample = self.activity.sample(!notices.is_empty());
        let has_news = !notices.is_empty();
        let mut holders = HashMap::new();
        for notice in notices {
            let may_be_open = notice.is(inotify::CREATED | inotify::MODIFIED | inotify::OPENED | inotify::READ);
            let access = if notice.is(inotify::ANY_CHANGE) { Access::Write } else { Access::Read };
            let mut holder = None;
            if may_be_open && !notice.is(inotify::OF_FOLDER) && self.looks_left > 0 {
                holder = *holders.entry((notice.path.clone(), access)).or_insert_with(|| {
                    self.looks_left -= 1;
                    self.activity.holder(&notice.path, access)
                });
            }
            self.pending.push_back(Pending { notice, sample, heard_at: Instant::now(), holder });
        }
        if has_news {
            // A write is counted only after its notice has gone out.
            std::thread::yield_now();
            self.activity.sample(true);
        }
        while let Some(pending) = self.pending.pop_front_if(|it| it.heard_at.elapsed() > KERNEL_TICK) {
            self.judge(pending);
        }
    }

    /// Returns the writes that the runner has to know of, and whether a service keeps a store.
    pub fn finish(&mut self) -> (Vec<(Blob, Author)>, bool) {
        self.activity.sample(true);
        while let Some(pending) = self.pending.pop_front() {
            self.judge(pending);
        }
        let mut held = BTreeMap::new();
        let mut stores = BTreeSet::new();
        for author in [Author::Daemons, Author::Services] {
            for pid in self.activity.pids_of(author) {
                let open = descriptors::open_files(pid).into_iter().filter(|file| file.allows(Access::Write));
                for file in open.filter(|file| file.path.is_absolute()) {
                    if file.allows(Access::Read) {
                        stores.insert(file.path.clone());
                    }
                    held.insert(file.path, author);
                }
                held.extend(survey::mapped_files(pid).iter().map(|path| (files::path_of(path).to_owned(), author)));
            }
        }
        let claims = |path: &Path, author| held.get(path) == Some(&author) || self.claims(path, author);
        let mut authors = self.ledger.settle(claims);
        let keeps_a_store = stores.iter().any(|path| authors.get(path) == Some(&Author::Services));
        for (path, author) in held {
            // A write through memory sends no notice.
            authors.entry(path.clone()).or_insert(author);
            if author == Author::Services {
                self.met_a_service.insert(path);
            }
        }
        (report(&authors), keeps_a_store)
    }

    fn judge(&mut self, Pending { notice, sample, holder, .. }: Pending) {
        let deeds = self.activity.around(sample);
        if !notice.is(inotify::ANY_CHANGE) {
            let wanted_bytes = fs::metadata(&notice.path).map_or(1, |file| file.len().clamp(1, 4096));
            let may_have_read = deeds[Author::Services as usize].bytes_read >= wanted_bytes;
            let is_alone = deeds[Author::Services as usize].ran && !deeds[Author::Tests as usize].ran;
            if holder == Some(Author::Services) || may_have_read || is_alone {
                self.met_a_service.insert(notice.path);
            }
            return;
        }
        let writers = Vec::from_iter(AUTHORS.into_iter().filter(|&author| deeds[author as usize].wrote));
        let has_data = notice.is(inotify::MODIFIED) && !writers.is_empty();
        let is_ambiguous_write = has_data && writers.len() > 1;
        let candidates = match holder {
            Some(holder) if !has_data || writers.contains(&holder) => vec![holder],
            // Emptying a file sends the same notice as writing to it, and is not counted.
            _ if is_ambiguous_write || (has_data && fs::metadata(&notice.path).is_ok_and(|it| it.len() > 0)) => writers,
            _ => AUTHORS.into_iter().filter(|&author| deeds[author as usize].ran).collect(),
        };
        if candidates.contains(&Author::Services) {
            self.met_a_service.insert(notice.path.clone());
            if !candidates.contains(&Author::Daemons) {
                self.met_a_service_alone.insert(notice.path.clone());
            }
        }
        self.ledger.add(&Change { path: &notice.path, sample, has_data, candidates: &candidates });
        if notice.is(inotify::MOVED_FROM) {
            self.renamed_from.insert(notice.cookie, notice.path);
        } else if let Some(from) = self.renamed_from.remove(&notice.cookie) {
            self.ledger.add_rename(from, notice.path);
        }
    }

    /// Whether the author's program spells the file's name out, or the file belongs to a user that only it runs as.
    fn claims(&self, path: &Path, author: Author) -> bool {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let is_named = self.programs[&author].split(|byte| !is_in_name(byte)).any(|word| word == name);
        let user_of = |pid: i32| fs::metadata(format!("/proc/{pid}")).map(|it| it.uid()).ok();
        let owner = fs::symlink_metadata(path).map(|it| it.uid()).ok().filter(|&uid| uid != 0);
        is_named || (owner.is_some() && self.activity.pids_of(author).into_iter().any(|pid| user_of(pid) == owner))
    }
}

fn program_text(pid: i32) -> Vec<u8> {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let mut text = command_line.clone();
    for argument in command_line.split(|&byte| byte == 0).skip(1).take(4) {
        let script = Path::new(&format!("/proc/{pid}/cwd")).join(std::ffi::OsStr::from_bytes(argument));
        text.extend(files::read_small(&script, MAX_SCRIPT_BYTES).unwrap_or_default());
        text.push(0);
    }
    text
}

fn report(authors: &BTreeMap<PathBuf, Author>) -> Vec<(Blob, Author)> {
    let is_anothers = |path: &Path| authors.get(path).is_some_and(|&author| author != Author::Tests);
    let mut room = MAX_REPORTED_BYTES;
    let mut writes = Vec::new();
    for (path, &author) in authors.iter().filter(|(path, _)| path.ancestors().any(is_anothers)) {
        let Some(left) = room.checked_sub(path.as_os_str().len() + 32) else { break };
        room = left;
        writes.push((Blob(path.as_os_str().as_bytes().to_vec()), author));
    }
    writes
}
