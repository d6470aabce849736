//! What becomes of an attempt that is over: the trial's result, or a place among its earlier attempts.

use super::{Trial, TrialFiles};
use crate::error::{Context, Result};
use crate::record::{EarlierAttempt, EventKind, Exception, TrialRecord, TrialResult, write_json, write_trajectory};
use crate::sandbox::Sandbox;

/// What one attempt writes into the trial's folder.
const ATTEMPT_FILES: [&str; 7] =
    ["agent", "verifier", "artifacts", "interim_verifier_artifacts", "steps", "logs", "build.log"];

impl Trial<'_> {
    /// Until the result is on disk the record and the containers stay, so a failure here loses nothing.
    pub(super) async fn conclude(&self, files: &TrialFiles, sandbox: Option<&Sandbox>) -> Result<TrialResult> {
        let result =
            tokio::task::block_in_place(|| self.write_result(files)).context(|| "its result is not written")?;
        // Searching by label costs three calls, and only a trial that met trouble can have more than its sandbox.
        let removed = match sandbox.filter(|_| {
            self.journal.read(|record| record.resumes == 0 && record.exception.is_none() && record.notes.is_empty())
        }) {
            Some(sandbox) => sandbox.project.remove().await,
            None => self.remove_objects(None).await,
        };
        if let Err(error) = removed {
            self.journal
                .emit(EventKind::Note { text: format!("its containers are left for `lhtb-docker clean`: {error}") });
        }
        for path in [self.journal.dir.state_path(), self.journal.dir.changes_path(), self.journal.dir.live_path()] {
            let _ = fs_err::remove_file(path);
        }
        let exception_type = result.exception().map(|exception| exception.exception_type.clone());
        self.journal.emit(EventKind::TrialFinished { reward: result.reward(), exception_type });
        Ok(result)
    }

    fn write_result(&self, files: &TrialFiles) -> Result<TrialResult> {
        let (dir, secrets) = (&self.journal.dir, &self.journal.secrets);
        let record = secrets.value(self.journal.read(TrialRecord::clone));
        let effort = self.arm.codex().and_then(|options| options.reasoning_effort.as_deref());
        for step in &record.steps {
            write_trajectory(dir, step, &files.agent_info(), effort)?;
        }
        let exception = record.exception.clone();
        let result = files.result(record, exception);
        if let Some(Exception { exception_type, exception_message, .. }) = &result.exception_info {
            fs_err::write(dir.0.join("exception.txt"), format!("{exception_type}: {exception_message}\n"))?;
        }
        secrets.files(&dir.0, &[dir.state_path(), dir.0.join("config.json"), dir.0.join("lock.json")])?;
        write_json(&dir.result_path(), &result)?;
        Ok(result)
    }

    /// Moves the attempt's files aside and starts a new record. A runner that is killed halfway leaves it to be redone.
    pub(super) async fn begin_again(&self, exception: Exception, retried: bool) -> Result<()> {
        self.remove_objects(None).await?;
        let (dir, old) = (&self.journal.dir, self.journal.read(TrialRecord::clone));
        let folder = format!("attempts/{}", old.earlier_attempts.len() + 1);
        fs_err::create_dir_all(dir.0.join(&folder))?;
        for name in
            ATTEMPT_FILES.iter().filter(|name| dir.0.join(name).exists() && !dir.0.join(&folder).join(name).exists())
        {
            fs_err::rename(dir.0.join(name), dir.0.join(&folder).join(name))?;
        }
        write_json(&dir.0.join(&folder).join("state.json"), &old)?;
        let _ = fs_err::remove_file(dir.live_path());
        let (exception_type, message) = (exception.exception_type.clone(), exception.exception_message.clone());
        let mut earlier_attempts = old.earlier_attempts;
        earlier_attempts.push(EarlierAttempt { folder, exception, spend: old.spend, retried });
        let fresh = TrialRecord {
            earlier_attempts,
            started_at: old.started_at,
            providers: old.providers,
            ..self.setting.new_record(self.task, self.arm)
        };
        self.journal.update_whole(|record| *record = fresh)?;
        self.journal.emit(EventKind::TrialRetried { exception_type, message });
        Ok(())
    }
}
