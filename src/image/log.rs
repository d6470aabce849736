//! The log of pulls and builds, which also gives a failure its last lines.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::config::Redactor;
use crate::engine::STEP;
use crate::error::{Error, with_real_paths};

const LINES_IN_ERROR: usize = 5;
const CHARACTERS_PER_LINE: usize = 300;

pub struct Log {
    path: PathBuf,
    /// A build may be given credentials as arguments.
    redactor: Redactor,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    file: Option<fs_err::File>,
    last_lines: VecDeque<String>,
    /// The build's step that has failed, or else the latest.
    step: Option<String>,
}

impl Log {
    pub fn new(path: &Path, redactor: &Redactor) -> Self {
        Self { path: path.to_owned(), redactor: redactor.clone(), state: Mutex::default() }
    }

    /// A log that cannot be written is no reason to lose the image.
    pub fn line(&self, line: &str) {
        let line = &self.redactor.text(line);
        let mut state = self.state.lock().expect("nothing panics under this lock");
        if state.last_lines.len() == LINES_IN_ERROR {
            state.last_lines.pop_front();
        }
        let shown: String =
            console::strip_ansi_codes(line).chars().filter(|c| !c.is_control()).take(CHARACTERS_PER_LINE).collect();
        if shown.starts_with(STEP) {
            state.step = Some(shown.clone());
        }
        state.last_lines.push_back(shown);
        if let Err(error) = self.append(&mut state.file, line) {
            tracing::debug!("cannot keep the image log: {error}");
        }
    }

    fn append(&self, file: &mut Option<fs_err::File>, line: &str) -> io::Result<()> {
        let file = match file {
            Some(file) => file,
            None => {
                self.path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
                file.insert(fs_err::OpenOptions::new().create(true).append(true).open(&self.path)?)
            }
        };
        file.write_all(format!("{line}\n").as_bytes())
    }

    /// Adds the end of the log to a failure, and the failure to the log.
    pub fn explain(&self, mut error: Error) -> Error {
        let mut state = self.state.lock().expect("nothing panics under this lock");
        let mut last_lines = std::mem::take(&mut state.last_lines);
        let step = state.step.take();
        drop(state);
        if let Some(step) = step {
            last_lines.retain(|line| *line != step);
            last_lines.push_front(step);
        }
        if !last_lines.is_empty() {
            self.line(&format!("error: {error}"));
            error.causes.push(format!(
                "{} ends with:\n    {}",
                with_real_paths(&self.path.to_string_lossy()),
                Vec::from(last_lines).join("\n    ")
            ));
        }
        error
    }
}
