//! Unpacks an archive that a stranger has written.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use tar::EntryType;

use super::plain::Allowance;
use crate::error::{Context, Error, Result};
use crate::syntax::plain_relative;

const MAX_PADDING_BYTES: u64 = 16 << 20;

/// Into a new folder. Nothing is written outside it, though a link there may lead out.
pub fn unpack(archive: &Path, folder: &Path, mut allowance: Allowance) -> Result<()> {
    let unreadable = || "the archive is damaged or cut short";
    let mut tar = tar::Archive::new(GzDecoder::new(fs_err::File::open(archive)?));
    let mut links = BTreeMap::new();
    fs_err::create_dir(folder)?;
    for entry in tar.entries().context(unreadable)? {
        let mut entry = entry.context(unreadable)?;
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            continue;
        }
        let place = inside(&entry.path()?)?;
        allowance.take(entry.size())?;
        let path = folder.join(&place);
        match kind {
            EntryType::Directory => fs_err::create_dir_all(path)?,
            EntryType::Regular => {
                fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
                std::io::copy(&mut entry, &mut fs_err::File::create(&path)?)
                    .context(|| format!("{} in {place:?}", unreadable()))?;
                fs_err::set_permissions(path, PermissionsExt::from_mode(entry.header().mode()? & 0o111 | 0o644))?;
            }
            EntryType::Symlink => _ = links.insert(place, entry.link_name()?.unwrap_or_default().into_owned()),
            EntryType::Link => {
                let to_top = PathBuf::from_iter(place.iter().skip(1).map(|_| ".."));
                links.insert(place, to_top.join(inside(&entry.link_name()?.unwrap_or_default())?));
            }
            _ => return Err(Error::input(format!("the archive has {place:?}, which is no file, folder or link"))),
        }
    }
    // Its checksum follows the tar's end.
    std::io::copy(&mut tar.into_inner().take(MAX_PADDING_BYTES), &mut std::io::sink()).context(unreadable)?;
    // They come last, so that nothing is written through one.
    for (place, target) in &links {
        if place.ancestors().skip(1).any(|above| links.contains_key(above)) {
            return Err(Error::input(format!("the archive has {place:?} below a link")));
        }
        let path = folder.join(place);
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        fs_err::os::unix::fs::symlink(target, path)
            .context(|| format!("the archive has {place:?} as a link, and as more"))?;
    }
    Ok(())
}

fn inside(path: &Path) -> Result<PathBuf> {
    plain_relative(path).ok_or_else(|| Error::input(format!("the archive has {path:?}, which leads out of its folder")))
}
