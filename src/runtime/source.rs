//! Where each part of the runtime comes from: it is pinned and fetched, or supplied by the user and checked.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::part::Part;
use super::program::{numbers, version_of};
use crate::config::Host;
use crate::engine::Tree;
use crate::error::{Error, Kind, Result};
use crate::fetch::wheel::wheels;
use crate::fetch::{conda, short_hash};

/// Raise this when the same parts are laid out differently, so that old volumes are not reused.
const LAYOUT: &str = "3";

const SIDECAR: &str = "codex-code-mode-host";
const MIN_PYTHON: &str = "3.11";
const MIN_NODE: &str = "22.22.3";
/// A portable Python has about 10,000 files; a system's `/usr` has far more.
const MAX_PYTHON_FILES: usize = 100_000;

pub struct PartSource {
    pub part: Part,
    /// The user's own files, in place of those that are fetched.
    pub supplied: Option<Tree>,
    /// Of a checkout. It ends in `-dirty` if tracked files were edited.
    pub commit: Option<String>,
    /// Named by its content, without fetching any of that.
    pub volume: String,
}

impl PartSource {
    /// Fails if the user supplied this part and it cannot work.
    pub fn check(part: Part, host: &Host) -> Result<Self> {
        let (supplied, commit) = match part {
            Part::Codex => (read_supplied("CODEX_BIN", &host.codex_bin, codex)?, None),
            Part::Python => (read_supplied("LOOPX_PORTABLE_PYTHON", &host.portable_python, python)?, None),
            Part::Node => (read_supplied("LOOPX_NODE_DIR", &host.node_dir, node)?, None),
            Part::Loopx => loopx(host)?.unzip(),
            _ => (None, None),
        };
        let mut inputs = vec![LAYOUT.to_owned(), commit.clone().unwrap_or_default()];
        match &supplied {
            Some(files) => inputs.push(files.hash()?),
            None => inputs.extend(pinned_sums(&part).into_iter().map(str::to_owned)),
        }
        // It is compiled for one Python, or chosen to go with Harbor's packages.
        match part {
            Part::Loopx => inputs.push(Self::check(Part::Python, host)?.volume),
            Part::MiniSweAgent | Part::Packages(_) => inputs.push(Self::check(Part::Harbor, host)?.volume),
            _ => {}
        }
        let volume = format!("lhtb-{}-{}", part.name(), short_hash(inputs));
        Ok(Self { part, supplied, commit, volume })
    }
}

fn pinned_sums(part: &Part) -> Vec<&'static str> {
    let conda_set = if *part == Part::Harbor { Part::Python.name() } else { part.name() };
    let of_conda = conda::packages(&conda_set).into_iter().map(|package| package.sha256);
    of_conda.chain(wheels(&part.name()).into_iter().map(|wheel| wheel.sha256)).collect()
}

fn loopx(host: &Host) -> Result<Option<(Tree, String)>> {
    let expected_commit = host.loopx_expected_commit.as_deref();
    if host.loopx_src_dir.is_none() && expected_commit.is_some() {
        let pinned = wheels(&Part::Loopx.name())[0].version();
        return Err(Error::input("LOOPX_EXPECTED_COMMIT is set, but LOOPX_SRC_DIR is not")
            .hint(format!("set LOOPX_SRC_DIR to the checkout, or unset both to use LoopX {pinned}")));
    }
    read_supplied("LOOPX_SRC_DIR", &host.loopx_src_dir, |folder| super::checkout::read(folder, expected_commit))
}

fn read_supplied<T>(variable: &str, path: &Option<PathBuf>, read: impl Fn(&Path) -> Result<T>) -> Result<Option<T>> {
    let Some(path) = path else { return Ok(None) };
    let part = fs_err::canonicalize(path).map_err(Error::from).and_then(|path| read(&path));
    part.map(Some).map_err(|error| {
        error
            .with_kind(Kind::Input)
            .context(format!("{variable} ({}) cannot be used", path.display()))
            .hint(format!("correct {variable}, or unset it to have this part fetched"))
    })
}

