//! What becomes of an attempt that is over: the trial's result, or a place among its earlier attempts.

use super::inherit::copy_wakes;
use super::subject::new_record;
use super::{Trial, TrialFiles};
use crate::checkpoint::{Snapshot, rewind};
use crate::error::{Context, Result};
use crate::record::{
    EarlierAttempt, EventKind, Exception, TrialDir, TrialRecord, TrialResult, while_others_run, write_json,
};
use crate::sandbox::Sandbox;

/// What one attempt writes into the trial's folder.
const ATTEMPT_FILES: [&str; 7] =
    ["agent", "verifier", "artifacts", "interim_verifier_artifacts", "steps", "logs", "build.log"];

/// `exception` is a verdict on the attempt, from outside any step.
pub async fn conclude(trial: &Trial<'_>, sandbox: Option<&dyn Sandbox>, exception: Option<Exception>) -> Result<()> {
    trial.close_open_work()?;
    let folder = trial.journal.dir.0.join("logs");
    let saved = match sandbox {
        Some(sandbox) => sandbox.save_logs(&folder).await,
        None => trial.job.sandboxes.save_logs(trial.name, &folder).await,
    };
    // Logs help to explain a result, and are never a reason to change it.
    if let Err(error) = saved {
        tracing::debug!(%error, "the containers' logs were not saved");
    }
    trial.journal.save_whole(|record| {
        record.exception = exception;
        record.concluded = true;
    })
}

/// Until the result is on disk the record and the containers stay, so a failure here loses nothing.
pub async fn finish(trial: &Trial<'_>, files: &TrialFiles, sandbox: Option<&dyn Sandbox>) -> Result<TrialResult> {
    let journal = &trial.journal;
    let result = while_others_run(|| write_result(trial, files)).context(|| "its result is not written")?;
    // A search for its containers costs three calls, and only a trial that met trouble can have more than its sandbox.
    let went_smoothly = journal.read(|it| it.resumes == 0 && it.exception.is_none() && it.notes.is_empty());
    let removed = match sandbox.filter(|_| went_smoothly) {
        Some(sandbox) => sandbox.remove().await,
        None => trial.job.sandboxes.remove(trial.name, None).await,
    };
    if let Err(error) = removed {
        journal.emit(EventKind::Note { text: format!("its containers are left for `lhtb-docker clean`: {error}") });
    }
    // If this fails, the job's last sweep reports it.
    let _ = journal.dir.remove_working_files();
    let exception_type = result.exception().map(|exception| exception.exception_type.clone());
    journal.emit(EventKind::TrialFinished { reward: result.reward(), exception_type });
    Ok(result)
}

fn write_result(trial: &Trial, files: &TrialFiles) -> Result<TrialResult> {
    let (dir, secrets) = (&trial.journal.dir, &trial.journal.secrets);
    remove_restore_point(dir)?;
    let record = secrets.value(trial.journal.read(TrialRecord::clone));
    for step in &record.steps {
        trial.agent.write_trajectory(dir, step, &files.agent_info())?;
    }
    let result = files.result(record);
    dir.write_exception(result.exception_info.as_ref())?;
    // Checkpoints keep secrets out by themselves.
    let mut spared = vec![dir.state_path(), dir.0.join("config.json"), dir.0.join("lock.json"), dir.checkpoints()];
    spared.extend(result.lhtb_docker.iter().flat_map(|record| dir.earlier_checkpoints(record)));
    secrets.files(&dir.0, &spared)?;
    write_json(&dir.result_path(), &result)?;
    Ok(result)
}

fn remove_restore_point(dir: &TrialDir) -> Result<()> {
    let folder = dir.restore_point().0;
    if folder.exists() {
        fs_err::remove_dir_all(folder)?;
    }
    Ok(())
}

/// Moves the attempt's files aside and starts a new record. A runner that is killed halfway leaves it to be redone.
pub async fn begin_again(trial: &Trial<'_>, exception: Exception, retried: bool) -> Result<()> {
    let (journal, dir) = (&trial.journal, &trial.journal.dir);
    trial.job.sandboxes.remove(trial.name, None).await?;
    remove_restore_point(dir)?;
    let old = journal.read(TrialRecord::clone);
    let folder = format!("attempts/{}", old.earlier_attempts.len() + 1);
    let aside = dir.0.join(&folder);
    fs_err::create_dir_all(&aside)?;
    // A fork goes back to where it began, and needs its checkpoints for that.
    let fork_point = old.checkpoints.iter().rfind(|checkpoint| checkpoint.inherited).cloned();
    for name in ATTEMPT_FILES.into_iter().chain(fork_point.is_none().then_some("checkpoints")) {
        if dir.0.join(name).exists() && !aside.join(name).exists() {
            fs_err::rename(dir.0.join(name), aside.join(name))?;
        }
    }
    write_json(&aside.join("state.json"), &old)?;
    let _ = fs_err::remove_file(dir.live_path());

    let event = EventKind::TrialRetried {
        exception_type: exception.exception_type.clone(),
        message: exception.exception_message.clone(),
    };
    let mut fresh = TrialRecord {
        earlier_attempts: old.earlier_attempts,
        started_at: old.started_at,
        providers: old.providers,
        parent: old.parent,
        ..new_record(&trial.job.experiment, trial.task, trial.arm)
    };
    if let Some(point) = fork_point {
        let snapshot = Snapshot::open(dir, &point.name)?;
        fresh.checkpoints = old.checkpoints.into_iter().filter(|checkpoint| checkpoint.inherited).collect();
        rewind(&mut fresh, &point, snapshot.record()?);
        copy_wakes((&TrialDir(aside), dir), &fresh, snapshot.log_bytes())?;
    }
    fresh.earlier_attempts.push(EarlierAttempt {
        folder,
        exception,
        spend: old.spend,
        retried,
        restored_from: None,
        amended: false,
    });
    journal.save_whole(|record| *record = fresh)?;
    journal.emit(event);
    Ok(())
}
