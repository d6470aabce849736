//! A request as its differences from an earlier one. The writer remembers only digests of the earlier ones.

use std::collections::HashMap;

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// So many conversations can run side by side, and each have its beginning stored once.
pub const SLOTS: usize = 8;
/// Above what the gateway takes.
pub const MAX_BODY_BYTES: usize = 65 << 20;
const MIN_CHUNK_BYTES: usize = 128;
const USUAL_CHUNK_BYTES: usize = 512;
const MAX_CHUNK_BYTES: usize = 2048;
/// A request that leaves out no more of an earlier one goes on from it.
const MAX_DROPPED_BYTES: usize = 4 * MAX_CHUNK_BYTES;

#[derive(Serialize, Deserialize)]
pub struct Delta {
    /// The slot whose request is copied from.
    base: usize,
    /// The slot that this request then takes.
    slot: usize,
    pieces: Vec<Piece>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Piece {
    Copy { offset: usize, length: usize },
    New(usize),
}

#[derive(Clone, Copy)]
struct Chunk {
    digest: [u8; 16],
    offset: u32,
    length: u32,
}

pub struct Encoder {
    slots: [Vec<Chunk>; SLOTS],
    /// The slots, the latest used first.
    order: [usize; SLOTS],
}

#[derive(Default)]
pub struct Decoder {
    slots: [std::sync::Arc<Vec<u8>>; SLOTS],
}

impl Encoder {
    /// One that goes on where the writer of what `decoder` has read stopped.
    pub fn after(decoder: &Decoder) -> Self {
        Self { slots: decoder.slots.each_ref().map(|body| chunks(body)), order: std::array::from_fn(|slot| slot) }
    }

    /// Adds the bytes that no earlier request has to `new_bytes`.
    pub fn encode(&mut self, body: &[u8], new_bytes: &mut Vec<u8>) -> Delta {
        let chunks = chunks(body);
        let delta = self.closest(&chunks);
        let mut offset = 0;
        for piece in &delta.pieces {
            if let Piece::New(length) = piece {
                new_bytes.extend_from_slice(&body[offset..][..*length]);
            }
            offset += piece.length();
        }
        self.slots[delta.slot] = chunks;
        self.order.sort_by_key(|slot| *slot != delta.slot);
        delta
    }

    fn closest(&self, chunks: &[Chunk]) -> Delta {
        let mut closest = Delta { base: 0, slot: 0, pieces: pieces(chunks, &[]) };
        for base in self.order {
            let delta = Delta { base, slot: base, pieces: pieces(chunks, &self.slots[base]) };
            let is_best = delta.copied_bytes() > closest.copied_bytes();
            if is_best && self.is_continued_by(&delta) && delta.new_bytes() <= MAX_DROPPED_BYTES {
                return delta;
            }
            if is_best {
                closest = delta;
            }
        }
        let slot = if self.is_continued_by(&closest) { closest.base } else { self.order[SLOTS - 1] };
        Delta { slot, ..closest }
    }

    fn is_continued_by(&self, delta: &Delta) -> bool {
        let length = self.slots[delta.base].last().map_or(0, |last| last.offset + last.length);
        delta.copied_bytes() > 0 && length as usize <= delta.copied_bytes() + MAX_DROPPED_BYTES
    }
}

impl Decoder {
    /// `None` for a delta that no writer made.
    pub fn decode(&mut self, delta: &Delta, mut new_bytes: &[u8]) -> Option<std::sync::Arc<Vec<u8>>> {
        let base = self.slots.get(delta.base)?;
        let mut body = Vec::new();
        for piece in &delta.pieces {
            body.extend_from_slice(match *piece {
                Piece::Copy { offset, length } => base.get(offset..)?.get(..length)?,
                Piece::New(length) => new_bytes.split_off(..length)?,
            });
            if body.len() > MAX_BODY_BYTES {
                return None;
            }
        }
        let slot = self.slots.get_mut(delta.slot)?;
        *slot = body.into();
        Some(slot.clone())
    }
}

impl Delta {
    fn copied_bytes(&self) -> usize {
        self.pieces.iter().filter(|piece| matches!(piece, Piece::Copy { .. })).map(Piece::length).sum()
    }

    fn new_bytes(&self) -> usize {
        self.pieces.iter().map(Piece::length).sum::<usize>() - self.copied_bytes()
    }
}

impl Piece {
    fn length(&self) -> usize {
        let (Self::Copy { length, .. } | Self::New(length)) = self;
        *length
    }
}

fn chunks(body: &[u8]) -> Vec<Chunk> {
    let describe = |cut: fastcdc::v2020::Chunk| {
        let digest = Sha256::digest(&body[cut.offset..][..cut.length]);
        let digest = digest[..16].try_into().expect("the digest is longer");
        Chunk { digest, offset: cut.offset as u32, length: cut.length as u32 }
    };
    FastCDC::new(body, MIN_CHUNK_BYTES, USUAL_CHUNK_BYTES, MAX_CHUNK_BYTES).map(describe).collect()
}

fn pieces(chunks: &[Chunk], base: &[Chunk]) -> Vec<Piece> {
    let places = HashMap::<_, _>::from_iter(base.iter().enumerate().rev().map(|(index, it)| (it.digest, index)));
    let mut pieces = Vec::new();
    let mut next = 0;
    for chunk in chunks {
        // Text that repeats itself has its chunks in many places, and only the next one makes a long copy.
        let goes_on = base.get(next).is_some_and(|it| it.digest == chunk.digest);
        let found = if goes_on { Some(next) } else { places.get(&chunk.digest).copied() };
        let more = chunk.length as usize;
        match (found, pieces.last_mut()) {
            (Some(_), Some(Piece::Copy { length, .. })) if goes_on => *length += more,
            (Some(index), _) => pieces.push(Piece::Copy { offset: base[index].offset as usize, length: more }),
            (None, Some(Piece::New(length))) => *length += more,
            (None, _) => pieces.push(Piece::New(more)),
        }
        next = found.map_or(next, |index| index + 1);
    }
    pieces
}
