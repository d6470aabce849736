//! Chooses a job's tasks from its datasets and filters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::Glob;

use super::edition::Signs;
use super::source::{Place, Source};
use super::{Downloads, Host, Overrides, PinnedDataset, TaskOrigin, TaskRef, host};
use crate::error::{Error, Result};
use crate::syntax::keys;

/// How LoopX's job file refers to the tasks under `LHTB_ROOT`.
const LHTB_TASKS: &str = "upstream/tasks";

/// Every task of the job's sources. Those that are named have not been fetched yet.
pub(super) struct Found {
    by_source: Vec<(Source, Vec<TaskRef>)>,
    pub datasets: Vec<PinnedDataset>,
}

pub(super) struct Selection {
    pub tasks: Vec<TaskRef>,
    /// What the job file selects before any flag narrows it.
    pub unfiltered: Vec<TaskRef>,
    pub warnings: Vec<String>,
}

impl Found {
    /// `job` is the folder of a job that may have begun, whose pins hold.
    pub fn in_sources(sources: Vec<Source>, host: &Host, downloads: &dyn Downloads, job: &Path) -> Result<Self> {
        let mut found = Self { by_source: Vec::new(), datasets: Vec::new() };
        for source in sources {
            let mut tasks = match &source.place {
                Place::Local(path) => downloads.tasks_at(&local_path(path, host)?)?,
                Place::Remote(remote) => {
                    let dataset = downloads.resolve(remote, job)?;
                    let tasks = named_tasks(&dataset, downloads)?;
                    found.datasets.push(dataset);
                    tasks
                }
            };
            if source.name.is_some() {
                for task in &mut tasks {
                    task.source.clone_from(&source.name);
                }
            }
            found.by_source.push((source, tasks));
        }
        Ok(found)
    }

    fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        self.by_source.iter().flat_map(|(_, tasks)| tasks)
    }

    pub fn has_task(&self, name: &str) -> bool {
        self.tasks().any(|task| task.name() == name)
    }

    pub fn signs(&self) -> Signs<'_> {
        Signs {
            task_names: self.tasks().map(TaskRef::name).collect(),
            sources: self.tasks().filter_map(|task| task.source.clone()).collect(),
            checkout: self.tasks().next().and_then(|task| task.path.ancestors().nth(2)),
        }
    }

    /// The flags' `include` replaces the job file's filters; their `exclude` and `n_tasks` narrow the result.
    pub fn select(&self, flags: &Overrides) -> Result<Selection> {
        let mut unfiltered = Vec::new();
        for (source, tasks) in &self.by_source {
            if flags.include.is_empty() {
                require_matches(&source.include, tasks)?;
            }
            unfiltered.extend(filter(tasks, &source.include, &source.exclude, source.n_tasks)?);
        }
        let found = Vec::from_iter(self.tasks().cloned());
        require_matches(&flags.include, &found)?;
        let mut warnings = Vec::new();
        for pattern in flags.exclude.iter().chain(self.by_source.iter().flat_map(|(source, _)| &source.exclude)) {
            if matching(pattern, &found)?.is_empty() {
                warnings.push(format!("the exclusion `{pattern}` matches no task"));
            }
        }
        let pool = if flags.include.is_empty() { &unfiltered } else { &found };
        let tasks = filter(pool, &flags.include, &flags.exclude, flags.n_tasks)?;
        if tasks.is_empty() {
            return Err(Error::input("the filters leave no task"));
        }
        Ok(Selection { tasks: distinct(tasks)?, unfiltered, warnings })
    }
}

fn local_path(written: &Path, host: &Host) -> Result<PathBuf> {
    let means_lhtb = written.strip_prefix(".").unwrap_or(written) == Path::new(LHTB_TASKS);
    if means_lhtb && (host.lhtb_root.is_some() || !written.is_dir()) {
        return Ok(host.lhtb_checkout()?.join("tasks"));
    }
    host::user_path(&written.to_string_lossy(), &host.vars)
}

fn named_tasks(dataset: &PinnedDataset, downloads: &dyn Downloads) -> Result<Vec<TaskRef>> {
    let reference = |origin: &TaskOrigin| {
        let local = TaskRef::new(downloads.folder(origin)?, dataset.name.clone());
        Ok(TaskRef { origin: Some(origin.clone()).filter(|it| !matches!(it, TaskOrigin::Local { .. })), ..local })
    };
    dataset.tasks.iter().map(reference).collect()
}

/// Those of `tasks` that are not on this machine yet.
pub(super) fn fetch(tasks: &[TaskRef], downloads: &dyn Downloads) -> Result<()> {
    downloads.fetch(&Vec::from_iter(tasks.iter().filter_map(|task| task.origin.as_ref())))
}

fn matching<'a>(pattern: &str, tasks: &'a [TaskRef]) -> Result<Vec<&'a Path>> {
    let glob = Glob::new(pattern).map_err(|error| Error::input(error.to_string()))?.compile_matcher();
    let is_match = |name: &str| name == pattern || glob.is_match(name);
    // Harbor knows a package by its organisation too.
    let is_package = |task: &TaskRef| matches!(&task.origin, Some(TaskOrigin::Package(it)) if is_match(&it.name));
    Ok(tasks.iter().filter(|task| is_match(&task.name()) || is_package(task)).map(|task| task.path.as_path()).collect())
}

fn filter(tasks: &[TaskRef], include: &[String], exclude: &[String], limit: Option<usize>) -> Result<Vec<TaskRef>> {
    let matched = |patterns: &[String]| -> Result<std::collections::BTreeSet<&Path>> {
        let lists: Result<Vec<_>> = patterns.iter().map(|pattern| matching(pattern, tasks)).collect();
        Ok(lists?.into_iter().flatten().collect())
    };
    let included = matched(include)?;
    let excluded = matched(exclude)?;
    let chosen = |task: &&TaskRef| {
        (include.is_empty() || included.contains(task.path.as_path())) && !excluded.contains(task.path.as_path())
    };
    Ok(tasks.iter().filter(chosen).take(limit.unwrap_or(usize::MAX)).cloned().collect())
}

/// A name that matches nothing would leave a task out of the mean unnoticed.
fn require_matches(patterns: &[String], tasks: &[TaskRef]) -> Result<()> {
    let mut missing = Vec::new();
    for pattern in patterns {
        if matching(pattern, tasks)?.is_empty() {
            missing.push(pattern.as_str());
        }
    }
    let Some(first) = missing.first() else { return Ok(()) };
    let names: Vec<_> = tasks.iter().map(|task| task.name()).collect();
    let hint = match keys::near_miss(first, &Vec::from_iter(names.iter().map(String::as_str))) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "tasks are selected by the names of their folders".to_owned(),
    };
    Err(Error::input(format!("no task matches `{}`", missing.join("`, `"))).hint(hint))
}

/// Results are keyed by a task's name, so two tasks cannot share one.
fn distinct(tasks: Vec<TaskRef>) -> Result<Vec<TaskRef>> {
    let mut seen = BTreeMap::new();
    let mut distinct = Vec::new();
    for task in tasks {
        match seen.insert(task.name(), task.path.clone()) {
            None => distinct.push(task),
            Some(earlier) if earlier == task.path => {}
            Some(earlier) => {
                let message = format!("{} and {} have the same name", earlier.display(), task.path.display());
                return Err(Error::input(message).hint("rename one, or run them as two jobs"));
            }
        }
    }
    Ok(distinct)
}
