//! The cache of tasks. A folder gets there by one rename, and is checked again whenever it is asked for.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{archive, git, plain};
use crate::config::{GitFolder, Package};
use crate::error::{Error, Result};
use crate::fetch::{Cache, Progress, Workshop, short_hash};
use crate::syntax::sha256_of;
use crate::task::Fingerprint;

const HARBORS_PACKAGES: &str = ".cache/harbor/tasks/packages";
/// Beside a folder from a repository: a hash of what was checked out.
const MARK: &str = ".content";

#[derive(Clone)]
pub struct Store(Cache);

impl Store {
    pub fn open() -> Result<Self> {
        Cache::open().map(Self)
    }

    pub async fn workshop(&self, key: &[&str], progress: Progress<'_>) -> Result<Workshop> {
        self.0.workshop(&format!("tasks-{}", short_hash(key)), progress).await
    }

    /// A job's plan may come from anyone, so this and the next check what they join to the cache.
    pub fn place_of_package(&self, package: &Package) -> Result<PathBuf> {
        if !Package::is_name(&package.name) || !Package::is_digest(&package.digest) {
            return Err(Error::input(format!("{:?} at {:?} is no package", package.name, package.digest)));
        }
        Ok(self.0.tasks().join("packages").join(&package.name).join(package.hex()).join(package.parts().1))
    }

    pub fn place_of_folder(&self, folder: &GitFolder) -> Result<PathBuf> {
        let GitFolder { git_url, git_commit_id, path } = folder;
        let of_repository = git_url.trim_end_matches('/').trim_end_matches(".git");
        let name = if path.is_empty() { of_repository } else { path }.rsplit(['/', ':']).next().unwrap_or_default();
        let is_plain = git::is_commit(git_commit_id) && git::folder(git_url, git_commit_id, path)? == *folder;
        if !is_plain || name.is_empty() || name.starts_with('.') {
            return Err(Error::input(format!("{path:?} at {git_commit_id:?} cannot be a folder of the cache")));
        }
        Ok(self.0.tasks().join("git").join(short_hash([git_url, git_commit_id, path])).join(name))
    }

    pub fn has_package(&self, package: &Package) -> bool {
        let fingerprint = self.place_of_package(package).and_then(|place| Fingerprint::of(&place));
        fingerprint.is_ok_and(|fingerprint| fingerprint.digest() == package.digest)
    }

    pub fn has_folder(&self, folder: &GitFolder) -> bool {
        let Ok(place) = self.place_of_folder(folder) else { return false };
        let mark = fs_err::read_to_string(place.with_file_name(MARK));
        mark.is_ok_and(|mark| hash_of_tree(&place).is_ok_and(|hash| hash == mark))
    }

    /// Whether Harbor's cache had it as it should be. `work` is an empty folder, as it is for the next two.
    pub fn take_from_harbor(&self, package: &Package, work: &Path) -> bool {
        let Some(home) = std::env::home_dir() else { return false };
        let folder = home.join(HARBORS_PACKAGES).join(&package.name).join(package.hex());
        self.take_package(package, &folder, &work.join("of-harbor")).is_ok()
    }

    pub fn take_archive(&self, package: &Package, file: &Path, work: &Path) -> Result<()> {
        let unpacked = work.join("unpacked");
        archive::unpack(file, &unpacked, plain::Allowance::of_task())?;
        self.take_package(package, &unpacked, &work.join("of-hub"))
    }

    pub fn take_folder(&self, folder: &GitFolder, checkout: &Path, work: &Path) -> Result<()> {
        let place = self.place_of_folder(folder)?;
        let source = fs_err::canonicalize(checkout)?.join(&folder.path);
        if !source.is_dir() || fs_err::canonicalize(&source)? != source {
            return Err(Error::input("that commit has no such folder"));
        }
        let draft = work.join("draft");
        plain::copy(&source, &draft)?;
        let hash = hash_of_tree(&draft)?;
        put_in_place(&draft, &place)?;
        Ok(fs_err::write(place.with_file_name(MARK), hash)?)
    }

    fn take_package(&self, package: &Package, source: &Path, draft: &Path) -> Result<()> {
        let place = self.place_of_package(package)?;
        plain::copy(source, draft)?;
        let mut fingerprint = Fingerprint::of(draft)?;
        let ignores = draft.join(".gitignore");
        if fingerprint.digest() != package.digest {
            // An archive lacks the `.gitignore` that let in what is usually ignored.
            fs_err::write(&ignores, "")?;
            fingerprint = Fingerprint::of(draft)?;
        }
        if fingerprint.digest() != package.digest {
            let message = format!("its files have the digest {}, and not {}", fingerprint.digest(), package.digest);
            return Err(
                Error::failed(message).hint("the archive is not the one that was published; tell the Hub's keepers")
            );
        }
        // Nothing vouches for the rest, and it could change what the tests do.
        for entry in walkdir::WalkDir::new(draft) {
            let path = entry?.into_path();
            if path.is_file() && path != ignores && !fingerprint.covers(path.strip_prefix(draft)?) {
                fs_err::remove_file(path)?;
            }
        }
        put_in_place(draft, &place)
    }
}

fn put_in_place(draft: &Path, place: &Path) -> Result<()> {
    if place.exists() {
        fs_err::remove_dir_all(place)?;
    }
    fs_err::create_dir_all(place.parent().unwrap_or(place))?;
    Ok(fs_err::rename(draft, place)?)
}

fn hash_of_tree(folder: &Path) -> Result<String> {
    let mut lines = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            let mode = entry.metadata()?.permissions().mode();
            lines.push(format!("{:?} {mode} {}", entry.path().strip_prefix(folder)?, sha256_of(entry.path())?));
        }
    }
    Ok(short_hash(lines))
}
