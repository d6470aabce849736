//! A running trial's record on disk: `state.json`, and `state.jsonl` with each change since that was written.
//!
//! A change is appended, so it writes no more in the hundredth phase than in the first.

use std::io::ErrorKind;
use std::path::PathBuf;

use json_patch::Patch;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::disk::{append, read_json, remove_if_present, write_json};
use super::{TrialDir, TrialRecord};
use crate::config::Secrets;
use crate::error::{Context, Result};

/// In `state.json`. It names the changes that belong to that file, and not to the one before.
const EDITION: &str = "edition";

#[derive(Serialize, Deserialize)]
struct Change {
    edition: String,
    patch: Patch,
}

pub(super) struct StateFile {
    dir: TrialDir,
    secrets: Secrets,
    /// Absent until this runner has written the record whole, and after a write that failed and may be torn.
    saved: Option<Saved>,
}

struct Saved {
    edition: String,
    record: Value,
}

impl StateFile {
    pub fn new(dir: TrialDir, secrets: Secrets) -> Self {
        Self { dir, secrets, saved: None }
    }

    pub fn save_change(&mut self, record: &TrialRecord) -> Result<()> {
        let Some(Saved { edition, record: before }) = self.saved.take() else { return self.save_whole(record) };
        let record = self.secrets.masked(record);
        let change = Change { edition: edition.clone(), patch: json_patch::diff(&before, &record) };
        append(&self.dir.changes_path(), format!("{}\n", serde_json::to_string(&change)?).as_bytes())?;
        self.saved = Some(Saved { edition, record });
        Ok(())
    }

    pub fn save_whole(&mut self, record: &TrialRecord) -> Result<()> {
        self.saved = None;
        let edition = format!("{:08x}", fastrand::u32(..));
        let record = self.secrets.masked(record);
        let mut document = record.clone();
        document[EDITION] = json!(edition);
        write_json(&self.dir.state_path(), &document)?;
        remove_if_present(&self.dir.changes_path())?;
        self.saved = Some(Saved { edition, record });
        Ok(())
    }
}

impl TrialDir {
    pub fn state_path(&self) -> PathBuf {
        self.0.join("state.json")
    }

    pub fn changes_path(&self) -> PathBuf {
        self.0.join("state.jsonl")
    }

    /// They are of no use once the result is written.
    pub fn remove_working_files(&self) -> Result<()> {
        for path in [self.changes_path(), self.live_path(), self.stop_path(), self.state_path()] {
            remove_if_present(&path)?;
        }
        Ok(())
    }

    /// A change that a crash cut short was never acted on, and is left out.
    pub fn state(&self) -> Result<Option<TrialRecord>> {
        let Some(mut record) = read_json::<Value>(&self.state_path())? else { return Ok(None) };
        let changes = match fs_err::read(self.changes_path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            changes => changes?,
        };
        let unreadable = |path: PathBuf| move || format!("cannot read {}", path.display());
        let edition = record.as_object_mut().and_then(|keys| keys.remove(EDITION)).unwrap_or_default();
        let changes =
            changes.split(|&byte| byte == b'\n').map_while(|line| serde_json::from_slice::<Change>(line).ok());
        for change in changes.filter(|change| edition == change.edition) {
            json_patch::patch(&mut record, &change.patch).context(unreadable(self.changes_path()))?;
        }
        serde_json::from_value(record).context(unreadable(self.state_path()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Phase, StepRecord, Wake};

    fn add_phase(record: &mut TrialRecord) {
        let wakes = vec![Wake { last_message: Some("x".repeat(500)), ..Wake::default() }];
        record.steps[0].phases.push(Phase { wakes, ..Phase::default() });
    }

    fn begin() -> (tempfile::TempDir, StateFile, TrialRecord) {
        let folder = tempfile::tempdir().unwrap();
        let mut file = StateFile::new(TrialDir(folder.path().to_owned()), Secrets::default());
        let record = TrialRecord { steps: vec![StepRecord::default()], ..TrialRecord::default() };
        file.save_change(&record).unwrap();
        (folder, file, record)
    }

    #[test]
    fn the_hundredth_phase_is_saved_in_as_few_bytes_as_the_eleventh() {
        let (_folder, mut file, mut record) = begin();
        let mut sizes = Vec::new();
        for _ in 0..100 {
            add_phase(&mut record);
            file.save_change(&record).unwrap();
            sizes.push([file.dir.state_path(), file.dir.changes_path()].map(|it| it.metadata().unwrap().len()));
        }
        assert_eq!(sizes[99][0], sizes[0][0]);
        assert_eq!(sizes[99][1] - sizes[98][1], sizes[10][1] - sizes[9][1]);
        assert_eq!(json!(file.dir.state().unwrap()), json!(record));
    }

    #[test]
    fn a_crash_at_any_byte_leaves_the_last_whole_change_and_a_new_runner_goes_on_from_it() {
        let (_folder, mut file, mut record) = begin();
        for _ in 0..2 {
            add_phase(&mut record);
            file.save_change(&record).unwrap();
        }
        let dir = file.dir.clone();
        let bytes = fs_err::read(file.dir.changes_path()).unwrap();
        let phases = || dir.state().unwrap().unwrap().phases().count();
        let first_length = bytes.iter().position(|&byte| byte == b'\n').unwrap();
        for length in 0..bytes.len() - 1 {
            fs_err::write(dir.changes_path(), &bytes[..length]).unwrap();
            assert_eq!(phases(), usize::from(length >= first_length));
        }
        StateFile::new(dir.clone(), Secrets::default()).save_change(&record).unwrap();
        // As if the crash had come before the old changes were removed.
        fs_err::write(dir.changes_path(), &bytes).unwrap();
        assert_eq!(phases(), 2);
    }
}
