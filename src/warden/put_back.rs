//! Makes a path what it was. A file is rewritten in place, because a frozen process may hold it open.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use crate::protocol::Node;
use crate::{files, sys};

const TYPE_BITS: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
const PIPE: u32 = 0o010_000;

/// Returns a regular file, empty and open for its content. Its `link_target` is another name that it is to share.
pub fn make(node: &Node) -> io::Result<Option<File>> {
    let path = files::path_of(&node.path);
    let kind = node.mode as u32 & TYPE_BITS;
    if files::leads_elsewhere(path)? {
        return Err(ErrorKind::NotADirectory.into());
    }
    let present = fs::symlink_metadata(path).ok().filter(|it| it.mode() & TYPE_BITS == kind);
    let other_name = files::path_of(&node.link_target);
    match (kind, present) {
        (FOLDER | PIPE, Some(_)) => return Ok(None),
        // A name that the tests have linked to another file must not overwrite that one.
        (FILE, Some(present))
            if node.link_target.0.is_empty() && (present.nlink() == 1 || node.shared_inode.is_some()) =>
        {
            match files::overwrite(path) {
                Err(error) if matches!(error.kind(), ErrorKind::ExecutableFileBusy | ErrorKind::PermissionDenied) => {}
                file => return file.map(Some),
            }
        }
        _ => {}
    }
    files::remove(path)?;
    match kind {
        FOLDER => fs::create_dir(path)?,
        LINK => symlink(other_name, path)?,
        PIPE => sys::make_pipe(&c_string(path)?)?,
        _ if !node.link_target.0.is_empty() => fs::hard_link(other_name, path)?,
        _ => return File::create_new(path).map(Some),
    }
    Ok(None)
}

/// A container may lack the right to set some of these, and then the tests lacked it too.
pub fn set_attributes(node: &Node) -> io::Result<()> {
    let path = files::path_of(&node.path);
    let present = fs::symlink_metadata(path)?;
    if present.mode() & TYPE_BITS != node.mode as u32 & TYPE_BITS || files::leads_elsewhere(path)? {
        return Ok(());
    }
    let c_path = c_string(path)?;
    let _ = lchown(path, Some(node.uid as u32), Some(node.gid as u32));
    if !present.is_symlink() {
        let _ = fs::set_permissions(path, Permissions::from_mode(node.mode as u32 & 0o7777));
    }
    for (name, _) in sys::xattrs(&c_path).into_iter().filter(|(name, _)| name != b"security.selinux") {
        sys::set_xattr(&c_path, &CString::new(name)?, None);
    }
    for (name, value) in &node.xattrs {
        sys::set_xattr(&c_path, &CString::new(name.0.clone())?, Some(&value.0));
    }
    sys::set_times(&c_path, node.mtime);
    Ok(())
}

fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
