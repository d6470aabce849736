//! Lays the runtime out in a host folder as it will be at `/opt/lhtb`, and runs each program there once.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::parts::{CODEX, LOOPX, Parts, output_of, version_of};
use super::{MOUNT, Versions, checkout};
use crate::engine::Tree;
use crate::error::{Context, Error, Result};
use crate::fetch::{Cache, Progress, blocking, conda};

const WHEEL_ENTRY_POINT: &str = "loopx.entrypoint:main";
/// LoopX has a folder of its own, so one layout serves a wheel or a checkout, under any Python.
const PATH_HOOK: &str = "import os, sys; sys.path.insert(0, os.path.join(os.path.dirname(sys.prefix), 'loopx'))\n";

pub async fn assemble(cache: &Cache, parts: Parts, root: &Path, progress: Progress<'_>) -> Result<(Tree, Versions)> {
    let target = conda::Target { folder: root.join("env"), prefix: "/opt/lhtb/env", keep: is_needed };
    conda::install(cache, &parts.conda_packages(), target, progress).await?;

    let python = if parts.python.is_some() { "python" } else { "env" };
    let node = if parts.node.is_some() { "node" } else { "env" };
    let (fetch_codex, fetch_loopx) = (parts.codex.is_none(), parts.loopx.is_none());
    let Parts { codex, python: own_python, node: own_node, loopx, loopx_commit } = parts;
    let folder = root.to_owned();
    blocking(move || {
        let supplied = [("codex", codex), ("python", own_python), ("node", own_node), ("loopx", loopx)];
        Ok(supplied
            .iter()
            .try_for_each(|(name, tree)| tree.iter().try_for_each(|tree| tree.write_to(&folder.join(name))))?)
    })
    .await?;

    if fetch_loopx {
        let folder = root.join("loopx");
        LOOPX.unpack(cache, &root.join(python), &folder, progress).await?;
        // The skills are the wheel's data, and LoopX finds them where `pip install --target` puts them.
        let data = folder.join(format!("{}-{}.data", LOOPX.project, LOOPX.version));
        fs_err::rename(data.join("data/share"), folder.join("share"))?;
        fs_err::remove_dir_all(data)?;
    }
    if fetch_codex {
        let folder = root.join("wheel");
        CODEX.unpack(cache, &root.join(python), &folder, progress).await?;
        fs_err::rename(folder.join("codex_cli_bin"), root.join("codex"))?;
        fs_err::remove_dir_all(folder)?;
    }

    // Codex would put this folder first on the agent's PATH, where its `rg` hides the image's.
    if root.join("codex/codex-path").exists() {
        fs_err::rename(root.join("codex/codex-path"), root.join("codex/tools"))?;
    }

    progress("compiling LoopX");
    let layout = Layout { root: root.to_owned(), python, node };
    blocking(move || {
        layout.compile()?;
        Ok((layout.tree()?, layout.versions(loopx_commit)?))
    })
    .await
}

/// What goes at the end of the agent's PATH, and what lets LoopX run without our Node on it.
pub fn add_path_folders(tree: &mut Tree) {
    tree.link("codex/tools/apply_patch", "../bin/codex");
    tree.link("loopx/tools/loopx", "../../bin/loopx");
    tree.bytes("loopx/sitecustomize.py", 0o644, include_str!("own_node.py"));
}

/// Leaves out headers, manuals, npm, build files, other programs, and bytecode that we compile again.
fn is_needed(path: &str) -> bool {
    let within = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let unused = ["/__pycache__/", "/config-3.", "/idlelib/", "/tkinter/", "/turtledemo/", "/lib2to3/", "/test/"];
    within(&["bin/python3", "bin/node", "lib/", "ssl/", "share/zoneinfo/"])
        && !within(&["lib/node_modules/", "lib/pkgconfig/", "lib/cmake/", "lib/icu/", "lib/terminfo"])
        && !path.ends_with(".a")
        && !unused.iter().any(|part| path.contains(part))
}

struct Layout {
    root: PathBuf,
    /// The folders that hold `bin/python3` and `bin/node`.
    python: &'static str,
    node: &'static str,
}

impl Layout {
    fn python(&self) -> Command {
        let mut command = Command::new(self.root.join(self.python).join("bin/python3"));
        command.args(["-I", "-B"]).current_dir(&self.root);
        command
    }

    fn ask_python(&self, code: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&output_of(self.python().args(["-c", code]))?).trim().to_owned())
    }

    /// One of Python's own folders, relative to the root.
    fn python_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.ask_python(&format!("import sysconfig; print(sysconfig.get_path('{name}'))"))?;
        // Links are resolved, because we write there and must not write into the user's own Python.
        let resolved = fs_err::canonicalize(&folder)?;
        resolved.strip_prefix(fs_err::canonicalize(&self.root)?).map(Path::to_owned).map_err(|_| {
            Error::input(format!(
                "LOOPX_PORTABLE_PYTHON is not portable: a copy of it still uses {}",
                resolved.display()
            ))
            .hint("unset LOOPX_PORTABLE_PYTHON to have Python fetched")
        })
    }

    /// The volume is read-only, so what is not compiled now is compiled again by every LoopX command.
    fn compile(&self) -> Result<()> {
        let site_packages = self.root.join(self.python_folder("purelib")?);
        fs_err::write(site_packages.join("lhtb-loopx.pth"), PATH_HOOK)?;
        let mut compile = self.python();
        compile.args(["-m", "compileall", "-q", "-f", "-j0", "--invalidation-mode=unchecked-hash", "-p", MOUNT]);
        compile.args(["-x", "/(test|tests|lib2to3|site-packages)/", "loopx/loopx"]).arg(self.python_folder("stdlib")?);
        // A checkout may hold files that are not valid Python. Importing LoopX afterwards is the real check.
        if let Err(error) = output_of(&mut compile) {
            tracing::debug!("not everything compiled: {error}");
        }
        Ok(())
    }

    fn entry_point(&self) -> String {
        let entry_point = checkout::entry_point(&self.root.join("loopx")).unwrap_or_else(|| WHEEL_ENTRY_POINT.into());
        format!("from {} as main", entry_point.replace(':', " import "))
    }

    fn versions(&self, loopx_commit: Option<String>) -> Result<Versions> {
        let loopx = self.ask_python(&format!("{}; import loopx; print(loopx.__version__)", self.entry_point()));
        Ok(Versions {
            codex: version_of(&self.root.join("codex/bin/codex"))?,
            loopx: loopx.context(|| "LoopX cannot be imported")?,
            loopx_commit,
            python: version_of(&self.root.join(self.python).join("bin/python3"))?,
            node: version_of(&self.root.join(self.node).join("bin/node"))?,
        })
    }

    fn tree(&self) -> Result<Tree> {
        let mut tree = Tree::default();
        tree.contents("", &self.root)?;
        tree.open_to_all();
        // With -I, a task's PYTHONHOME and PYTHONPATH do not reach LoopX.
        let launcher = format!("#!{MOUNT}/env/bin/python3 -I\nimport sys\n{}\nsys.exit(main())\n", self.entry_point());
        tree.bytes("bin/loopx", 0o755, launcher);
        tree.link("bin/codex", "../codex/bin/codex");
        tree.link("bin/node", format!("../{}/bin/node", self.node));
        add_path_folders(&mut tree);
        if self.python != "env" {
            tree.link("env/bin/python3", "../../python/bin/python3");
        }
        Ok(tree)
    }
}
