//! What the readers of a job file's tables share.

use std::path::PathBuf;

use super::{Host, host};
use crate::error::Result;
use crate::syntax::Field;

/// Holds the settings that Harbor does not have.
pub(super) const OWN_TABLE: &str = "lhtb_docker";
pub(super) const REMOVE: &str = "remove the key: lhtb-docker has no such feature";

pub(super) fn file(field: &Field, host: &Host) -> Result<PathBuf> {
    let path = path(field, host)?;
    if path.is_file() { Ok(path) } else { Err(field.error(format!("names {}, which is no file", path.display()))) }
}

/// Relative paths start in the working folder, as in Harbor.
pub(super) fn path(field: &Field, host: &Host) -> Result<PathBuf> {
    host::user_path(&field.word()?, &host.vars)
}
