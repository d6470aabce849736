//! A last search of a trial's files for credentials, which a release of format 1 wrote there unmasked.

use std::path::{Path, PathBuf};

use crate::config::Redactor;
use crate::error::{Context, Result};

/// Rewrites the regular files below `folder` that hold one, except those at or below the paths in `spare`.
pub fn scrub_files(redactor: &Redactor, folder: &Path, spare: &[PathBuf]) -> Result<()> {
    if redactor.is_empty() {
        return Ok(());
    }
    for entry in walkdir::WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() && !spare.iter().any(|path| entry.path().starts_with(path)) {
            scrub_file(redactor, entry.path()).context(|| format!("cannot scrub {}", entry.path().display()))?;
        }
    }
    Ok(())
}

fn scrub_file(redactor: &Redactor, path: &Path) -> Result<()> {
    if !redactor.finds_any(fs_err::File::open(path)?)? {
        return Ok(());
    }
    let mut clean = tempfile::NamedTempFile::new_in(path.parent().expect("a file is in a folder"))?;
    std::io::copy(&mut redactor.reader(fs_err::File::open(path)?), &mut clean)?;
    clean.as_file().set_permissions(fs_err::metadata(path)?.permissions())?;
    Ok(clean.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Credential, Scope, Secrets};

    #[test]
    fn a_credential_goes_wherever_it_lies_in_a_file_that_is_not_spared() {
        let folder = tempfile::tempdir().unwrap();
        let [log, spared] = ["log", "spared"].map(|name| folder.path().join(name));
        let text = format!("{}a1b2c3d4e5", "x".repeat((64 << 10) - 4));
        for path in [&log, &spared] {
            fs_err::write(path, &text).unwrap();
        }
        let redactor = Secrets::new(Credential::spellings("KEY", "a1b2c3d4e5", Scope::Names)).work;
        scrub_files(&redactor, folder.path(), std::slice::from_ref(&spared)).unwrap();
        assert!(!fs_err::read_to_string(log).unwrap().contains("a1b2c3d4e5"));
        assert_eq!(fs_err::read_to_string(spared).unwrap(), text);
    }
}
