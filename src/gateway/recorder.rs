//! Writes a wake's calls down. No request leaves before it is on record.

use std::sync::{Arc, LazyLock};

use chrono::Utc;
use regex::bytes::Regex;
use tokio::sync::mpsc::UnboundedSender;

use super::denial::Denial;
use crate::error::{Error, Result};
use crate::record::{CallEnd, CallLog, CallStart, Refusal, Time};

/// So much of an answer is held before it is written.
const HELD_BYTES: usize = 128 << 10;
const TOKEN_MASK: &[u8] = b"lhtb-********************************";

/// Those of earlier wakes too, which a conversation may repeat.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new("lhtb-[0-9a-f]{32}").expect("it is a pattern"));

#[derive(Clone)]
pub struct Recorder {
    pub log: Arc<CallLog>,
    pub wake: String,
    pub wake_started_at: Time,
    /// Gets each failure to write.
    pub faults: UnboundedSender<Error>,
}

/// A call that has not ended. Dropping it writes its end.
pub(super) struct Recording {
    recorder: Recorder,
    number: u64,
    held: Vec<u8>,
    pub end: CallEnd,
}

impl Recorder {
    pub(super) fn begin(&self, path: &str, body: &[u8]) -> Result<Recording, Denial> {
        let Self { wake, wake_started_at, .. } = self.clone();
        let start = CallStart { at: Utc::now(), wake, wake_started_at, path: format!("/v1{path}") };
        let number = self.report(self.log.add_request(start, &TOKEN.replace_all(body, TOKEN_MASK)));
        let unrecorded = || Denial { refusal: Refusal::Deadline, reason: "the request cannot be recorded".into() };
        let number = number.ok_or_else(unrecorded)?;
        Ok(Recording { recorder: self.clone(), number, held: Vec::new(), end: CallEnd::default() })
    }

    fn report<T>(&self, written: Result<T>) -> Option<T> {
        written.map_err(|error| self.faults.send(error)).ok()
    }
}

impl Recording {
    pub fn hear(&mut self, bytes: &[u8]) {
        self.end.first_byte_at.get_or_insert_with(Utc::now);
        self.held.extend_from_slice(bytes);
        if self.held.len() > HELD_BYTES
            && let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n')
        {
            let rest = self.held.split_off(self.held.len() - bytes.len() + last + 1);
            self.write(None);
            self.held = rest;
        }
    }

    pub fn refuse(mut self, denial: &Denial) {
        self.end.was_refused = true;
        self.end.failure = Some(format!("refused by the gateway: {}", denial.reason));
    }

    fn write(&self, end: Option<CallEnd>) {
        let part = TOKEN.replace_all(&self.held, TOKEN_MASK);
        self.recorder.report(self.recorder.log.add_answer(self.number, &part, end));
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let mut end = std::mem::take(&mut self.end);
        end.at = Utc::now();
        let mask = |failure: String| String::from_utf8_lossy(&TOKEN.replace_all(failure.as_bytes(), TOKEN_MASK)).into();
        end.failure = end.failure.map(mask);
        self.write(Some(end));
    }
}
