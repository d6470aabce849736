//! What becomes of an attempt that is over: the trial's result, or a place among its earlier attempts.

use super::inherit::{ParentTrial, copy_wakes, seed_regrade};
use super::subject::new_record;
use super::{Trial, TrialFiles};
use crate::agent::trajectory::{self, Trajectories};
use crate::checkpoint::{Snapshot, rewind};
use crate::config::Pricing;
use crate::error::{Context, Result};
use crate::record::{
    AsideReason, CheckpointRecord, EventKind, Exception, ExceptionType, HeldVariables, PROCESS_REWARD_FILES, Parent,
    TrialDir, TrialRecord, TrialResult, in_turn, remove_if_present, scrub_files, while_others_run, write_json,
};
use crate::sandbox::Sandbox;

/// What one attempt writes into the trial's folder.
const ATTEMPT_FILES: [&str; 9] =
    ["agent", "verifier", "artifacts", "interim_verifier_artifacts", "rounds", "proof", "steps", "logs", "build.log"];

/// `exception` is a verdict on the attempt, from outside any step.
pub async fn conclude(trial: &Trial<'_>, sandbox: Option<&dyn Sandbox>, exception: Option<Exception>) -> Result<()> {
    trial.close_open_work()?;
    let folder = trial.journal.dir.0.join("logs");
    let saved = match sandbox {
        Some(sandbox) => sandbox.save_logs(&folder, &trial.journal.secrets).await,
        None => trial.job.sandboxes.save_logs(trial.name, &folder, &trial.journal.secrets).await,
    };
    // Logs help to explain a result, and are never a reason to change it.
    if let Err(error) = saved {
        tracing::debug!(%error, "the containers' logs were not saved");
    }
    trial.journal.conclude(exception)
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
    let dir = &trial.journal.dir;
    let secrets = &trial.journal.secrets;
    remove_passing_copies(dir)?;
    let record = trial.journal.masked_record()?;
    let pricing = &Pricing::new(&trial.job.experiment, trial.arm);
    let trajectories = Trajectories { dir, record: &record, pricing, log_format: trial.agent.log_format() };
    let agent = files.agent_info();
    in_turn(|| trajectory::write_files(&trajectories, &agent))?;
    dir.write_process_rewards(&record)?;
    let result = files.result(record);
    dir.write_exception(result.exception_info.as_ref())?;
    // Checkpoints and calls keep secrets out by themselves.
    let mut spared = vec![dir.state_path(), dir.0.join("config.json"), dir.0.join("lock.json"), dir.checkpoints()];
    spared.push(dir.calls_path());
    spared.extend(result.lhtb_docker.iter().flat_map(|record| dir.earlier_checkpoints(record)));
    scrub_files(&secrets.work, &dir.0, &spared)?;
    write_json(&dir.result_path(), &result)?;
    Ok(result)
}

fn remove_passing_copies(dir: &TrialDir) -> Result<()> {
    for folder in dir.passing_copies().into_iter().filter(|folder| folder.exists()) {
        fs_err::remove_dir_all(folder)?;
    }
    Ok(())
}

/// Moves the attempt's files aside and starts a new record. A runner that is killed halfway leaves it to be redone.
pub async fn begin_again(trial: &Trial<'_>, exception: Exception, reason: AsideReason) -> Result<()> {
    let journal = &trial.journal;
    let old = journal.masked_record()?;
    // A fork goes back to where it began, and needs its checkpoints for that.
    let fork_point = old.checkpoints.iter().rfind(|checkpoint| checkpoint.inherited);
    let aside = put_aside(trial, &old, fork_point.is_none()).await?;

    let mut fresh = new_record(&trial.job.experiment, trial.task, trial.arm);
    fresh.started_at = old.started_at;
    fresh.parent.clone_from(&old.parent);
    if let Some(point) = fork_point {
        let snapshot = Snapshot::open(&journal.dir, &point.name)?;
        fresh.checkpoints = old.checkpoints.iter().filter(|checkpoint| checkpoint.inherited).cloned().collect();
        rewind(&mut fresh, point, snapshot.record()?);
        copy_wakes(&aside, &journal.dir, &fresh, snapshot.log_bytes())?;
    }
    fresh.follow(&old, exception.clone(), reason);
    journal.begin_attempt(fresh)?;
    let Exception { exception_type, exception_message: message, .. } = exception;
    journal.emit(EventKind::TrialRetried { exception_type, message });
    Ok(())
}

/// Makes a concluded trial a regrade of its own checkpoints.
pub async fn begin_regrade(trial: &Trial<'_>) -> Result<()> {
    let journal = &trial.journal;
    let old = journal.masked_record()?;
    let aside = put_aside(trial, &old, true).await?;
    let mut fresh = new_record(&trial.job.experiment, trial.task, trial.arm);
    let exception = Exception::new(ExceptionType::Amended, "an amendment changed the tests of a finished step");
    fresh.follow(&old, exception, AsideReason::StaleTests);
    let job = trial.job;
    let facts =
        Parent { job: job.job_name.clone(), job_id: job.job_id, trial: trial.name.to_owned(), ..Parent::default() };
    let parent = ParentTrial {
        dir: aside,
        record: old,
        facts,
        finished_at: None,
        tests_of_steps: Vec::new(),
        variables: HeldVariables::new(),
    };
    seed_regrade(&parent, CheckpointRecord::FINAL, false, &mut fresh, &journal.dir)?;
    journal.begin_attempt(fresh)
}

/// Removes the attempt's containers, and returns where its files are now.
async fn put_aside(trial: &Trial<'_>, old: &TrialRecord, takes_checkpoints: bool) -> Result<TrialDir> {
    let dir = &trial.journal.dir;
    trial.job.sandboxes.remove(trial.name, None).await?;
    remove_passing_copies(dir)?;
    let mut paths = Vec::from_iter(ATTEMPT_FILES.iter().chain(&PROCESS_REWARD_FILES).map(|name| dir.0.join(name)));
    if takes_checkpoints {
        paths.push(dir.checkpoints());
    }
    let aside = dir.put_aside(old, &paths)?;
    remove_if_present(&dir.live_path())?;
    Ok(aside)
}
