//! A file's bytes as chunks. They are cut where their content says, so an edit changes only the chunks around it.

use std::io::{self, Cursor, Read};

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};

use super::masks::{Mark, Masker, Masks};
use super::store::{ChunkId, MAX_CHUNK_BYTES, NewPack, Store};
use crate::error::{Error, Result};
use crate::record::while_others_run;

pub(super) const MIN_CHUNK_BYTES: usize = 16 << 10;
pub(super) const USUAL_CHUNK_BYTES: usize = 64 << 10;
/// Each batch costs a change of threads.
const BATCH_BYTES: usize = 1 << 20;
const MAX_MARKS: usize = 100_000;
/// Of one file. Further ones are stored as zeros.
const MAX_HOLES: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// With its holes.
    pub size: u64,
    /// Its data, which is all but the holes.
    pub chunks: Vec<ChunkId>,
    /// In the order of their places in the data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<Mark>,
    /// In the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holes: Vec<Hole>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hole {
    /// How much data comes before it.
    pub after: u64,
    pub length: u64,
}

pub enum Part {
    Data(Vec<u8>),
    Hole(u64),
}

pub struct ContentWriter<'a, 'b> {
    pack: &'a mut NewPack<'b>,
    masker: &'a Masker<'a>,
    content: Content,
    /// What is not in a chunk yet, and how much of that has been masked.
    pending: Vec<u8>,
    masked: usize,
}

