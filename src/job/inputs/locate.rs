//! Finds a job's tasks and agents: under `-p`, where they were, beside the job, or in what the job keeps.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::keep::is_kept;
use crate::config::{Downloads, OwnFiles, Redactor, TaskOrigin, TaskRef};
use crate::dataset::Downloader;
use crate::error::{Error, Result};
use crate::fetch::{Cache, short_hash};
use crate::job::Request;
use crate::record::{JobDir, JobPlan, KeptFolder, copy_tree};
use crate::task::{Reader, Task};

/// How far above the job's folder a task is looked for, and by how much of its old path.
const LEVELS: usize = 3;

/// Which files of a task are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    /// Those that were planned, even if the task has been edited since.
    Planned,
    /// Those that the task has now. The planned ones if it is gone.
    Present,
    /// The same, but where it now lies twice, the copy beside the job whatever has become of it.
    Edited,
}

pub struct Locator<'a> {
    job: &'a JobDir,
    plan: &'a JobPlan,
    /// The tasks under `-p`.
    given: Vec<PathBuf>,
    /// LHTB's tasks, and the working folder.
    other_roots: Vec<PathBuf>,
    unmask: Redactor,
    downloads: Downloader<'a>,
    needs_solution: bool,
}

impl<'a> Locator<'a> {
    /// `job` is absolute.
    pub fn new(job: &'a JobDir, plan: &'a JobPlan, request: &Request, paths: &[PathBuf]) -> Result<Self> {
        let downloads = Downloader::new(&request.host, &|_| {});
        let given = paths.iter().map(|path| downloads.tasks_at(path)).collect::<Result<Vec<_>>>()?.concat();
        let lhtb_tasks = request.host.lhtb_checkout().map(|checkout| checkout.join("tasks"));
        Ok(Self {
            job,
            plan,
            given: given.into_iter().map(|task| task.path).collect(),
            other_roots: lhtb_tasks.into_iter().chain(std::env::current_dir()).collect(),
            unmask: request.secrets().work.reversed(),
            downloads,
            needs_solution: request.runs_solution(),
        })
    }

    pub fn given(&self, task: &str) -> Option<&PathBuf> {
        self.given.iter().rfind(|path| path.ends_with(task))
    }

    /// Sets where `reference` is read from. Its path has followed the job's move.
    pub fn locate_task(&self, reference: &mut TaskRef, version: Version) -> Result<()> {
        let name = reference.name();
        match reference.origin.clone().filter(|_| self.given(&name).is_none()) {
            // Like a folder, it may be edited.
            Some(origin @ TaskOrigin::Converted { .. }) => reference.path = self.downloads.folder(&origin)?,
            Some(origin) => return self.locate_download(reference, &origin),
            None => {}
        }
        let found = self.find(reference, version);
        let is_enough = |path: &&PathBuf| match version {
            Version::Planned => self.changed_parts(&name, path).is_some_and(|parts| parts.is_empty()),
            Version::Present | Version::Edited => has_tests(path),
        };
        if let Some(path) = found.as_ref().filter(is_enough) {
            reference.path.clone_from(path);
            return Ok(());
        }
        let rests = found.iter().cloned().chain(self.nearby(reference)).map(Some);
        reference.copy = rests.chain([None]).find_map(|rest| self.assemble_task(&name, rest.as_deref()).ok());
        match found {
            Some(path) => reference.path = path,
            None if reference.copy.is_some() => {}
            None => {
                return Err(Error::input(format!("the task {} is no longer there", reference.path.display()))
                    .hint("pass -p with the folder where the tasks are now"));
            }
        }
        Ok(())
    }

    /// In this machine's cache, or else in what the job keeps. Only then is it downloaded again, by its pin.
    fn locate_download(&self, reference: &mut TaskRef, origin: &TaskOrigin) -> Result<()> {
        let name = reference.name();
        reference.path = self.downloads.folder(origin)?;
        if self.changed_parts(&name, &reference.path).is_some_and(|parts| parts.is_empty()) {
            return Ok(());
        }
        if !self.needs_solution {
            reference.copy = self.assemble_task(&name, None).ok();
        }
        if reference.copy.is_some() { Ok(()) } else { self.downloads.fetch(&[origin]) }
    }

