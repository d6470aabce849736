//! Finds the source of a user's class, with the modules beside it that it imports. No Python runs on the host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::{Host, user_path};
use crate::error::{Error, Result};

const HARBOR: &str = "harbor";

/// Each top-level module or package, by its file's or folder's name. `may_be_packaged` lets the class be elsewhere.
pub fn modules_of(import_path: &str, host: &Host, may_be_packaged: bool) -> Result<BTreeMap<String, PathBuf>> {
    let listed = host.vars.get("PYTHONPATH").into_iter().flat_map(|path| path.split(':')).filter(|it| !it.is_empty());
    let roots = ["."].into_iter().chain(listed).map(|root| user_path(root, &host.vars)).collect::<Result<Vec<_>>>()?;
    let top = import_path.split(['.', ':']).next().unwrap_or_default();
    let modules = with_imports(top, &roots)?;
    if modules.is_empty() && top != HARBOR && !may_be_packaged {
        let roots = Vec::from_iter(roots.iter().map(|root| root.display().to_string())).join(", ");
        return Err(Error::input(format!("`import_path` is {import_path}, but there is no module `{top}` in {roots}"))
            .hint(
                "run from the folder that holds it, add that folder to PYTHONPATH, or name its package with --with",
            ));
    }
    Ok(modules)
}

fn with_imports(top: &str, roots: &[PathBuf]) -> Result<BTreeMap<String, PathBuf>> {
    let mut modules = BTreeMap::new();
    let mut wanted = vec![top.to_owned()];
    while let Some(name) = wanted.pop() {
        let Some((place, path)) = locate(&name, roots) else { continue };
        if modules.insert(place, path.clone()).is_some() {
            continue;
        }
        for file in python_files(&path) {
            wanted.extend(imported_names(&String::from_utf8_lossy(&fs_err::read(file)?)));
        }
    }
    Ok(modules)
}

/// In Python's order: a package, then a module, and only then a folder that merely holds modules.
fn locate(name: &str, roots: &[PathBuf]) -> Option<(String, PathBuf)> {
    // A checkout of Harbor must not replace the pinned one.
    if name == HARBOR {
        return None;
    }
    let in_root = |root: &PathBuf, place: String| (place.clone(), root.join(place));
    let regular = roots.iter().find_map(|root| {
        let package = Some(in_root(root, name.to_owned())).filter(|(_, path)| path.join("__init__.py").is_file());
        package.or(Some(in_root(root, format!("{name}.py"))).filter(|(_, path)| path.is_file()))
    });
    let mut folders = roots.iter().map(|root| in_root(root, name.to_owned()));
    regular.or_else(|| folders.find(|(_, path)| path.is_dir() && python_files(path).next().is_some()))
}

fn python_files(path: &Path) -> impl Iterator<Item = PathBuf> {
    let files = walkdir::WalkDir::new(path).into_iter().flatten().map(walkdir::DirEntry::into_path);
    files.filter(|file| file.extension().is_some_and(|extension| extension == "py") && file.is_file())
}

/// The top-level names in the lines that begin with `import` or `from`.
fn imported_names(source: &str) -> Vec<String> {
    let mut names = Vec::new();
    for statement in source.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split(';')).map(str::trim) {
        let modules = match statement.split_once(char::is_whitespace) {
            Some(("import", rest)) => Vec::from_iter(rest.split(',')),
            Some(("from", rest)) if rest.contains(" import") => vec![rest],
            _ => continue,
        };
        let tops =
            modules.iter().filter_map(|module| module.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next());
        names.extend(tops.filter(|top| !top.is_empty()).map(str::to_owned));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_brings_what_it_imports_from_beside_it_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        for (name, source) in [
            ("work/agent.py", "\u{feff}import os, tools.shell as sh\r\nfrom . import x\ndef f():\n\tfrom far import y"),
            ("work/tools/shell.py", "import agent; import prompts\nfrom harbor.agents import base\n# import unused"),
            ("work/prompts/__init__.py", "'''\nfrom unused folders\n'''"),
            ("work/prompts.py", ""),
            ("work/unused.py", ""),
            ("work/os/notes.txt", ""),
            ("work/harbor/__init__.py", ""),
            ("library/far.py", ""),
            ("library/agent.py", "import unused"),
        ] {
            let path = folder.path().join(name);
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(path, source).unwrap();
        }
        let found = with_imports("agent", &["work", "library"].map(|root| folder.path().join(root))).unwrap();
        let paths = Vec::from_iter(found.values().map(|path| path.strip_prefix(folder.path()).unwrap()));
        assert_eq!(paths, ["work/agent.py", "library/far.py", "work/prompts", "work/tools"].map(Path::new));
    }
}
