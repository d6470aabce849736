//! The files in a repository's objects, whether a branch leads to them or not. An image need not have git. Pure.

use std::collections::HashMap;
use std::io::Read;

use flate2::bufread::ZlibDecoder;

/// A larger file is no answer, and is passed over.
const MAX_BLOB_BYTES: usize = 1 << 20;
/// Of the blobs of one pack that are kept for later deltas.
const MAX_KEPT_BYTES: usize = 256 << 20;
const PACK_HEADER_BYTES: usize = 12;
const BLOB: u8 = 3;
const DELTA_BY_OFFSET: u8 = 6;
const DELTA_BY_ID: u8 = 7;
const ID_BYTES: usize = 20;

/// `file` is a loose object or a pack. What follows damage is left out.
pub fn for_each_blob(file: &[u8], visit: &mut dyn FnMut(&[u8])) {
    if file.starts_with(b"PACK") {
        read_pack(file, visit);
    } else if let Some(Some(object)) = inflate(&mut &file[..])
        && let Some(end_of_header) = object.iter().position(|&byte| byte == 0)
        && object.starts_with(b"blob ")
    {
        visit(&object[end_of_header + 1..]);
    }
}

fn read_pack(pack: &[u8], visit: &mut dyn FnMut(&[u8])) -> Option<()> {
    let (header, mut rest) = pack.split_first_chunk::<PACK_HEADER_BYTES>()?;
    let mut blobs = HashMap::<usize, Vec<u8>>::new();
    let mut kept_bytes = 0;
    for _ in 0..u32::from_be_bytes(*header.last_chunk()?) {
        let offset = pack.len() - rest.len();
        let kind = rest.first()? >> 4 & 7;
        number(&mut rest)?;
        let blob = match kind {
            DELTA_BY_OFFSET => {
                let base = blobs.get(&offset.checked_sub(distance(&mut rest)?)?);
                base.zip(inflate(&mut rest)?).and_then(|(base, delta)| apply(base, &delta))
            }
            DELTA_BY_ID => {
                rest.split_off(..ID_BYTES)?;
                inflate(&mut rest)?;
                None
            }
            _ => inflate(&mut rest)?.filter(|_| kind == BLOB),
        };
        let Some(blob) = blob else { continue };
        visit(&blob);
        kept_bytes += blob.len();
        if kept_bytes <= MAX_KEPT_BYTES {
            blobs.insert(offset, blob);
        }
    }
    Some(())
}

/// Moves past one stream. The inner `None` stands for one that is too large.
fn inflate(rest: &mut &[u8]) -> Option<Option<Vec<u8>>> {
    let mut decoder = ZlibDecoder::new(rest);
    let mut content = Vec::new();
    (&mut decoder).take(MAX_BLOB_BYTES as u64).read_to_end(&mut content).ok()?;
    let more = std::io::copy(&mut decoder, &mut std::io::sink()).ok()?;
    Some((more == 0).then_some(content))
}

/// Seven bits in each byte, the lowest first.
fn number(rest: &mut &[u8]) -> Option<usize> {
    let length = rest.iter().position(|byte| byte & 0x80 == 0)? + 1;
    Some(rest.split_off(..length)?.iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
}

/// Seven bits in each byte, the highest first, and one more for each byte that follows.
fn distance(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = rest.split_off_first()?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

fn apply(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    number(&mut delta)?;
    let size = number(&mut delta).filter(|size| *size <= MAX_BLOB_BYTES)?;
    let mut blob = Vec::new();
    while blob.len() < size {
        let &order = delta.split_off_first()?;
        if order & 0x80 == 0 {
            blob.extend(delta.split_off(..usize::from(order))?);
            continue;
        }
        // Each bit says whether a byte of the offset, and then of the length, is there.
        let mut fields = [0; 8];
        for bit in (0..7).filter(|bit| order >> bit & 1 == 1) {
            fields[bit] = *delta.split_off_first()?;
        }
        let offset = u32::from_le_bytes(*fields.first_chunk()?) as usize;
        let length = Some(u32::from_le_bytes(*fields.last_chunk()?) as usize).filter(|length| *length > 0);
        blob.extend(base.get(offset..)?.get(..length.unwrap_or(1 << 16))?);
    }
    Some(blob)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;
    use crate::warden::holds_git_objects;

    fn git(folder: &Path, args: &[&str]) {
        let mut command = std::process::Command::new("git");
        command.current_dir(folder).args(["-c", "user.name=a", "-c", "user.email=a@example.org"]).args(args);
        assert!(command.output().unwrap().status.success(), "{args:?}");
    }

    fn object_files(folder: &Path) -> Vec<Vec<u8>> {
        let entries = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| holds_git_objects(it.path()));
        entries.map(|entry| std::fs::read(entry.path()).unwrap()).collect()
    }

    fn blobs(folder: &Path) -> BTreeSet<Vec<u8>> {
        let mut blobs = BTreeSet::new();
        object_files(folder).iter().for_each(|file| for_each_blob(file, &mut |blob| _ = blobs.insert(blob.to_vec())));
        blobs
    }

    #[test]
    fn every_version_that_git_wrote_is_read_loose_or_packed_and_damage_does_no_harm() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        git(folder, &["init"]);
        let mut random = fastrand::Rng::with_seed(3);
        let mut lines = Vec::from_iter((0..4000).map(|_| format!("line {}\n", random.u64(..))));
        let mut versions = BTreeSet::new();
        for _ in 0..12 {
            lines.insert(random.usize(..lines.len()), format!("new {}\n", random.u64(..)));
            std::fs::write(folder.join("file"), lines.concat()).unwrap();
            versions.insert(lines.concat().into_bytes());
            git(folder, &["add", "."]);
            git(folder, &["commit", "-m", "more"]);
        }
        assert!(blobs(folder) == versions);
        git(folder, &["gc"]);
        assert!(blobs(folder) == versions);

        let [pack] = &object_files(folder)[..] else { panic!("git has left more than one pack") };
        assert!(pack.len() < 100_000, "the pack has no deltas");
        for _ in 0..100 {
            let mut damaged = pack.clone();
            damaged[random.usize(4..pack.len())] = random.u8(..);
            for_each_blob(&damaged, &mut |blob| assert!(blob.len() <= 2 * MAX_BLOB_BYTES));
        }
    }
}
