//! Writes the task folder that stands for a task of another format. It follows that task's file at each use.

use std::path::{Path, PathBuf};

use crate::config::{Host, TaskOrigin, TaskRef};
use crate::error::{Error, Result};
use crate::fetch::{Cache, Progress, short_hash};
use crate::task::sforge::{self, Spec};
use crate::task::{self, GroupedWarnings};

pub struct Converter {
    registry: Option<String>,
    platform: String,
}

impl Converter {
    pub fn new(host: &Host) -> Self {
        Self { registry: host.sforge_registry.clone(), platform: host.platform.clone() }
    }

    /// The task at `path`, or else the tasks in it, in whichever format.
    pub fn tasks_at(&self, path: &Path, progress: Progress) -> Result<Vec<TaskRef>> {
        let path = &task::absolute(path)?;
        let is_dataset = path.is_dir() && !path.join(task::MANIFEST).exists();
        let dataset = if is_dataset { path.file_name().map(|name| name.to_string_lossy().into_owned()) } else { None };
        let Some(files) = sforge::discover(path)? else {
            return Ok(task::discover(path)?.into_iter().map(|folder| TaskRef::new(folder, dataset.clone())).collect());
        };
        let mut warnings = GroupedWarnings::default();
        let mut tasks = Vec::new();
        let mut errors = Vec::new();
        for file in files {
            match Spec::load(&file).and_then(|spec| Ok((self.write(&file, &spec)?, spec))) {
                Ok((folder, spec)) => {
                    warnings.add(&spec.id, &spec.warnings);
                    let origin = Some(TaskOrigin::Converted { file, name: spec.id });
                    tasks.push(TaskRef { origin, ..TaskRef::new(folder, dataset.clone()) });
                }
                Err(error) => errors.push(error),
            }
        }
        task::refuse_all(errors, "are not valid")?;
        for line in warnings.lines() {
            progress(&format!("warning: {line}"));
        }
        Ok(tasks)
    }

    /// If the file is gone or spoilt, the folder stays as it was, and may not exist.
    pub fn refresh(&self, file: &Path, name: &str) -> Result<PathBuf> {
        match Spec::load(file) {
            Ok(spec) if spec.id == name => self.write(file, &spec),
            _ => place(file, name),
        }
    }

    /// Only what differs, because other runners may be reading it.
    fn write(&self, file: &Path, spec: &Spec) -> Result<PathBuf> {
        if !spec.platform.split('/').take(2).eq(self.platform.split('/').take(2)) {
            let message = format!("{} is for {}, and images are for {}", file.display(), spec.platform, self.platform);
            return Err(Error::input(message).hint("set DOCKER_DEFAULT_PLATFORM, or leave the task out"));
        }
        let folder = place(file, &spec.id)?;
        let wanted = spec.files(self.registry.as_deref())?;
        for (name, text) in &wanted {
            let path = folder.join(name);
            if fs_err::read_to_string(&path).is_ok_and(|present| present == *text) {
                continue;
            }
            fs_err::create_dir_all(path.parent().unwrap_or(&folder))?;
            let draft = folder.with_file_name(format!(".{}", uuid::Uuid::new_v4()));
            fs_err::write(&draft, text)?;
            fs_err::rename(draft, path)?;
        }
        for entry in walkdir::WalkDir::new(&folder).min_depth(1).contents_first(true) {
            let entry = entry?;
            let place = entry.path().strip_prefix(&folder)?;
            if !wanted.keys().any(|name| Path::new(name).starts_with(place)) {
                let remove = if entry.file_type().is_dir() { fs_err::remove_dir } else { fs_err::remove_file };
                remove(entry.path())?;
            }
        }
        Ok(folder)
    }
}

/// A job's plan may come from anyone, so the name is checked.
fn place(file: &Path, name: &str) -> Result<PathBuf> {
    if Path::new(name).file_name() != Some(name.as_ref()) {
        return Err(Error::input(format!("{name:?} cannot be a folder of the cache")));
    }
    Ok(Cache::open()?.tasks().join("converted").join(short_hash([file.as_os_str().as_encoded_bytes()])).join(name))
}
