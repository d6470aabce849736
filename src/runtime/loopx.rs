//! Assembles Codex, and LoopX with its Python and Node. Each program is run once on the host.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkout;
use super::part::{MOUNT, Part};
use super::program::version_of;
use super::source::PartSource;
use super::workbench::{Python, Workbench, contents, is_needed};
use crate::engine::Tree;
use crate::error::{Context, Error, Result};
use crate::fetch::blocking;
use crate::fetch::wheel::wheels;

const WHEEL_ENTRY_POINT: &str = "loopx.entrypoint:main";
/// LoopX has a folder of its own, so one layout serves a wheel or a checkout, under any Python.
const PATH_HOOK: &str = "import os, sys; sys.path.insert(0, os.path.join(os.path.dirname(sys.prefix), 'loopx'))\n";
const NOT_COMPILED: &str = "/(test|tests|lib2to3|site-packages)/";

/// The content of the part's volume, and its version.
pub async fn assemble(bench: &Workbench<'_>, source: Arc<PartSource>) -> Result<(Tree, String)> {
    // Python's pip downloads the wheels, and Python compiles LoopX.
    if source.part == Part::Loopx || (source.part == Part::Codex && source.supplied.is_none()) {
        lay_out(bench, Arc::new(PartSource::check(Part::Python, bench.host)?)).await?;
    }
    lay_out(bench, source.clone()).await?;
    let python = bench.python(&Part::Python);
    let folder = bench.folder(&source.part);
    blocking(move || finish(&source.part, &folder, &python)).await
}

/// What the single volume of format 1 lacks: the folders for the agent's PATH, and LoopX's way to our Node.
pub fn additions_to_format_1() -> Tree {
    let mut tree = Tree::default();
    tree.link("codex/tools/apply_patch", "../bin/codex");
    tree.link("loopx/tools/loopx", "../../bin/loopx");
    tree.bytes("loopx/sitecustomize.py", 0o644, include_str!("own_node.py"));
    tree
}

async fn lay_out(bench: &Workbench<'_>, source: Arc<PartSource>) -> Result<()> {
    let folder = bench.folder(&source.part);
    if folder.exists() {
        return Ok(());
    }
    if source.supplied.is_some() {
        return blocking(move || Ok(source.supplied.iter().try_for_each(|files| files.write_to(&folder))?)).await;
    }
    let pip = bench.pip(&Part::Python);
    let wheels = wheels(&source.part.name());
    match &source.part {
        Part::Codex => {
            let unpacked = bench.root.join("wheel");
            pip.unpack(&wheels, &unpacked).await?;
            fs_err::rename(unpacked.join("codex_cli_bin"), &folder)?;
            // Codex would put this folder first on the agent's PATH, where its `rg` hides the image's.
            Ok(fs_err::rename(folder.join("codex-path"), folder.join("tools"))?)
        }
        Part::Loopx => {
            pip.unpack(&wheels, &folder).await?;
            // The skills are the wheel's data, and LoopX finds them where `pip install --target` puts them.
            let data = folder.join(format!("{}-{}.data", wheels[0].project(), wheels[0].version()));
            fs_err::rename(data.join("data/share"), folder.join("share"))?;
            Ok(fs_err::remove_dir_all(data)?)
        }
        part => bench.install(part, part, is_needed).await,
    }
}

fn finish(part: &Part, folder: &Path, python: &Python) -> Result<(Tree, String)> {
    match part {
        Part::Codex => {
            let version = version_of(&folder.join("bin/codex"))?;
            let mut tree = contents(folder)?;
            tree.link("tools/apply_patch", "../bin/codex");
            Ok((tree, version))
        }
        Part::Python => {
            write_path_hook(python)?;
            python.compile(&python_folder(python, "stdlib")?, NOT_COMPILED);
            Ok((contents(folder)?, version_of(&python.program)?))
        }
        Part::Loopx => finish_loopx(folder, python),
        _ => Ok((contents(folder)?, version_of(&folder.join("bin/node"))?)),
    }
}

fn finish_loopx(folder: &Path, python: &Python) -> Result<(Tree, String)> {
    write_path_hook(python)?;
    python.compile(Path::new("loopx/loopx"), NOT_COMPILED);
    let entry_point = checkout::entry_point(folder).unwrap_or_else(|| WHEEL_ENTRY_POINT.into());
    let import = format!("from {} as main", entry_point.replace(':', " import "));
    let version = python.ask(&format!("{import}; import loopx; print(loopx.__version__)"));
    let version = version.context(|| "LoopX cannot be imported")?;
    let mut tree = contents(folder)?;
    // With -I, a task's PYTHONHOME and PYTHONPATH do not reach LoopX.
    tree.bytes("tools/loopx", 0o755, format!("#!{MOUNT}/env/bin/python3 -I\nimport sys\n{import}\nsys.exit(main())\n"));
    tree.bytes("sitecustomize.py", 0o644, include_str!("own_node.py"));
    Ok((tree, version))
}

/// One of Python's own folders, relative to the root.
fn python_folder(python: &Python, name: &str) -> Result<PathBuf> {
    let folder = python.ask(&format!("import sysconfig; print(sysconfig.get_path('{name}'))"))?;
    // Links are resolved, because we write there and must not write into the user's own Python.
    let resolved = fs_err::canonicalize(&folder)?;
    resolved.strip_prefix(fs_err::canonicalize(&python.root)?).map(Path::to_owned).map_err(|_| {
        Error::input(format!("LOOPX_PORTABLE_PYTHON is not portable: a copy of it still uses {}", resolved.display()))
            .hint("unset LOOPX_PORTABLE_PYTHON to have Python fetched")
    })
}

fn write_path_hook(python: &Python) -> Result<()> {
    let site_packages = python.root.join(python_folder(python, "purelib")?);
    Ok(fs_err::write(site_packages.join("lhtb-loopx.pth"), PATH_HOOK)?)
}
