//! LoopX taken from the user's git checkout.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::program::output_of;
use crate::engine::Tree;
use crate::error::{Error, Result};

/// The tracked files and the commit. Untracked files stay out, because a checkout also holds `.env` and past runs.
pub fn read(folder: &Path, expected_commit: Option<&str>) -> Result<(Tree, String)> {
    if !folder.join("loopx/__init__.py").is_file() {
        return Err(Error::input("it is not the top folder of LoopX: it has no loopx/__init__.py"));
    }
    let git =
        |args: &[&str]| output_of(Command::new("git").arg("--no-optional-locks").arg("-C").arg(folder).args(args));
    let head = String::from_utf8_lossy(&git(&["rev-parse", "HEAD"])?).trim().to_owned();
    let is_edited = !git(&["status", "--porcelain", "--untracked-files=no", "."])?.is_empty();
    if let Some(expected) = expected_commit {
        if expected.len() < 7 || !head.starts_with(&expected.to_ascii_lowercase()) {
            return Err(Error::input(format!("it is at commit {head}, and LOOPX_EXPECTED_COMMIT is {expected}"))
                .hint("check that commit out, or correct LOOPX_EXPECTED_COMMIT (7 digits or more)"));
        }
        if is_edited {
            return Err(Error::input(format!("its tracked files differ from LOOPX_EXPECTED_COMMIT {expected}"))
                .hint("commit or stash the changes, or unset LOOPX_EXPECTED_COMMIT to run them as they are"));
        }
    }
    let mut tree = Tree::default();
    for name in git(&["ls-files", "-z"])?.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let path = Path::new(OsStr::from_bytes(name));
        match tree.entry(path, &folder.join(path)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            added => added?,
        }
    }
    Ok((tree, if is_edited { format!("{head}-dirty") } else { head }))
}

/// The `module:function` behind the `loopx` command of a checkout. A wheel has no `pyproject.toml`.
pub fn entry_point(folder: &Path) -> Option<String> {
    let project: toml::Table = fs_err::read_to_string(folder.join("pyproject.toml")).ok()?.parse().ok()?;
    Some(project.get("project")?.get("scripts")?.get("loopx")?.as_str()?.to_owned())
}
