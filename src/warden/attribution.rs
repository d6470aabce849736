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
    /// What the services had read before the kernel's queue was last emptied, and so before any notice that is still in it.
    bytes_read_before_unheard: u64,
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
    /// Who held the file open to write.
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
            bytes_read_before_unheard: 0,
            met_a_service: BTreeSet::new(),
            met_a_service_alone: BTreeSet::new(),
        }
    }

    /// To be called often, also with nothing to tell. `is_all` says that these notices emptied the kernel's queue.
    pub fn hear(&mut self, notices: Vec<Notice>, is_all: bool) {
        let bytes_read_before = self.bytes_read_before_unheard;
        if is_all {
            self.bytes_read_before_unheard = self.activity.bytes_read_by_services;
        }
        let has_news = !notices.is_empty();
        let sample = self.activity.sample(has_news);
        let mut holders = HashMap::new();
        let mut read_files = BTreeSet::new();
        for notice in notices {
            let mut holder = None;
            if !notice.is(inotify::ANY_CHANGE) {
                read_files.insert(notice.path.clone());
            } else if notice.is(inotify::CREATED | inotify::MODIFIED) && !notice.is(inotify::OF_FOLDER) {
                let find_writer = || self.look(|activity| activity.writer(&notice.path)).flatten();
                holder = *holders.entry(notice.path.clone()).or_insert_with(find_writer);
            }
            self.pending.push_back(Pending { notice, sample, heard_at: Instant::now(), holder });
        }
        // A read is counted only after its notice has gone out. So its reader still holds the file, or the next sample has it.
        for path in &read_files {
            if self.look(|it| it.has_service_as_reader(path)) == Some(true) {
                self.met_a_service.insert(path.clone());
            }
        }
        if has_news {
            // A write is counted as late.
            std::thread::yield_now();
            self.activity.sample(true);
        }
        let bytes_read = self.activity.bytes_read_by_services - bytes_read_before;
        self.met_a_service.extend(read_files.into_iter().filter(|path| bytes_read >= bytes_of_first_read(path)));
        while let Some(pending) = self.pending.pop_front_if(|it| it.heard_at.elapsed() > KERNEL_TICK) {
            self.judge(pending);
        }
    }

    /// Looks at open files, unless that has been done too often.
    fn look<T>(&mut self, look: impl FnOnce(&Activity) -> T) -> Option<T> {
        self.looks_left = self.looks_left.checked_sub(1)?;
        Some(look(&self.activity))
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
            // A read through memory is not counted.
            if deeds[Author::Services as usize].ran && !deeds[Author::Tests as usize].ran {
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

fn bytes_of_first_read(path: &Path) -> u64 {
    fs::metadata(path).map_or(1, |file| file.len().clamp(1, 4096))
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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Child, Command, Stdio};

    use super::*;
    use crate::inotify::Inotify;
    use crate::process::{Process, Table};
    use crate::protocol::Owner;

    /// A service, and a watch that hears only when it is told to, as on a machine that seldom gives it a CPU.
    struct Scene {
        service: Child,
        answer: tempfile::NamedTempFile,
        inotify: Inotify,
        attribution: Attribution,
    }

    impl Scene {
        fn new() -> Self {
            let answer = tempfile::NamedTempFile::new().unwrap();
            fs::write(&answer, "x".repeat(200)).unwrap();
            let mut inotify = Inotify::open();
            inotify.add(answer.path(), inotify::OPENED | inotify::READ);
            let mut shell = Command::new("bash");
            shell.env("ANSWER", answer.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut service = shell.spawn().unwrap();
            tell(&mut service, ":");
            let process = Process { owner: Owner::Agent, ..Process::read(service.id() as i32).unwrap() };
            let attribution = Attribution::new(Activity::begin(&Table { processes: vec![process], complete: true }));
            Self { service, answer, inotify, attribution }
        }

        fn hear(&mut self, is_all: bool) {
            self.attribution.hear(self.inotify.read(0), is_all);
        }

        fn has_met_the_service(mut self) -> bool {
            self.hear(true);
            drop(self.service.stdin.take());
            self.service.wait().unwrap();
            self.attribution.met_a_service.contains(self.answer.path())
        }
    }

    fn tell(shell: &mut Child, command: &str) {
        writeln!(shell.stdin.as_ref().unwrap(), "{command}; echo").unwrap();
        BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        while Process::read(shell.id() as i32).unwrap().states != "S" {
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_read_is_a_services_however_late_its_notice_is_heard() {
        for hearings_between in 0..4 {
            let mut scene = Scene::new();
            tell(&mut scene.service, "read known < $ANSWER");
            for hearing in 1..=hearings_between {
                scene.attribution.hear(Vec::new(), hearing == 1);
            }
            assert!(scene.has_met_the_service(), "{hearings_between}");
        }
    }

    #[test]
    fn a_service_that_has_opened_a_file_and_got_no_further_has_met_it() {
        let mut scene = Scene::new();
        tell(&mut scene.service, "exec 3< $ANSWER");
        let _tests_too = fs::File::open(&scene.answer).unwrap();
        assert!(scene.has_met_the_service());
    }

    #[test]
    fn what_a_service_read_earlier_is_not_the_file_that_the_tests_read() {
        let mut scene = Scene::new();
        tell(&mut scene.service, "read -N 500 own < /proc/self/maps");
        scene.hear(true);
        scene.hear(true);
        fs::read(&scene.answer).unwrap();
        assert!(!scene.has_met_the_service());
    }
}
