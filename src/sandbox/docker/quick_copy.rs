//! A few plain files go into and out of the main container through a warden that waits there.
//!
//! Whatever goes wrong here is left to the engine's own copying, which can carry anything and says what the fault is.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

use tar::{EntryType, Header};

use super::containers::Containers;
use super::session::Session;
use crate::engine::Archive;
use crate::error::{Error, Kind, Result};
use crate::fetch::blocking;
use crate::sandbox::interface::{Fill, ROOT};
use crate::warden::{Blob, Item, Op, QUICK_COPY_BYTES, Reply};

/// Unpacks the tar in the container's root, and says whether that is done. An error means that a warden may be at it.
pub async fn put(containers: &Arc<Containers>, fill: Arc<Fill>) -> Result<bool> {
    let Ok(quick_copy) = blocking(move || items_of(&fill)).await else { return Ok(false) };
    let Some(session) = Session::of_resident(containers, Some(ROOT), &[Op::Put { quick_copy }]).await else {
        return Ok(false);
    };
    match session.answers().await {
        Err(error) if error.kind != Kind::Rejected => Err(error),
        answers => Ok(answers.is_ok()),
    }
}

/// A tar of the folder, as the engine would give it.
pub async fn get(containers: &Arc<Containers>, folder: &str) -> Option<Vec<u8>> {
    let session = Session::of_resident(containers, Some(ROOT), &[Op::Pack { folder: folder.to_owned() }]).await?;
    let Some(Reply::Packed { quick_copy }) = session.answers().await.ok()?.pop() else { return None };
    let mut tar = tar::Builder::new(Vec::new());
    for Item { path, mode, mtime, content } in quick_copy {
        let mut header = Header::new_gnu();
        header.set_entry_type(if content.is_some() { EntryType::Regular } else { EntryType::Directory });
        let content = content.unwrap_or_default().0;
        header.set_size(content.len() as u64);
        header.set_mode(mode as u32);
        header.set_mtime(mtime);
        tar.append_data(&mut header, OsStr::from_bytes(&path.0), content.as_slice()).ok()?;
    }
    tar.into_inner().ok()
}

fn items_of(fill: &Fill) -> Result<Vec<Item>> {
    let buffer = SmallBuffer::default();
    Archive::write(buffer.clone(), fill)?;
    let tar = buffer.0.lock().unwrap();
    let mut items = Vec::new();
    for entry in tar::Archive::new(tar.as_slice()).entries()? {
        let mut entry = entry?;
        let header = entry.header().clone();
        let mut content = Vec::new();
        let kind = header.entry_type();
        let is_roots = header.uid()? == 0 && header.gid()? == 0;
        if !(kind.is_file() || kind.is_dir()) || !is_roots || entry.pax_extensions()?.is_some() {
            return Err(Error::rejected("it holds more than plain files"));
        }
        entry.read_to_end(&mut content)?;
        let path = Blob(entry.path_bytes().into_owned());
        let content = kind.is_file().then_some(Blob(content));
        items.push(Item { path, mode: header.mode()?.into(), mtime: header.mtime()?, content });
    }
    Ok(items)
}

/// Refuses more than a quick copy may hold.
#[derive(Clone, Default)]
struct SmallBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for SmallBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut buffer = self.0.lock().unwrap();
        if buffer.len() + bytes.len() > QUICK_COPY_BYTES {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            buffer.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
