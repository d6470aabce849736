//! Writes a tar that came out of a container, trusting nothing in it.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use globset::{Glob, GlobSet};
use tar::EntryType;

use crate::config::{Redactor, Secrets};
use crate::error::{Error, Kind, Result};

const MAX_BYTES: u64 = 16 << 30;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_PATH_BYTES: usize = 2000;

#[derive(Default)]
pub struct Filter {
    /// Patterns as tar reads them: each may match any trailing part of a path, and takes a folder's content with it.
    pub exclude: Vec<String>,
    /// Names at the top that are ours on the host.
    pub reserved: Vec<&'static str>,
    pub regular_file_only: bool,
    pub max_bytes: Option<u64>,
    /// A copy into a job's folder needs both, which `for_logs` and `for_work` give.
    pub in_content: Redactor,
    pub in_names: Redactor,
}

impl Filter {
    pub fn for_logs(secrets: &Secrets) -> Self {
        Self { in_content: secrets.text.clone(), ..Self::for_work(secrets) }
    }

    pub fn for_work(secrets: &Secrets) -> Self {
        Self { in_content: secrets.work.clone(), in_names: secrets.names.clone(), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unpacked {
    File,
    Directory,
}

/// The archive's first entry becomes `target`. Special files, and links that could lead out of it, are left out.
pub fn unpack(tar: &mut dyn Read, target: &Path, filter: &Filter) -> Result<Unpacked> {
    let excluded = exclusions(&filter.exclude).map_err(|error| error.with_kind(Kind::Rejected))?;
    let max_bytes = filter.max_bytes.unwrap_or(MAX_BYTES).min(MAX_BYTES);
    let mut bytes_left = max_bytes;
    // With their times, which are set once nothing more is written into them.
    let mut folders = HashMap::<PathBuf, SystemTime>::new();
    let mut top = None;
    for (count, entry) in tar::Archive::new(tar).entries()?.enumerate() {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if top.is_none() {
            top = Some(match kind {
                EntryType::Regular => Unpacked::File,
                EntryType::Directory if !filter.regular_file_only => Unpacked::Directory,
                _ => return Err(Error::rejected("it is not a regular file")),
            });
            target.parent().map_or(Ok(()), fs_err::create_dir_all)?;
        }
        let Some(name) = below_top(&filter.in_names.path(&entry.path()?)) else { continue };
        // Only folders that this archive made are written into, so no path passes through a link.
        let has_parent = name.parent().map_or(count == 0, |parent| folders.contains_key(parent));
        let is_reserved = filter.reserved.iter().any(|reserved| name == Path::new(reserved));
        if !has_parent
            || is_reserved
            || (count > 0 && excluded.is_match(&name))
            || name.as_os_str().len() > MAX_PATH_BYTES
        {
            continue;
        }
        if count >= MAX_ENTRIES {
            return Err(Error::rejected(format!("it has more than {MAX_ENTRIES} entries")));
        }
        if entry.size() > bytes_left {
            return Err(Error::rejected(format!("it is larger than {max_bytes} bytes")));
        }
        bytes_left -= entry.size();
        let path = if count == 0 { target.to_owned() } else { target.join(&name) };
        match fs_err::symlink_metadata(&path) {
            Ok(present) if present.is_dir() && kind.is_dir() => {}
            Ok(present) if present.is_dir() => continue,
            Ok(_) => fs_err::remove_file(&path)?,
            Err(_) => {}
        }
        let seconds = entry.header().mtime().unwrap_or_default().min(u32::MAX.into());
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        match (kind, entry.link_name()?.map(|link| filter.in_names.path(&link))) {
            (EntryType::Directory, _) => {
                fs_err::create_dir_all(&path)?;
                folders.insert(name, modified);
            }
            (EntryType::Regular, _) => {
                let mut file = fs_err::File::create_new(&path)?;
                io::copy(&mut filter.in_content.reader(&mut entry), &mut file)?;
                file.set_permissions(PermissionsExt::from_mode(safe_mode(entry.header().mode()?)))?;
                file.file().set_modified(modified)?;
            }
            (EntryType::Symlink, Some(link)) if stays_inside(&name, &link) => {
                fs_err::os::unix::fs::symlink(link, &path)?
            }
            (EntryType::Link, Some(link)) => {
                let original =
                    below_top(&link).filter(|it| it.parent().is_some_and(|parent| folders.contains_key(parent)));
                let original = original.map(|original| target.join(original));
                if let Some(original) = original.filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_file())) {
                    fs_err::hard_link(original, &path)?;
                }
            }
            _ => {}
        }
    }
    for (name, modified) in folders {
        fs_err::File::open(target.join(name))?.file().set_modified(modified)?;
    }
    top.ok_or_else(|| Error::failed("the engine sent an empty archive"))
}

/// As Harbor has it: only the owner may write, the owner may always read and write, and nothing is setuid.
fn safe_mode(mode: u32) -> u32 {
    let kept = if mode & 0o100 == 0 { 0o644 } else { 0o755 };
    mode & kept | 0o600
}

pub fn exclusions(exclude: &[String]) -> Result<GlobSet> {
    let anywhere =
        |pattern: &String| Glob::new(&format!("**/{}", pattern.trim_start_matches("./").trim_end_matches('/')));
    Ok(GlobSet::new(exclude.iter().map(anywhere).collect::<Result<Vec<_>, _>>()?)?)
}

fn below_top(path: &Path) -> Option<PathBuf> {
    path.components().skip(1).map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

/// `..` may only come first, where it climbs real folders. After a name it could climb out of another link.
fn stays_inside(name: &Path, link: &Path) -> bool {
    let parts: Vec<_> = link.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs < name.components().count() && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for &(name, kind, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o4755);
            let content = if kind.is_file() { text } else { "" };
            if kind.is_symlink() || kind.is_hard_link() {
                header.set_link_name_literal(text).unwrap();
            }
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn listing(root: &Path) -> Vec<String> {
        let entries = walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
        entries.map(|entry| entry.unwrap().path().strip_prefix(root).unwrap().display().to_string()).collect()
    }

    #[test]
    fn nothing_is_written_outside_and_no_link_leads_out() {
        use EntryType::{Directory, Fifo, Link, Regular, Symlink};
        let tar = archive(&[
            ("top", Directory, ""),
            ("top/sub", Directory, ""),
            ("top/sub/file", Regular, "x"),
            ("top/sub/inside", Symlink, "../sub/file"),
            ("top/same", Link, "top/sub/file"),
            ("top/here", Symlink, "."),
            ("top/through", Symlink, "here/.."),
            ("top/absolute", Symlink, "/etc"),
            ("top/up", Symlink, ".."),
            ("top/here/via-link", Regular, "x"),
            ("top/../escaped", Regular, "x"),
            ("top/stolen", Link, "top/../../secret"),
            ("top/pipe", Fifo, ""),
            ("top/ours", Directory, ""),
            ("top/ours/forged", Regular, "x"),
            ("top/sub/noise.tmp", Regular, "x"),
        ]);
        let root = tempfile::tempdir().unwrap();
        let filter = Filter { exclude: vec!["*.tmp".into()], reserved: vec!["ours"], ..Filter::default() };
        assert_eq!(unpack(&mut &tar[..], &root.path().join("out"), &filter).unwrap(), Unpacked::Directory);
        assert_eq!(listing(root.path()), ["out", "out/here", "out/same", "out/sub", "out/sub/file", "out/sub/inside"]);
        assert_eq!(root.path().join("out/same").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
    }

    #[test]
    fn size_and_kind_limits_hold() {
        let root = tempfile::tempdir().unwrap();
        let refusal =
            |entry, filter| unpack(&mut &archive(&[entry])[..], &root.path().join("out"), &filter).unwrap_err();
        let small = Filter { max_bytes: Some(3), ..Filter::default() };
        assert!(refusal(("file", EntryType::Regular, "four"), small).message.contains("larger than 3 bytes"));
        let files = Filter { regular_file_only: true, ..Filter::default() };
        assert!(refusal(("folder", EntryType::Directory, ""), files).message.contains("not a regular file"));
        assert!(refusal(("link", EntryType::Symlink, "x"), Filter::default()).message.contains("not a regular file"));
        assert!(listing(root.path()).is_empty());
    }
}
