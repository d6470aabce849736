//! Files that a job keeps, as a plain folder. An index beside it has what a zip file or a copy may lose.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::stays_inside;
use super::{JobDir, copy_tree, read_json, write_json_unsynced};
use crate::config::Redactor;
use crate::error::{Error, Result};

/// Of one task or one agent. More is not kept, and has to be found.
const MAX_BYTES: u64 = 256 << 20;

pub struct KeptFolder(PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Folder,
    File,
    Program,
    Link(PathBuf),
}

impl KeptFolder {
    pub fn of_task(job: &JobDir, name: &str, digest: &str) -> Self {
        Self(job.inputs().join("tasks").join(format!("{name}-{}", short(digest))))
    }

    /// Each version of the task that the job has kept.
    pub fn versions_of_task(job: &JobDir, name: &str) -> Vec<Self> {
        let folders = fs_err::read_dir(job.inputs().join("tasks")).into_iter().flatten().flatten();
        let is_of_task = |folder: &fs_err::DirEntry| {
            folder.file_name().to_string_lossy().rsplit_once('-').is_some_and(|(task, _)| task == name)
        };
        folders.filter(is_of_task).map(|folder| Self(folder.path())).filter(Self::exists).collect()
    }

    /// Gives `to` each version of the task that `from` has kept.
    pub fn copy_versions_of_task(from: &JobDir, to: &JobDir, name: &str) -> Result<()> {
        for kept in Self::versions_of_task(from, name) {
            let copy = Self(to.0.join(kept.0.strip_prefix(&from.0)?));
            if !copy.exists() {
                copy_tree(&kept.0, &copy.0, &|_| true)?;
                fs_err::copy(kept.index_path(), copy.index_path())?;
            }
        }
        Ok(())
    }

    pub fn of_agent(job: &JobDir, digest: &str) -> Self {
        Self(job.inputs().join("agents").join(short(digest)))
    }

    /// It is written last, so the folder is whole if it is there.
    fn index_path(&self) -> PathBuf {
        self.0.with_added_extension("json")
    }

    pub fn exists(&self) -> bool {
        self.index_path().exists()
    }

    /// `entries` are places, each with its source on the host.
    pub fn write(&self, entries: &[(PathBuf, PathBuf)], redactor: &Redactor) -> Result<()> {
        let sizes = entries.iter().map(|(_, source)| Ok(fs_err::symlink_metadata(source)?.len()));
        let is_text = entries.iter().all(|(place, _)| place.to_str().is_some());
        if !is_text || sizes.sum::<Result<u64>>()? > MAX_BYTES {
            return Ok(());
        }
        fs_err::create_dir_all(&self.0)?;
        let mut index = BTreeMap::new();
        for (place, source) in entries {
            let metadata = fs_err::symlink_metadata(source)?;
            let kind = if metadata.is_symlink() {
                Kind::Link(fs_err::read_link(source)?)
            } else if metadata.is_dir() {
                Kind::Folder
            } else if metadata.is_file() {
                copy(source, &self.0.join(place), redactor)?;
                if metadata.permissions().mode() & 0o111 == 0 { Kind::File } else { Kind::Program }
            } else {
                continue;
            };
            index.insert(place, kind);
        }
        write_json_unsynced(&self.index_path(), &index)
    }

    /// Into a folder that has no links yet. A job may come from anyone, so no place may lead out of it.
    pub fn unpack(&self, target: &Path, unmask: &Redactor) -> Result<()> {
        let index: BTreeMap<PathBuf, Kind> =
            read_json(&self.index_path())?.ok_or_else(|| Error::input("the job has not kept these files"))?;
        let is_link = |path: &Path| matches!(index.get(path), Some(Kind::Link(_)));
        let is_plain = |place: &Path| stays_inside(place) && !place.ancestors().skip(1).any(is_link);
        if let Some(odd) = index.keys().find(|place| !is_plain(place)) {
            return Err(Error::input(format!("{} lists {odd:?}", self.index_path().display())));
        }
        let root = fs_err::canonicalize(&self.0)?;
        fs_err::create_dir_all(target)?;
        for (place, kind) in &index {
            let path = target.join(place);
            match kind {
                Kind::Folder => fs_err::create_dir_all(path)?,
                Kind::Link(leads_to) => {
                    fs_err::create_dir_all(path.parent().unwrap_or(target))?;
                    fs_err::os::unix::fs::symlink(leads_to, path)?;
                }
                Kind::File | Kind::Program => {
                    let source = root.join(place);
                    if fs_err::canonicalize(&source)? != source {
                        return Err(Error::input(format!("{} is a link", source.display())));
                    }
                    copy(&source, &path, unmask)?;
                    let mode = if matches!(kind, Kind::Program) { 0o755 } else { 0o644 };
                    fs_err::set_permissions(path, PermissionsExt::from_mode(mode))?;
                }
            }
        }
        Ok(())
    }
}

fn short(digest: &str) -> String {
    digest.trim_start_matches("sha256:").chars().filter(char::is_ascii_hexdigit).take(12).collect()
}

fn copy(source: &Path, target: &Path, redactor: &Redactor) -> Result<()> {
    fs_err::create_dir_all(target.parent().unwrap_or(target))?;
    std::io::copy(&mut redactor.reader(fs_err::File::open(source)?), &mut fs_err::File::create(target)?)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_index_leads_to_no_file_outside_either_folder() {
        let root = tempfile::tempdir().unwrap();
        let kept = KeptFolder::of_agent(&JobDir(root.path().join("job")), "ab");
        fs_err::create_dir_all(kept.0.join("out")).unwrap();
        for name in [root.path().join("private"), kept.0.join("out/file")] {
            fs_err::write(name, "text").unwrap();
        }
        fs_err::os::unix::fs::symlink(root.path().join("private"), kept.0.join("stolen")).unwrap();
        let unpack = |index: serde_json::Value| {
            write_json_unsynced(&kept.index_path(), &index).unwrap();
            kept.unpack(tempfile::tempdir_in(root.path()).unwrap().path(), &Redactor::default())
        };
        assert!(unpack(json!({"out/file": "program", "link": {"link": "out"}})).is_ok());
        assert!(unpack(json!({"../../../private": "file"})).is_err());
        assert!(unpack(json!({"out": {"link": ".."}, "out/file": "file"})).is_err());
        assert!(unpack(json!({"stolen": "file"})).is_err());
        assert!(!root.path().join("file").exists());
    }
}
