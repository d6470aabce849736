//! Reads a trial's calls, which may have come from anyone.

use std::collections::VecDeque;
use std::io::{BufReader, Write};
use std::path::PathBuf;

use super::call::Call;
use super::delta::Decoder;
use super::entry::{Entry, Head};
use crate::error::Result;
use crate::record::{Time, TrialDir};

/// Beyond so many, a slow call no longer holds back those that began after it.
const MAX_WAITING: usize = 32;
const MAX_ANSWER_BYTES: usize = 1 << 30;

impl TrialDir {
    pub fn calls_path(&self) -> PathBuf {
        self.0.join("calls.zst")
    }

    /// In the order of their requests, those of earlier attempts included.
    pub fn calls(&self) -> impl Iterator<Item = Call> + use<> {
        Calls { entries: self.entries().fuse(), decoder: Decoder::default(), waiting: VecDeque::new() }
    }

    /// Gives a fork or a regrade the calls that led to its checkpoint.
    pub fn copy_calls(&self, until: Time, to: &Self) -> Result<()> {
        let mut entries = self.entries().take_while(|entry| entry.time().is_none_or(|at| at <= until)).peekable();
        if entries.peek().is_none() {
            return Ok(());
        }
        let mut copy = fs_err::File::create(to.calls_path())?;
        for entry in entries {
            copy.write_all(&entry.frame()?)?;
        }
        Ok(())
    }

    fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let path = Some(self.calls_path()).filter(|path| path.is_file());
        let mut file = path.and_then(|path| fs_err::File::open(path).ok()).map(BufReader::new);
        std::iter::from_fn(move || Entry::read(file.as_mut()?))
    }
}

struct Calls<I> {
    entries: I,
    decoder: Decoder,
    waiting: VecDeque<Call>,
}

impl<I: Iterator<Item = Entry>> Iterator for Calls<I> {
    type Item = Call;

    fn next(&mut self) -> Option<Call> {
        loop {
            if let Some(index) = self.ready() {
                return self.waiting.remove(index);
            }
            if self.entries.next().and_then(|entry| self.take_in(entry)).is_none() {
                self.entries.by_ref().for_each(drop);
                return self.waiting.pop_front();
            }
        }
    }
}

impl<I> Calls<I> {
    fn ready(&self) -> Option<usize> {
        let first = self.waiting.front()?;
        // No call outlasts its wake.
        let is_over = first.end.is_some() || first.start.wake_started_at != self.waiting.back()?.start.wake_started_at;
        if is_over {
            return Some(0);
        }
        let ended = || self.waiting.iter().position(|call| call.end.is_some()).unwrap_or(0);
        (self.waiting.len() > MAX_WAITING).then(ended)
    }

    /// `None` for an entry that no writer made.
    fn take_in(&mut self, Entry { head, bytes }: Entry) -> Option<()> {
        match head {
            Head::Request { call, start, delta } => {
                let request = self.decoder.decode(&delta, &bytes)?;
                self.waiting.push_back(Call { number: call, start, request, answer: Vec::new(), end: None });
            }
            Head::Answer { call, end } => {
                let Some(call) = self.waiting.iter_mut().find(|it| it.number == call) else { return Some(()) };
                if call.answer.len() > MAX_ANSWER_BYTES {
                    return None;
                }
                call.answer.extend(bytes);
                call.end = end;
            }
        }
        Some(())
    }
}
