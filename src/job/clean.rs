//! Finds the engine objects of jobs, and tells from each job's folder whether anything still needs them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::engine::{Engine, JOB_DIR_LABEL, JOB_LABEL, Labelled, Labels};
use crate::error::{Error, Result};
use crate::record::JobDir;

/// What one job has in the engine.
pub struct JobObjects {
    pub folder: PathBuf,
    pub state: JobState,
    pub objects: Labelled,
    id: String,
    /// Those that the labels name, and the one that the user named. There are several after a move or a copy.
    folders: BTreeSet<PathBuf>,
}

/// From the least reason to keep a job's objects to the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobState {
    /// The folder is gone, or holds another job.
    Orphaned,
    Finished,
    /// It has no runner, and this many trials with no result.
    Parked(usize),
    /// Why its folder cannot be read.
    Unknown(String),
    Live,
}

impl JobObjects {
    /// Those of all jobs, or of the job that is or was in the folder `only`.
    pub async fn survey(engine: &Engine, only: Option<&Path>) -> Result<Vec<Self>> {
        let ours = Labels::from([JOB_LABEL, JOB_DIR_LABEL].map(|key| (key.to_owned(), String::new())));
        let mut jobs = by_job(engine.labelled(&ours).await?);
        if let Some(folder) = only {
            let folder = resolve(folder)?;
            let id = JobDir(folder.clone()).plan()?.map(|plan| plan.id.to_string());
            jobs.retain(|job| Some(&job.id) == id.as_ref() || job.folders.iter().any(|it| is_same(it, &folder)));
            if jobs.is_empty() {
                JobDir(folder.clone()).required_plan()?;
            }
            for job in &mut jobs {
                job.folders.insert(folder.clone());
            }
        }
        for job in &mut jobs {
            job.folders.extend(Vec::from_iter(job.folders.iter().filter_map(|folder| renamed(folder, &job.id))));
            let states = job.folders.iter().map(|folder| (state(folder, &job.id), folder.clone()));
            (job.state, job.folder) = states.max().expect("every object names a folder");
        }
        Ok(jobs)
    }

    /// Holds the job's lock meanwhile, so that no runner adopts a container that is about to go.
    pub async fn remove(&self, engine: &Engine) -> Result<()> {
        let mut locks = Vec::<(&Path, _)>::new();
        for folder in self.folders.iter().filter(|folder| state(folder, &self.id) != JobState::Orphaned) {
            let taken = || Error::failed(format!("a runner has taken up {}", folder.display()));
            if !locks.iter().any(|(locked, _)| is_same(folder, locked)) {
                locks.push((folder.as_path(), JobDir(folder.clone()).lock()?.ok_or_else(taken)?));
            }
        }
        engine.remove_all(&self.objects).await
    }
}

fn by_job(all: Labelled) -> Vec<JobObjects> {
    let mut jobs = BTreeMap::new();
    let lists: [(_, fn(&mut Labelled) -> &mut _); 3] = [
        (all.containers, |it| &mut it.containers),
        (all.networks, |it| &mut it.networks),
        (all.volumes, |it| &mut it.volumes),
    ];
    for (objects, list) in lists {
        for object in objects {
            let id = object.labels[JOB_LABEL].clone();
            let folder = PathBuf::from(&object.labels[JOB_DIR_LABEL]);
            let job = jobs.entry(id.clone()).or_insert_with(|| JobObjects {
                folder: folder.clone(),
                state: JobState::Live,
                objects: Labelled::default(),
                id,
                folders: BTreeSet::new(),
            });
            job.folders.insert(folder);
            Vec::push(list(&mut job.objects), object);
        }
    }
    jobs.into_values().collect()
}

/// Where the job is, if its folder or one above it has only got another name.
fn renamed(folder: &Path, id: &str) -> Option<PathBuf> {
    let gone = folder.ancestors().take_while(|above| !above.exists()).last()?;
    let below = folder.strip_prefix(gone).ok()?;
    let mut siblings = fs_err::read_dir(gone.parent()?).ok()?.flatten().map(|entry| entry.path().join(below));
    let is_the_job =
        |path: &PathBuf| JobDir(path.clone()).plan().is_ok_and(|plan| plan.is_some_and(|it| it.id.to_string() == id));
    siblings.find(is_the_job).map(|path| path.components().collect())
}

