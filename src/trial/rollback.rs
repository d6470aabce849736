//! Takes a trial that has lost its containers back to its last checkpoint. What it did since is put aside.

use std::path::PathBuf;

use super::Trial;
use crate::agent::transcript;
use crate::checkpoint::{Snapshot, rewind};
use crate::error::Result;
use crate::record::{
    AsideReason, CheckpointRecord, Exception, TrialDir, TrialRecord, WakeOutcome, remove_if_present, while_others_run,
    write_json,
};

/// Returns false if there is no checkpoint to go back to. A runner that is killed halfway leaves it to be redone.
pub async fn go_back(trial: &Trial<'_>, loss: &Exception, is_new_runner: bool) -> Result<bool> {
    let journal = &trial.journal;
    if let Some(checkpoint) = trial.next_to_regrade() {
        journal.restore_again(checkpoint)?;
        return Ok(true);
    }
    let Some((checkpoint, then, log_bytes)) = while_others_run(|| latest_whole(trial)) else { return Ok(false) };
    trial.job.sandboxes.remove(trial.name, None).await?;
    trial.close_open_work()?;
    // From here on only the record says what was spent.
    journal.save_observations()?;
    remove_if_present(&journal.dir.live_path())?;

    let old = journal.masked_record()?;
    let mut new = old.clone();
    let kept = old.checkpoints.iter().take_while(|it| it.name != checkpoint.name).count() + 1;
    new.checkpoints.truncate(kept);
    rewind(&mut new, &checkpoint, then);
    let aside = journal.dir.put_aside(&old, &later_files(&journal.dir, &old, &new))?;
    if let Some(length) = log_bytes {
        cut_log(&journal.dir, &aside, &new, length)?;
    }
    new.follow(&old, loss.clone(), AsideReason::Rollback(checkpoint.name.clone()));
    new.resumes += u32::from(is_new_runner);
    let lost_sec = (old.agent_sec() - new.agent_sec()).max(0.0);
    journal.begin_attempt(journal.secrets.unmasked(new)?)?;
    let how = &loss.exception_message;
    let name = &checkpoint.name;
    journal.note(format!("{how}, so it went back to its checkpoint {name}, which cost {lost_sec:.0} s of work"));
    Ok(true)
}

/// With the record and the length of the log that it holds.
fn latest_whole(trial: &Trial) -> Option<(CheckpointRecord, TrialRecord, Option<u64>)> {
    let journal = &trial.journal;
    let open = |checkpoint: CheckpointRecord| -> Result<_> {
        let snapshot = Snapshot::open(&journal.dir, &checkpoint.name)?;
        snapshot.verify()?;
        Ok((checkpoint, snapshot.record()?, snapshot.log_bytes()))
    };
    let fallbacks = journal.read(|record| Vec::from_iter(record.fallbacks().cloned()));
    for checkpoint in fallbacks {
        match open(checkpoint) {
            Ok(whole) => return Some(whole),
            Err(error) => journal.note(error.to_string()),
        }
    }
    None
}

/// Cuts the log of the wake that the checkpoint was taken in. The whole log stays with the attempt that is put aside.
fn cut_log(dir: &TrialDir, aside: &TrialDir, new: &TrialRecord, length: u64) -> Result<()> {
    let step = new.steps.last().expect("a checkpoint is of a step");
    let cut_wake = step.wakes().next_back().filter(|wake| wake.outcome == WakeOutcome::Interrupted);
    let Some(wake) = cut_wake else { return Ok(()) };
    let [folder, old_folder] = [dir, aside].map(|trial| trial.wake(step.name.as_deref(), &wake.id));
    let log = folder.join(transcript::FILE);
    if !log.is_file() {
        return Ok(());
    }
    let whole_log = old_folder.join(transcript::FILE);
    if !whole_log.exists() {
        fs_err::create_dir_all(old_folder)?;
        fs_err::copy(&log, whole_log)?;
    }
    let file = fs_err::OpenOptions::new().write(true).open(log)?;
    file.set_len(length.min(file.metadata()?.len()))?;
    write_json(&folder.join("receipt.json"), wake)
}

/// What `new` knows nothing of.
fn later_files(dir: &TrialDir, old: &TrialRecord, new: &TrialRecord) -> Vec<PathBuf> {
    let index = new.steps.len() - 1;
    let (Some(then), Some(now)) = (new.steps.get(index), old.steps.get(index)) else { return Vec::new() };
    let name = now.name.as_deref();
    let step_folder = dir.step(now.name.as_deref());
    let graded_phases = then.phases.iter().filter(|phase| phase.grading.is_some()).count();
    let mut paths = Vec::from(["verifier", "artifacts"].map(|folder| step_folder.join(folder)));
    paths.extend(now.wakes().skip(then.wakes().count()).map(|wake| dir.wake(name, &wake.id)));
    paths.extend(now.phases.iter().skip(graded_phases).map(|phase| dir.interim_logs(name, phase.number)));
    paths.extend((then.timed_gradings.len()..=now.timed_gradings.len()).map(|done| dir.timed_folder(name, done + 1)));
    paths.extend(old.steps[index + 1..].iter().map(|step| dir.step(step.name.as_deref())));
    paths
}
