//! The file's entries. Each is a zstd frame that holds a line of JSON and then bytes.

use std::io::{self, BufRead, Read};

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::CParameter;

use super::call::{CallEnd, CallStart};
use super::delta::{Delta, MAX_BODY_BYTES};
use crate::record::Time;

const COMPRESSION_LEVEL: i32 = 3;
const MAX_ENTRY_BYTES: u64 = 2 * MAX_BODY_BYTES as u64;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Head {
    Request {
        call: u64,
        start: CallStart,
        delta: Delta,
    },
    /// A long answer has several, and the last has its end.
    Answer {
        call: u64,
        end: Option<CallEnd>,
    },
}

pub struct Entry {
    pub head: Head,
    pub bytes: Vec<u8>,
}

impl Entry {
    pub fn frame(&self) -> io::Result<Vec<u8>> {
        let mut content = serde_json::to_vec(&self.head)?;
        content.push(b'\n');
        content.extend_from_slice(&self.bytes);
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        compressor.compress(&content)
    }

    /// `None` at the end, which a crash may have left in the middle of a frame.
    pub fn read(file: &mut impl BufRead) -> Option<Self> {
        let mut content = Vec::new();
        let frame = zstd::Decoder::with_buffer(file).ok()?.single_frame();
        frame.take(MAX_ENTRY_BYTES).read_to_end(&mut content).ok()?;
        let end_of_head = content.iter().position(|&byte| byte == b'\n')?;
        let bytes = content.split_off(end_of_head + 1);
        Some(Self { head: serde_json::from_slice(&content).ok()?, bytes })
    }

    pub fn time(&self) -> Option<Time> {
        match &self.head {
            Head::Request { start, .. } => Some(start.at),
            Head::Answer { end, .. } => end.as_ref().map(|end| end.at),
        }
    }
}
