//! Lays parts of the runtime out in a host folder as they will be at `/opt/lhtb`, and runs each program there once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::checkout;
use super::part::{MOUNT, Part};
use super::program::{output_of, version_of};
use super::source::{CODEX, LOOPX, PartSource};
use crate::config::Host;
use crate::engine::Tree;
use crate::error::{Context, Error, Result};
use crate::fetch::{Cache, Progress, blocking, conda};

const WHEEL_ENTRY_POINT: &str = "loopx.entrypoint:main";
/// LoopX has a folder of its own, so one layout serves a wheel or a checkout, under any Python.
const PATH_HOOK: &str = "import os, sys; sys.path.insert(0, os.path.join(os.path.dirname(sys.prefix), 'loopx'))\n";

/// By program, as the programs themselves report them.
pub type Versions = BTreeMap<String, String>;

pub struct Assembly<'a> {
    pub cache: &'a Cache,
    pub host: &'a Host,
    pub root: &'a Path,
    pub progress: Progress<'a>,
}

impl Assembly<'_> {
    /// The content of the part's volume.
    pub async fn assemble(&self, source: Arc<PartSource>) -> Result<(Tree, Versions)> {
        // Python's pip downloads the wheels, and Python compiles LoopX.
        let needs_python = source.part == Part::Loopx || (source.part == Part::Codex && source.supplied.is_none());
        if needs_python {
            self.lay_out(Arc::new(PartSource::check(Part::Python, self.host)?)).await?;
        }
        self.lay_out(source.clone()).await?;
        let layout = Layout { root: self.root.to_owned() };
        blocking(move || layout.finish(&source)).await
    }

    async fn lay_out(&self, source: Arc<PartSource>) -> Result<()> {
        let (part, folder) = (source.part, self.root.join(source.part.folder()));
        if folder.exists() {
            return Ok(());
        }
        if source.supplied.is_some() {
            return blocking(move || Ok(source.supplied.iter().try_for_each(|files| files.write_to(&folder))?)).await;
        }
        match part {
            Part::Python => self.install(part, folder, "/opt/lhtb/env").await,
            Part::Node => self.install(part, folder, "/opt/lhtb/node").await,
            Part::Codex => self.unpack_codex(&folder).await,
            Part::Loopx => self.unpack_loopx(&folder).await,
        }
    }

    async fn install(&self, part: Part, folder: PathBuf, prefix: &'static str) -> Result<()> {
        let target = conda::Target { folder, prefix, keep: is_needed };
        conda::install(self.cache, &conda::packages(&[part.name()]), target, self.progress).await
    }

    async fn unpack_codex(&self, folder: &Path) -> Result<()> {
        let wheel = self.root.join("wheel");
        CODEX.unpack(self.cache, &self.root.join(Part::Python.folder()), &wheel, self.progress).await?;
        fs_err::rename(wheel.join("codex_cli_bin"), folder)?;
        // Codex would put this folder first on the agent's PATH, where its `rg` hides the image's.
        Ok(fs_err::rename(folder.join("codex-path"), folder.join("tools"))?)
    }

    async fn unpack_loopx(&self, folder: &Path) -> Result<()> {
        LOOPX.unpack(self.cache, &self.root.join(Part::Python.folder()), folder, self.progress).await?;
        // The skills are the wheel's data, and LoopX finds them where `pip install --target` puts them.
        let data = folder.join(format!("{}-{}.data", LOOPX.project, LOOPX.version));
        fs_err::rename(data.join("data/share"), folder.join("share"))?;
        Ok(fs_err::remove_dir_all(data)?)
    }
}

/// The volume that is mounted at the top: a place for each part, and links to their programs.
pub fn frame() -> Tree {
    let mut tree = Tree::default();
    Part::ALL.iter().for_each(|part| tree.folder(part.folder(), 0o755));
    tree.link("bin/codex", "../codex/bin/codex");
    tree.link("bin/node", "../node/bin/node");
    tree.link("bin/loopx", "../loopx/tools/loopx");
    tree
}

/// What the single volume of format 1 lacks: the folders for the agent's PATH, and LoopX's way to our Node.
pub fn additions_to_format_1() -> Tree {
    let mut tree = Tree::default();
    tree.link("codex/tools/apply_patch", "../bin/codex");
    tree.link("loopx/tools/loopx", "../../bin/loopx");
    tree.bytes("loopx/sitecustomize.py", 0o644, include_str!("own_node.py"));
    tree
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
}

impl Layout {
    fn finish(&self, source: &PartSource) -> Result<(Tree, Versions)> {
        let folder = self.root.join(source.part.folder());
        let version = match source.part {
            Part::Codex => version_of(&folder.join("bin/codex"))?,
            Part::Node => version_of(&folder.join("bin/node"))?,
            Part::Python => {
                self.write_path_hook()?;
                self.compile(&self.python_folder("stdlib")?);
                version_of(&folder.join("bin/python3"))?
            }
            Part::Loopx => {
                self.write_path_hook()?;
                self.compile(Path::new("loopx/loopx"));
                let code = format!("{}; import loopx; print(loopx.__version__)", self.loopx_entry_point());
                self.ask_python(&code).context(|| "LoopX cannot be imported")?
            }
        };
        let name = source.part.name();
        let mut versions = Versions::from([(name.to_owned(), version)]);
        versions.extend(source.commit.clone().map(|commit| (format!("{name}_commit"), commit)));
        Ok((self.tree(source.part)?, versions))
    }

    fn tree(&self, part: Part) -> Result<Tree> {
        let mut tree = Tree::default();
        tree.contents("", &self.root.join(part.folder()))?;
        tree.open_to_all();
        match part {
            Part::Codex => tree.link("tools/apply_patch", "../bin/codex"),
            Part::Loopx => {
                // With -I, a task's PYTHONHOME and PYTHONPATH do not reach LoopX.
                let start = format!("#!{MOUNT}/env/bin/python3 -I\nimport sys\n{}", self.loopx_entry_point());
                tree.bytes("tools/loopx", 0o755, format!("{start}\nsys.exit(main())\n"));
                tree.bytes("sitecustomize.py", 0o644, include_str!("own_node.py"));
            }
            Part::Python | Part::Node => {}
        }
        Ok(tree)
    }

    fn python(&self) -> Command {
        let mut command = Command::new(self.root.join(Part::Python.folder()).join("bin/python3"));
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

    fn write_path_hook(&self) -> Result<()> {
        let site_packages = self.root.join(self.python_folder("purelib")?);
        Ok(fs_err::write(site_packages.join("lhtb-loopx.pth"), PATH_HOOK)?)
    }

    /// A volume is read-only, so what is not compiled now is compiled again by every LoopX command.
    fn compile(&self, folder: &Path) {
        let mut compile = self.python();
        compile.args(["-m", "compileall", "-q", "-f", "-j0", "--invalidation-mode=unchecked-hash", "-p", MOUNT]);
        compile.args(["-x", "/(test|tests|lib2to3|site-packages)/"]).arg(folder);
        // A checkout may hold files that are not valid Python. Importing LoopX afterwards is the real check.
        if let Err(error) = output_of(&mut compile) {
            tracing::debug!("not everything compiled: {error}");
        }
    }

    fn loopx_entry_point(&self) -> String {
        let entry_point = checkout::entry_point(&self.root.join("loopx")).unwrap_or_else(|| WHEEL_ENTRY_POINT.into());
        format!("from {} as main", entry_point.replace(':', " import "))
    }
}