impl<'a, 'b> ContentWriter<'a, 'b> {
    pub fn new(pack: &'a mut NewPack<'b>, masker: &'a Masker<'a>) -> Self {
        Self { pack, masker, content: Content::default(), pending: Vec::new(), masked: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        // A secret may go on in the next bytes, and a cut needs a whole chunk's worth to choose from.
        self.mask_until(self.pending.len().saturating_sub(self.masker.longest()))?;
        if self.masked < BATCH_BYTES {
            return Ok(());
        }
        while_others_run(|| self.cut_until_less_than(MAX_CHUNK_BYTES))
    }

    pub fn push_hole(&mut self, length: u64) -> Result<()> {
        let after = self.content.size + self.pending.len() as u64;
        let has_room = self.content.holes.len() < MAX_HOLES;
        match self.content.holes.last_mut() {
            Some(last) if last.after == after => last.length += length,
            _ if has_room => self.content.holes.push(Hole { after, length }),
            _ => drop(io::copy(&mut io::repeat(0).take(length), self)?),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Content> {
        self.mask_until(self.pending.len())?;
        // Handing the thread over would take longer than a small file does.
        if self.masked < MIN_CHUNK_BYTES {
            self.cut_until_less_than(1)?;
        } else {
            while_others_run(|| self.cut_until_less_than(1))?;
        }
        self.content.size += self.content.hole_bytes();
        Ok(self.content)
    }

    fn mask_until(&mut self, end: usize) -> Result<()> {
        let offset = self.content.size + self.masked as u64;
        let settled = end.saturating_sub(self.masked);
        self.content.secrets.extend(self.masker.mask(&mut self.pending[self.masked..], settled, offset));
        self.masked += settled;
        if self.content.secrets.len() > MAX_MARKS {
            return Err(Error::rejected(format!("a file holds the job's secrets more than {MAX_MARKS} times")));
        }
        Ok(())
    }

    fn cut_until_less_than(&mut self, left: usize) -> Result<()> {
        let ready = &self.pending[..self.masked];
        let mut start = 0;
        let cutter = FastCDC::new(ready, MIN_CHUNK_BYTES, USUAL_CHUNK_BYTES, MAX_CHUNK_BYTES);
        while ready.len() - start >= left {
            let (_, end) = cutter.cut(start, ready.len() - start);
            self.content.chunks.push(self.pack.add(&ready[start..end])?);
            start = end;
        }
        self.pending.drain(..start);
        self.masked -= start;
        self.content.size += start as u64;
        Ok(())
    }
}

impl io::Write for ContentWriter<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map(|()| bytes.len()).map_err(|error| io::Error::other(error.to_string()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Content {
    pub fn data_bytes(&self) -> u64 {
        self.size.saturating_sub(self.hole_bytes())
    }

    fn hole_bytes(&self) -> u64 {
        self.holes.iter().map(|hole| hole.length).fold(0, u64::saturating_add)
    }

    /// Whether a file could have it.
    pub fn is_possible(&self) -> bool {
        let holes_are_in_order = self.holes.is_sorted_by(|a, b| a.after < b.after);
        let holes_are_inside = self.holes.last().is_none_or(|last| last.after <= self.data_bytes());
        let fits = self.hole_bytes() <= self.size && i64::try_from(self.size).is_ok();
        holes_are_in_order && holes_are_inside && fits && (self.data_bytes() == 0) == self.chunks.is_empty()
    }

    /// The chunks in order, with the credentials put back that `masks` has. One error ends it.
    pub fn pieces<'a>(&'a self, store: &'a Store, masks: &'a Masks) -> impl Iterator<Item = Result<Vec<u8>>> {
        let size = self.data_bytes();
        let mut offset = 0;
        self.chunks.iter().enumerate().map(move |(index, id)| {
            let mut chunk = store.read(id)?;
            self.put_secrets_back(&mut chunk, offset, masks);
            offset += chunk.len() as u64;
            if offset > size || (index + 1 == self.chunks.len() && offset < size) {
                return Err(Error::input("a file's chunks do not add up to its size"));
            }
            Ok(chunk)
        })
    }

    /// The same, with the holes between them.
    pub fn parts<'a>(&'a self, store: &'a Store, masks: &'a Masks) -> impl Iterator<Item = Result<Part>> {
        let mut pieces = self.pieces(store, masks);
        let mut holes = self.holes.iter().peekable();
        let mut rest = Vec::new();
        let mut offset = 0;
        std::iter::from_fn(move || {
            if let Some(hole) = holes.next_if(|hole| hole.after <= offset) {
                return Some(Ok(Part::Hole(hole.length)));
            }
            if rest.is_empty() {
                match pieces.next()? {
                    Ok(piece) => rest = piece,
                    Err(error) => return Some(Err(error)),
                }
            }
            let length = holes.peek().map_or(u64::MAX, |hole| hole.after - offset).min(rest.len() as u64);
            offset += length;
            let later = rest.split_off(length as usize);
            Some(Ok(Part::Data(std::mem::replace(&mut rest, later))))
        })
    }

    /// All its data at once, without its holes.
    pub fn read(&self, store: &Store, masks: &Masks) -> Result<Vec<u8>> {
        Ok(self.pieces(store, masks).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Of one that has no holes.
    pub fn reader<'a>(&'a self, store: &'a Store, masks: &'a Masks) -> impl Read {
        PieceReader { pieces: self.pieces(store, masks), present: Cursor::default() }
    }

    fn put_secrets_back(&self, chunk: &mut [u8], offset: u64, masks: &Masks) {
        let first = self.secrets.partition_point(|mark| mark.at.saturating_add(mark.length as u64) <= offset);
        let end = offset + chunk.len() as u64;
        for mark in self.secrets[first..].iter().take_while(|mark| mark.at < end) {
            let bytes = (mark.at..end).zip(masks.value(mark).unwrap_or_default());
            for (place, byte) in bytes.filter(|(place, _)| *place >= offset) {
                chunk[(place - offset) as usize] = *byte;
            }
        }
    }
}

struct PieceReader<I> {
    pieces: I,
    present: Cursor<Vec<u8>>,
}

impl<I: Iterator<Item = Result<Vec<u8>>>> Read for PieceReader<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.present.position() == self.present.get_ref().len() as u64 {
            let Some(piece) = self.pieces.next() else { return Ok(0) };
            self.present = Cursor::new(piece.map_err(|error| io::Error::other(error.to_string()))?);
        }
        self.present.read(buffer)
    }
}
