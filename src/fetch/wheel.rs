//! Downloads pinned wheels with pip, so that the user's index, proxy and certificate settings apply.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::{Cache, Progress, blocking};
use crate::error::{Context, Error, Result};

#[derive(Clone, Copy)]
pub struct Wheel {
    pub project: &'static str,
    pub version: &'static str,
    /// The Python, ABI and platform tags that end the file's name.
    pub tags: &'static str,
    pub sha256: &'static str,
}

impl Wheel {
    /// Unpacks the wheel into `folder`. `python` is the root of the Python whose pip downloads it.
    pub async fn unpack(self, cache: &Cache, python: &Path, folder: &Path, progress: Progress<'_>) -> Result<()> {
        let file_name = format!("{}-{}-{}.whl", self.project.replace('-', "_"), self.version, self.tags);
        let archive = match cache.verified(&file_name, self.sha256).await? {
            Some(archive) => archive,
            None => {
                progress(&format!("downloading {} {}", self.project, self.version));
                self.download(cache, python, &file_name).await.context(|| format!("cannot download {file_name}"))?
            }
        };
        let folder = folder.to_owned();
        blocking(move || Ok(zip::ZipArchive::new(fs_err::File::open(archive)?)?.extract(folder)?)).await
    }

    async fn download(self, cache: &Cache, python: &Path, file_name: &str) -> Result<PathBuf> {
        let scratch = tempfile::tempdir_in(cache.downloads())?;
        let requirements = scratch.path().join("requirements.txt");
        fs_err::write(&requirements, format!("{}=={} --hash=sha256:{}\n", self.project, self.version, self.sha256))?;
        let mut pip = tokio::process::Command::new(python.join("bin/python3"));
        pip.args(["-I", "-B"]);
        match bundled_pip(python) {
            Some(wheel) => pip.arg(wheel.join("pip")),
            None => pip.args(["-m", "pip"]),
        };
        pip.args(["download", "--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check", "--no-deps"])
            .args(["--only-binary=:all:", "--require-hashes", "--requirement"])
            .arg(&requirements)
            .arg("--dest")
            .arg(scratch.path());
        let output = pip.stdin(Stdio::null()).kill_on_drop(true).output().await?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let hint = format!("set PIP_INDEX_URL to a mirror, or put the file in {}", cache.downloads().display());
            return Err(Error::failed(format!("pip: {}", complaint.trim())).hint(hint));
        }
        let archive = cache.downloads().join(file_name);
        fs_err::rename(scratch.path().join(file_name), &archive)?;
        Ok(archive)
    }
}

/// The wheel of pip that the standard library carries. It runs as it is.
fn bundled_pip(python: &Path) -> Option<PathBuf> {
    let files = walkdir::WalkDir::new(python.join("lib")).max_depth(4).into_iter().flatten();
    files.map(walkdir::DirEntry::into_path).find(|path| {
        path.parent().is_some_and(|folder| folder.ends_with("ensurepip/_bundled"))
            && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pip-"))
    })
}
