//! The holes of sparse files. They are found by reading, since fuse-overlayfs does not answer `SEEK_HOLE`.

use std::fs::{File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use crate::protocol::{Blob, Reply};

const BLOCK_BYTES: usize = 4096;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

pub fn is_sparse(file: &Metadata) -> bool {
    const STAT_BLOCK_BYTES: u64 = 512;
    file.blocks().saturating_mul(STAT_BLOCK_BYTES) < file.len()
}

/// A part of a sparse file that begins at a block's edge, with its blocks of zeros as holes.
pub fn split(bytes: &[u8]) -> Vec<Reply> {
    let mut replies = Vec::new();
    for block in bytes.chunks(BLOCK_BYTES) {
        let is_hole = *block == ZEROS[..block.len()];
        match replies.last_mut() {
            Some(Reply::Hole { bytes }) if is_hole => *bytes += block.len() as u64,
            Some(Reply::Stdout { bytes }) if !is_hole => bytes.0.extend_from_slice(block),
            _ if is_hole => replies.push(Reply::Hole { bytes: block.len() as u64 }),
            _ => replies.push(Reply::Stdout { bytes: Blob(block.to_vec()) }),
        }
    }
    replies
}

pub fn append(file: &mut File, bytes: u64) -> io::Result<()> {
    let end = file.stream_position()?.saturating_add(bytes);
    file.set_len(end)?;
    file.seek(SeekFrom::Start(end)).map(drop)
}