/// An absolute path with no links in as much of it as still exists.
fn resolve(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    Ok(path.ancestors().find_map(real).unwrap_or(path.clone()).components().collect())
}

fn is_same(one: &Path, other: &Path) -> bool {
    resolve(one).is_ok_and(|one| resolve(other).is_ok_and(|other| one == other))
}

fn state(folder: &Path, id: &str) -> JobState {
    let job = JobDir(folder.to_owned());
    let read = || -> Result<JobState> {
        let plan = match job.plan()? {
            Some(plan) if plan.id.to_string() == id => plan,
            None if job.is_locked()? => return Ok(JobState::Live),
            _ => return Ok(JobState::Orphaned),
        };
        let mut live = job.is_locked()?;
        let mut unfinished = 0;
        for trial in plan.trials.iter().map(|planned| job.trial(&planned.name)) {
            live = live || trial.is_locked()?;
            unfinished += usize::from(!fs_err::exists(trial.result_path())?);
        }
        Ok(match unfinished {
            _ if live => JobState::Live,
            0 => JobState::Finished,
            _ => JobState::Parked(unfinished),
        })
    };
    read().unwrap_or_else(|error| JobState::Unknown(error.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::{Time, write_json};

    const ID: &str = "00000000-0000-0000-0000-000000000001";

    fn job_of_one_trial(folder: &Path) -> JobDir {
        let job = JobDir(folder.into());
        let trial = json!({"name": "t", "task": "t", "task_digest": "", "arm": "a", "attempt": 1});
        let plan = json!({
            "format": 1, "id": ID, "name": "job", "created_at": Time::default(),
            "experiment": {"arms": [{"name": "a"}]}, "schedule": {}, "trials": [trial],
        });
        write_json(&job.plan_path(), &plan).unwrap();
        job
    }

    #[test]
    fn any_lock_makes_a_job_live() {
        let folder = tempfile::tempdir().unwrap();
        let job = job_of_one_trial(folder.path());
        assert_eq!(state(&job.0, ID), JobState::Parked(1));
        let takers: [&dyn Fn() -> _; 3] = [&|| job.lock(), &|| job.lock_shared(), &|| job.trial("t").lock()];
        for take in takers {
            let _lock = take().unwrap().unwrap();
            assert_eq!(state(&job.0, ID), JobState::Live);
        }
    }

    #[test]
    fn a_job_is_found_after_its_folder_or_one_above_it_was_renamed() {
        let root = tempfile::tempdir().unwrap();
        let moved = root.path().join("new/jobs/job");
        fs_err::create_dir_all(&moved).unwrap();
        job_of_one_trial(&moved);
        for old in ["old/jobs/job", "new/jobs/old"].map(|name| root.path().join(name)) {
            assert_eq!(renamed(&old, ID), Some(moved.clone()));
            assert_eq!(renamed(&old, "another job"), None);
        }
    }

    #[test]
    fn only_a_missing_or_replaced_plan_makes_orphans() {
        let folder = tempfile::tempdir().unwrap();
        let job = job_of_one_trial(folder.path());
        fs_err::create_dir(job.trial("t").0).unwrap();
        fs_err::write(job.trial("t").result_path(), "{}").unwrap();
        assert_eq!(state(&job.0, ID), JobState::Finished);
        assert_eq!(state(&job.0, "an earlier job of that name"), JobState::Orphaned);
        assert_eq!(state(&job.0.join("gone"), ID), JobState::Orphaned);

        // A loop of links is unreadable for root too.
        for name in ["runner.lock", "loop"] {
            std::os::unix::fs::symlink(name, job.0.join(name)).unwrap();
        }
        for unreadable in [job.0.clone(), job.0.join("loop")] {
            assert!(matches!(state(&unreadable, ID), JobState::Unknown(_)), "{}", unreadable.display());
        }
    }
}
