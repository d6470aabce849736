//! The user's own `git`, with their credentials and mirrors.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

use crate::config::GitFolder;
use crate::error::{Context, Error, Result};

/// Whatever the user has set, files are written as they were committed, and nothing of the repository's is run.
const SETTINGS: [&str; 5] = [
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    "core.hooksPath=/dev/null",
    "core.sparseCheckoutCone=false",
];
/// A hook or an alias of the user's may have set these for another repository.
const PLACES: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

/// One commit, with no files until they are asked for.
pub struct Checkout {
    pub folder: PathBuf,
    commit: String,
}

pub fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// The commit that a branch or a tag stands for now.
pub async fn resolve(url: &str, revision: Option<&str>) -> Result<String> {
    refuse_credentials(url)?;
    let revision = revision.unwrap_or("HEAD");
    if is_commit(revision) {
        return Ok(revision.to_lowercase());
    }
    let listing = run(None, &["ls-remote", "--", url, revision, &format!("{revision}^{{}}")]).await;
    let listing = String::from_utf8_lossy(&listing.context(|| format!("cannot read {url}"))?).into_owned();
    let commit_of = |name: String| listing.lines().find_map(|line| line.strip_suffix(&name)?.strip_suffix('\t'));
    // An annotated tag has an ID of its own, and its commit comes with `^{}`.
    let names = ["", "refs/heads/", "refs/tags/", "refs/"].map(|start| format!("{start}{revision}"));
    let found = names.into_iter().find_map(|name| commit_of(format!("{name}^{{}}")).or_else(|| commit_of(name)));
    found.filter(|commit| is_commit(commit)).map(str::to_owned).ok_or_else(|| {
        Error::input(format!("{url} has no branch or tag {revision:?}")).hint("a commit needs all of its 40 digits")
    })
}

/// With its path in the plainest form, which must stay in the repository.
pub fn folder(url: &str, commit: &str, path: &str) -> Result<GitFolder> {
    let mut plain = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::Normal(name) if name != ".git" && !path.contains(char::is_control) => plain.push(name),
            Component::ParentDir if plain.pop() => {}
            _ => return Err(Error::input(format!("the path {path:?} does not stay in the repository {url}"))),
        }
    }
    Ok(GitFolder {
        git_url: url.to_owned(),
        git_commit_id: commit.to_owned(),
        path: plain.to_string_lossy().into_owned(),
    })
}

/// A job's folder holds the address, and is published.
fn refuse_credentials(url: &str) -> Result<()> {
    let has_some = |url: reqwest::Url| {
        url.password().is_some() || (url.scheme().starts_with("http") && !url.username().is_empty())
    };
    if reqwest::Url::parse(url).is_ok_and(has_some) {
        return Err(Error::input("the address of a git repository holds a credential")
            .hint("remove it, and let git have it from a credential helper or from `url.insteadOf`"));
    }
    Ok(())
}

impl Checkout {
    pub async fn new(url: &str, commit: &str, folder: PathBuf) -> Result<Self> {
        fs_err::create_dir_all(&folder)?;
        let checkout = Self { folder, commit: commit.to_owned() };
        let format = if commit.len() == 64 { &["--object-format=sha256"][..] } else { &[] };
        checkout.git(&[&["init", "--quiet"], format].concat()).await?;
        checkout.git(&["remote", "add", "--", "origin", url]).await?;
        let fetched =
            checkout.git(&["fetch", "--quiet", "--depth=1", "--filter=blob:none", "--", "origin", commit]).await;
        fetched.context(|| format!("cannot fetch the commit {commit} of {url}"))?;
        Ok(checkout)
    }

    pub async fn files(&self) -> Result<Vec<PathBuf>> {
        let listing = self.git(&["ls-tree", "-r", "-z", "--name-only", &self.commit]).await?;
        Ok(listing.split(|&byte| byte == 0).map(|name| OsStr::from_bytes(name).into()).collect())
    }

    pub async fn read(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8(self.git(&["cat-file", "blob", &format!("{}:{path}", self.commit)]).await?)?)
    }

    /// Writes the files below `paths`, with those of Git LFS if that is installed.
    pub async fn write_out(&self, paths: &[&str]) -> Result<()> {
        fs_err::create_dir_all(self.folder.join(".git/info"))?;
        let patterns = String::from_iter(paths.iter().copied().chain([".gitattributes"]).map(sparse_pattern));
        fs_err::write(self.folder.join(".git/info/sparse-checkout"), patterns)?;
        self.git(&["config", "core.sparseCheckout", "true"]).await?;
        // A pointer that this leaves is refused when the files are taken.
        let _ = self.git(&["lfs", "install", "--local", "--skip-repo"]).await;
        self.git(&["checkout", "--quiet", "--detach", &self.commit]).await.map(drop)
    }

    async fn git(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        run(Some(&self.folder), arguments).await
    }
}

/// The line of a sparse checkout that takes this path, and all below it.
fn sparse_pattern(path: &str) -> String {
    if path.is_empty() {
        return "/*\n".to_owned();
    }
    let mut line = "/".to_owned();
    for c in path.chars() {
        if "\\*?[ ".contains(c) {
            line.push('\\');
        }
        line.push(c);
    }
    line + "\n"
}

async fn run(folder: Option<&Path>, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut git = Command::new("git");
    git.args(SETTINGS.into_iter().flat_map(|setting| ["-c", setting])).args(arguments).stdin(Stdio::null());
    for name in PLACES {
        git.env_remove(name);
    }
    if let Some(folder) = folder {
        git.current_dir(folder);
    }
    let output = git.kill_on_drop(true).output().await;
    let output =
        output.map_err(|error| Error::from(error).context("cannot run git").hint("tasks from a repository need it"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr).replace(char::is_control, " ");
        return Err(Error::failed(said.trim()).context(format!("git {} failed", arguments[0])));
    }
    Ok(output.stdout)
}
