//! Chooses a job's tasks from its datasets and filters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::Glob;

use super::{Host, Overrides, TaskRef, host};
use crate::error::{Error, Result};
use crate::syntax::{Field, keys};
use crate::task;

/// How LoopX's job file, and ours, refer to the tasks under `LHTB_ROOT`.
const LHTB_TASKS: &str = "upstream/tasks";
const LOCAL_ONLY: &str = "download the tasks, and give their folder as `path`";

/// A task or a dataset, with its filters.
#[derive(Default)]
pub(super) struct Source {
    path: PathBuf,
    name: Option<String>,
    include: Vec<String>,
    exclude: Vec<String>,
    n_tasks: Option<usize>,
}

pub(super) struct Selection {
    pub tasks: Vec<TaskRef>,
    /// What the job file selects before any flag narrows it.
    pub unfiltered: Vec<TaskRef>,
    pub warnings: Vec<String>,
}

impl Source {
    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), ..Self::default() }
    }

    pub fn read_dataset(field: &Field) -> Result<Self> {
        let remote = [
            "name",
            "version",
            "ref",
            "registry",
            "registry_url",
            "registry_path",
            "repo",
            "overwrite",
            "download_dir",
        ];
        let table = field.table(&[&remote[..], &["path", "task_names", "exclude_task_names", "n_tasks"]].concat())?;
        table.refuse(&remote, LOCAL_ONLY)?;
        Ok(Self {
            path: table.require("path", Field::word)?.into(),
            name: None,
            include: table.list("task_names", Field::word)?,
            exclude: table.list("exclude_task_names", Field::word)?,
            n_tasks: table.get("n_tasks", |field| field.whole(1..=1_000_000))?,
        })
    }

    pub fn read_task(field: &Field) -> Result<Self> {
        let remote = ["name", "ref", "git_url", "git_commit_id", "overwrite", "download_dir"];
        let table = field.table(&[&remote[..], &["path", "source"]].concat())?;
        table.refuse(&remote, LOCAL_ONLY)?;
        let path = table.require("path", Field::word)?.into();
        Ok(Self { path, name: table.get("source", Field::word)?, ..Self::default() })
    }

    fn discover(&self, host: &Host) -> Result<Vec<TaskRef>> {
        let means_lhtb = self.path.strip_prefix(".").unwrap_or(&self.path) == Path::new(LHTB_TASKS);
        let path = if means_lhtb && (host.lhtb_root.is_some() || !self.path.is_dir()) {
            host.lhtb_tasks()?
        } else {
            host::user_path(&self.path.to_string_lossy(), &host.vars)?
        };
        let is_task = path.join("task.toml").exists();
        let reference = |path: PathBuf| {
            let dataset = path.parent().filter(|_| !is_task).map(folder_name);
            TaskRef::new(path, self.name.clone().or(dataset))
        };
        Ok(task::discover(&path)?.into_iter().map(reference).collect())
    }
}

/// The flags' `include` replaces the job file's filters; their `exclude` and `n_tasks` narrow the result.
pub(super) fn select(sources: &[Source], flags: &Overrides, host: &Host) -> Result<Selection> {
    if sources.is_empty() {
        return Err(
            Error::input("the job has no tasks").hint("pass -p with a task or a dataset, or -c with a job file")
        );
    }
    let mut found = Vec::new();
    let mut unfiltered = Vec::new();
    for source in sources {
        let tasks = source.discover(host)?;
        if flags.include.is_empty() {
            require_matches(&source.include, &tasks)?;
        }
        unfiltered.extend(filter(&tasks, &source.include, &source.exclude, source.n_tasks)?);
        found.extend(tasks);
    }
    require_matches(&flags.include, &found)?;
    let mut warnings = Vec::new();
    for pattern in flags.exclude.iter().chain(sources.iter().flat_map(|source| &source.exclude)) {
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

pub(super) fn folder_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn matching<'a>(pattern: &str, tasks: &'a [TaskRef]) -> Result<Vec<&'a Path>> {
    let glob = Glob::new(pattern).map_err(|error| Error::input(error.to_string()))?.compile_matcher();
    let matches = |path: &&Path| path.file_name().is_some_and(|name| name == pattern || glob.is_match(name));
    Ok(tasks.iter().map(|task| task.path.as_path()).filter(matches).collect())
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
