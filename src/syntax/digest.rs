//! Hashes a file without holding it in memory.

use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

/// In hexadecimal.
pub fn sha256_of(path: &Path) -> io::Result<String> {
    let mut file = fs_err::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}