    fn find(&self, reference: &TaskRef, version: Version) -> Option<PathBuf> {
        let name = reference.name();
        if let Some(given) = self.given(&name) {
            return Some(given.clone());
        }
        let is_the_task =
            |path: &PathBuf| self.changed_parts(&name, path).is_some_and(|it| !it.contains(&Reader::Agent));
        let recorded = self.plan.experiment.task(&name).map(|task| task.path.clone());
        let mut usual = Vec::from_iter([reference.path.clone()].into_iter().chain(recorded).filter(|it| it.is_dir()));
        usual.dedup();
        match &usual[..] {
            [] => self.nearby(reference).into_iter().find(is_the_task),
            [beside, recorded] if version != Version::Edited && !is_the_task(beside) && is_the_task(recorded) => {
                Some(recorded.clone())
            }
            [first, ..] => Some(first.clone()),
        }
    }

    /// Folders of the task's name, around the job's.
    fn nearby(&self, reference: &TaskRef) -> Vec<PathBuf> {
        let mut ends = Vec::from_iter(
            reference.path.ancestors().skip(1).take(LEVELS).flat_map(|it| reference.path.strip_prefix(it)),
        );
        let in_tasks = Path::new("tasks").join(reference.name());
        ends.push(&in_tasks);
        let roots = self.job.0.ancestors().skip(1).take(LEVELS).chain(self.other_roots.iter().map(PathBuf::as_path));
        roots.flat_map(|root| ends.iter().map(|end| root.join(end))).filter(|path| path.is_dir()).collect()
    }

    /// `None` if no task can be read there.
    fn changed_parts(&self, name: &str, folder: &Path) -> Option<Vec<Reader>> {
        Some(self.plan.changed_parts(name, &Task::load(folder).ok()?.fingerprint().ok()?))
    }

    /// From what the job keeps and the other files of `rest`. It may lack the solution, which only the oracle needs.
    fn assemble_task(&self, name: &str, rest: Option<&Path>) -> Result<PathBuf> {
        let digest = self.plan.task_digest(name).unwrap_or_default();
        let kept = KeptFolder::of_task(self.job, name, digest);
        if !kept.exists() {
            return Err(Error::input("the job has not kept it"));
        }
        let fill = |folder: &Path| {
            kept.unpack(folder, &self.unmask)?;
            let has_links = ["steps", "tests"].iter().any(|name| folder.join(name).is_symlink());
            match rest {
                Some(rest) if !has_links => copy_tree(rest, folder, &|place| !is_kept(place)),
                _ => Ok(()),
            }
        };
        let is_right = |folder: &Path| {
            self.changed_parts(name, folder).is_some_and(|it| it.iter().all(|part| *part == Reader::Solution))
        };
        let key = short_hash([digest.as_bytes(), rest.unwrap_or(Path::new("")).as_os_str().as_encoded_bytes()]);
        copy_in_cache(&key, name, &fill, &is_right)
    }

    /// Has `files` read from what the job keeps, unless they are as they were.
    pub fn locate_own_files(&self, files: &mut OwnFiles) {
        let kept = KeptFolder::of_agent(self.job, &files.digest);
        if !kept.exists() || files.are_sources_unchanged() {
            return;
        }
        let with_copies = |folder: &Path| {
            let copies = files.sources.keys().map(|place| (place.clone(), folder.join(place))).collect();
            OwnFiles { copies, ..files.clone() }
        };
        let fill = |folder: &Path| kept.unpack(folder, &self.unmask);
        let is_right = |folder: &Path| with_copies(folder).require_unchanged().is_ok();
        // Without them, the runtime says what has changed if it has to be assembled again.
        if let Ok(folder) = copy_in_cache(&short_hash([&files.digest]), "agent", &fill, &is_right) {
            *files = with_copies(&folder);
        }
    }
}

/// LHTB's own download has none.
fn has_tests(folder: &Path) -> bool {
    let has_judge = |task: Task| task.steps.iter().all(|step| step.verifier.judge.is_some());
    folder.join("tests").exists() || folder.join("steps").exists() || Task::load(folder).is_ok_and(has_judge)
}

/// A folder `name` in the cache, which `fill` writes unless a right one is there.
fn copy_in_cache(
    key: &str,
    name: &str,
    fill: &dyn Fn(&Path) -> Result<()>,
    is_right: &dyn Fn(&Path) -> bool,
) -> Result<PathBuf> {
    let copies = Cache::open()?.copies();
    let folder = copies.join(key).join(name);
    if is_right(&folder) {
        return Ok(folder);
    }
    fs_err::create_dir_all(&copies)?;
    // It may hold credentials that the job's folder has masked.
    let draft = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in(&copies)?;
    fill(&draft.path().join(name))?;
    if !is_right(&draft.path().join(name)) {
        return Err(Error::input("its files differ from the planned ones"));
    }
    // Another runner may have got there first.
    if !is_right(&folder) {
        let _ = fs_err::remove_dir_all(copies.join(key));
        fs_err::rename(draft.path(), copies.join(key))?;
    }
    Ok(folder)
}
