//! A file's bytes as chunks. They are cut where their content says, so an edit changes only the chunks around it.

use std::io::{self, Cursor, Read};

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};

use super::masks::{Mark, Masker, Masks};
use super::store::{ChunkId, MAX_CHUNK_BYTES, NewPack, Store};
use crate::error::{Error, Result};
use crate::record::while_others_run;

const MIN_CHUNK_BYTES: usize = 16 << 10;
const USUAL_CHUNK_BYTES: usize = 64 << 10;
const MAX_MARKS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub size: u64,
    pub chunks: Vec<ChunkId>,
    /// In the order of their places.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<Mark>,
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
        if self.masked < MAX_CHUNK_BYTES {
            return Ok(());
        }
        while_others_run(|| self.cut_until_less_than(MAX_CHUNK_BYTES))
    }

    pub fn finish(mut self) -> Result<Content> {
        self.mask_until(self.pending.len())?;
        // Handing the thread over would take longer than a small file does.
        if self.masked < MIN_CHUNK_BYTES {
            self.cut_until_less_than(1)?;
        } else {
            while_others_run(|| self.cut_until_less_than(1))?;
        }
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
    /// The chunks in order, with the credentials put back that `masks` has. One error ends it.
    pub fn pieces<'a>(&'a self, store: &'a Store, masks: &'a Masks) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut offset = 0;
        self.chunks.iter().enumerate().map(move |(index, id)| {
            let mut chunk = store.read(id)?;
            self.put_secrets_back(&mut chunk, offset, masks);
            offset += chunk.len() as u64;
            if offset > self.size || (index + 1 == self.chunks.len() && offset < self.size) {
                return Err(Error::input("a file's chunks do not add up to its size"));
            }
            Ok(chunk)
        })
    }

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