/// Takes the programs into the layout of Codex's own package, where it looks for them.
fn codex(program: &Path) -> Result<Tree> {
    let mut tree = Tree::default();
    tree.entry("bin/codex", &native_program(program)?)?;
    let sidecar = program.with_file_name(SIDECAR);
    if !sidecar.exists() {
        return Err(Error::input(format!("{SIDECAR} is not beside it, and without that Codex runs no tool")));
    }
    tree.entry(format!("bin/{SIDECAR}"), &native_program(&sidecar)?)?;
    version_of(program)?;
    let optional = [
        ("bin/codex-exec-server", "codex-exec-server"),
        ("tools/rg", "../path/rg"),
        ("tools/rg", "../codex-path/rg"),
        ("tools/rg", "rg"),
        ("codex-resources/bwrap", "../codex-resources/bwrap"),
    ];
    for (path, relative) in optional {
        let source = program.with_file_name(relative);
        if source.is_file() {
            tree.entry(path, &native_program(&source)?)?;
        }
    }
    Ok(tree)
}

fn python(root: &Path) -> Result<Tree> {
    let program = native_program(&root.join("bin/python3"))?;
    if !program.starts_with(root) || root.join("pyvenv.cfg").exists() {
        return Err(Error::input("it depends on a Python outside this folder, as a virtual environment does"));
    }
    require_version(&program, MIN_PYTHON)?;
    if walkdir::WalkDir::new(root).into_iter().nth(MAX_PYTHON_FILES).is_some() {
        return Err(Error::input(format!("it has more than {MAX_PYTHON_FILES} files, so it is not a Python alone")));
    }
    let mut tree = Tree::default();
    for entry in
        walkdir::WalkDir::new(root).min_depth(1).into_iter().filter_entry(|entry| entry.file_name() != "__pycache__")
    {
        let entry = entry?;
        tree.entry(entry.path().strip_prefix(root)?, entry.path())?;
    }
    if program != root.join("bin/python3") {
        // The user's link may be absolute.
        tree.link("bin/python3", Path::new("..").join(program.strip_prefix(root)?));
    }
    Ok(tree)
}

/// Takes the program and the shared libraries that a build may keep in `lib/`, but not npm or headers.
fn node(root: &Path) -> Result<Tree> {
    let program = native_program(&root.join("bin/node"))?;
    require_version(&program, MIN_NODE)?;
    let mut tree = Tree::default();
    tree.entry("bin/node", &program)?;
    for entry in fs_err::read_dir(root.join("lib")).into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_string_lossy().contains(".so") {
            tree.entry(Path::new("lib").join(entry.file_name()), &entry.path())?;
        }
    }
    Ok(tree)
}

/// The file behind `path`, if it is a program for x86-64 Linux.
fn native_program(path: &Path) -> Result<PathBuf> {
    const X86_64: u16 = 62;
    let path = fs_err::canonicalize(path)?;
    let mut header = Vec::new();
    if path.is_file() {
        fs_err::File::open(&path)?.take(20).read_to_end(&mut header)?;
    }
    let complaint = match header[..] {
        [0x7f, b'E', b'L', b'F', .., low, high] if u16::from_le_bytes([low, high]) == X86_64 => return Ok(path),
        [0x7f, b'E', b'L', b'F', ..] => "is built for another architecture than x86-64",
        [b'#', b'!', ..] => "is a launcher script, not the native program",
        _ => "is not a Linux program",
    };
    Err(Error::input(format!("{} {complaint}", path.display())))
}

fn require_version(program: &Path, minimum: &str) -> Result<()> {
    let version = version_of(program)?;
    if numbers(&version) < numbers(minimum) {
        return Err(Error::input(format!("its version is {version}, and LoopX needs {minimum} or later")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        assert!(numbers("22.9.0") < numbers(MIN_NODE));
        assert!(numbers("22.22.3") >= numbers(MIN_NODE));
        assert!(numbers("3.9.18") < numbers(MIN_PYTHON));
        assert!(numbers("3.13.0rc1") >= numbers(MIN_PYTHON));
    }
}
