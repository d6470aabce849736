//! Appends to a trial's calls.

use std::io::{BufReader, Seek};
use std::sync::Mutex;

use super::call::{CallEnd, CallStart};
use super::delta::{Decoder, Encoder};
use super::entry::{Entry, Head};
use crate::config::Redactor;
use crate::error::{Context, Result};
use crate::record::disk::write_unsynced;
use crate::record::{TrialDir, while_others_run};

/// Handing the thread over would take longer than less does.
const MUCH_BYTES: usize = 256 << 10;

pub struct CallLog {
    dir: TrialDir,
    redactor: Redactor,
    /// Absent until the first entry, and after a write that failed and may be torn.
    open: Mutex<Option<Open>>,
}

struct Open {
    file: fs_err::File,
    encoder: Encoder,
    last_call: u64,
}

impl CallLog {
    pub fn new(dir: TrialDir, redactor: Redactor) -> Self {
        Self { dir, redactor, open: Mutex::default() }
    }

    /// Returns the call's number.
    pub fn add_request(&self, start: CallStart, body: &[u8]) -> Result<u64> {
        self.append(body, |open, body| {
            let mut bytes = Vec::new();
            let delta = open.encoder.encode(&body, &mut bytes);
            open.last_call += 1;
            Entry { head: Head::Request { call: open.last_call, start, delta }, bytes }
        })
    }

    /// `part` ends with a line, so that no credential lies across two.
    pub fn add_answer(&self, call: u64, part: &[u8], mut end: Option<CallEnd>) -> Result<()> {
        if let Some(failure) = end.as_mut().and_then(|end| end.failure.as_mut()) {
            *failure = self.redactor.text(failure);
        }
        self.append(part, |_, bytes| Entry { head: Head::Answer { call, end }, bytes }).map(drop)
    }

    /// Returns the number of the latest call.
    fn append(&self, bytes: &[u8], entry: impl FnOnce(&mut Open, Vec<u8>) -> Entry) -> Result<u64> {
        let write = || -> Result<u64> {
            let mut kept = self.open.lock().unwrap();
            let mut open = match kept.take() {
                Some(open) => open,
                None => while_others_run(|| Open::at_end(&self.dir))?,
            };
            let frame = entry(&mut open, self.redactor.bytes(bytes)).frame()?;
            write_unsynced(&mut open.file, &frame)?;
            Ok(kept.insert(open).last_call)
        };
        let written = if bytes.len() > MUCH_BYTES { while_others_run(write) } else { write() };
        written.context(|| "a call of the model could not be recorded")
    }
}

impl Open {
    /// After the last whole entry.
    fn at_end(dir: &TrialDir) -> Result<Self> {
        let file = fs_err::OpenOptions::new().create(true).read(true).append(true).open(dir.calls_path())?;
        let size = file.metadata()?.len();
        let mut reader = BufReader::new(&file);
        let mut decoder = Decoder::default();
        let mut last_call = 0;
        let mut length = 0;
        while length < size
            && let Some(entry) = Entry::read(&mut reader)
        {
            if let Head::Request { call, delta, .. } = &entry.head {
                if decoder.decode(delta, &entry.bytes).is_none() {
                    break;
                }
                last_call = *call;
            }
            length = reader.stream_position()?;
        }
        if length < size {
            file.set_len(length)?;
        }
        Ok(Self { encoder: Encoder::after(&decoder), last_call, file })
    }
}
