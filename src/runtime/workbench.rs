//! The host folder in which parts are laid out as they will be at `/opt/lhtb`, and the tools for that.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::part::{MOUNT, Part};
use super::program::output_of;
use crate::config::Host;
use crate::engine::Tree;
use crate::error::Result;
use crate::fetch::wheel::Pip;
use crate::fetch::{Cache, Progress, conda};

pub struct Workbench<'a> {
    pub cache: &'a Cache,
    pub host: &'a Host,
    pub root: &'a Path,
    pub progress: Progress<'a>,
}

impl Workbench<'_> {
    pub fn folder(&self, part: &Part) -> PathBuf {
        self.root.join(part.folder())
    }

    /// Puts the conda packages of `set` in the place of `part`.
    pub async fn install(&self, set: &Part, part: &Part, keep: fn(&str) -> bool) -> Result<()> {
        let target = conda::Target { folder: self.folder(part), prefix: part.path(), keep };
        conda::install(self.cache, &conda::packages(&set.name()), target, self.progress).await
    }

    /// `python` is a part that has been laid out.
    pub fn pip(&self, python: &Part) -> Pip<'_> {
        Pip { cache: self.cache, python: self.folder(python), progress: self.progress }
    }

    pub fn python(&self, part: &Part) -> Python {
        Python { program: self.folder(part).join("bin/python3"), root: self.root.to_owned() }
    }
}

pub struct Python {
    pub program: PathBuf,
    pub root: PathBuf,
}

impl Python {
    pub fn ask(&self, code: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&output_of(self.command().args(["-c", code]))?).trim().to_owned())
    }

    /// A volume is read-only, so what is not compiled now is compiled again at every start. `folder` is relative.
    pub fn compile(&self, folder: &Path, left_out: &str) {
        let mut compile = self.command();
        compile.args(["-m", "compileall", "-q", "-f", "-j0", "--invalidation-mode=unchecked-hash", "-p", MOUNT]);
        compile.args(["-x", left_out]).arg(folder);
        // A folder may hold files that are not valid Python. Importing from it is the real check.
        if let Err(error) = output_of(&mut compile) {
            tracing::debug!("not everything compiled: {error}");
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["-I", "-B"]).current_dir(&self.root);
        command
    }
}

/// A folder as the content of a volume.
pub fn contents(folder: &Path) -> Result<Tree> {
    let mut tree = Tree::default();
    tree.contents("", folder)?;
    tree.open_to_all();
    Ok(tree)
}

/// Of Python and Node: leaves out headers, manuals, npm, build files, other programs, and bytecode.
pub fn is_needed(path: &str) -> bool {
    let within = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let unused = ["/__pycache__/", "/config-3.", "/idlelib/", "/tkinter/", "/turtledemo/", "/lib2to3/", "/test/"];
    within(&["bin/python3", "bin/node", "lib/", "ssl/", "share/zoneinfo/"])
        && !within(&["lib/node_modules/", "lib/pkgconfig/", "lib/cmake/", "lib/icu/", "lib/terminfo"])
        && !path.ends_with(".a")
        && !unused.iter().any(|part| path.contains(part))
}
