//! Finds the skills that an arm brings along: folders with a `SKILL.md`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Arm, Downloads, Host, OwnFiles, provider, user_path};
use crate::error::{Context, Error, Result};
use crate::syntax::folder_name;

const SKILL_FILE: &str = "SKILL.md";

/// Of two skills with one name, the later is taken.
pub(super) fn find_skills(arms: &mut [Arm], host: &Host, downloads: &dyn Downloads) -> Result<()> {
    let keys = provider::keys(arms, host);
    for arm in arms {
        let mut folders = BTreeMap::new();
        for written in std::mem::take(&mut arm.written_skills) {
            let found = root_of(&written, host, downloads).and_then(|root| skills_in(&root));
            let found = found.context(|| "an entry of `skills` cannot be used")?;
            folders.extend(found.into_iter().map(|folder| (folder_name(&folder), folder)));
        }
        if !folders.is_empty() {
            arm.skills = Some(OwnFiles::read(folders, &keys)?);
        }
    }
    Ok(())
}

fn root_of(written: &str, host: &Host, downloads: &dyn Downloads) -> Result<PathBuf> {
    let path = user_path(written, &host.vars)?;
    if path.exists() || written.starts_with(['.', '/', '~']) || !written.contains('/') {
        return Ok(path);
    }
    let fetched = downloads.folder_of_repository(written, "skills");
    fetched.context(|| format!("there is no folder {}, so it was taken for a git repository", path.display()))
}

fn skills_in(root: &Path) -> Result<Vec<PathBuf>> {
    let hint = format!("name a folder with a {SKILL_FILE}, or a folder of such folders");
    if root.join(SKILL_FILE).is_file() {
        return Ok(vec![root.to_owned()]);
    }
    let entries = fs_err::read_dir(root).map_err(|error| Error::input(error.to_string()).hint(&hint))?;
    let mut folders = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    folders.retain(|path| path.is_dir() && !folder_name(path).starts_with('.'));
    let lacking = folders.iter().find(|folder| !folder.join(SKILL_FILE).is_file()).map(PathBuf::as_path);
    match lacking.or(folders.is_empty().then_some(root)) {
        Some(folder) => Err(Error::input(format!("{} has no {SKILL_FILE}", folder.display())).hint(hint)),
        None => Ok(folders),
    }
}
