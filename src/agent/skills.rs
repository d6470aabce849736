//! Puts an arm's skills beside the task's own.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Workplace;
use crate::engine::Archive;
use crate::error::Result;
use crate::warden::Op;

/// Each replaces the task's skill of the same name, and every user can read it.
pub async fn upload(work: Workplace<'_>) -> Result<()> {
    let Some(skills) = &work.arm.skills else { return Ok(()) };
    skills.require_unchanged()?;
    let folder = Path::new(work.sandbox.workdir()).join(work.arm.skills_dir_in(work.task).unwrap_or_default());
    let removals = skills.sources.keys().map(|name| Op::Remove { path: format!("{}/{name}", folder.display()) });
    work.sandbox.perform_as_root(removals.collect()).await?;
    let entries = skills.entries()?;
    let fill = move |archive: &mut Archive| {
        for (place, source) in &entries {
            let name = folder.strip_prefix("/")?.join(place);
            let metadata = fs_err::symlink_metadata(source)?;
            if metadata.is_dir() {
                archive.directory(name, 0o755)?;
            } else if metadata.is_file() {
                let is_program = metadata.permissions().mode() & 0o111 != 0;
                archive.file(name, if is_program { 0o755 } else { 0o644 }, &fs_err::read(source)?)?;
            } else {
                archive.entry(name, source)?;
            }
        }
        Ok(())
    };
    work.sandbox.upload("/", Box::new(fill)).await
}
