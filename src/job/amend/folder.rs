//! Writes an amendment. All that it changes is made in a draft, and one rename of that draft settles it.
//!
//! Readers see the settled draft in place of what it replaces. Whoever next has the job's lock moves it there.

use std::path::Path;

use crate::error::Result;
use crate::job::harbor_files::write_job_files;
use crate::job::inputs::keep_inputs;
use crate::job::ledger::Ledger;
use crate::job::plan::subject;
use crate::job::{Request, StoredJob};
use crate::record::{
    AsideReason, CheckpointRecord, Event, EventKind, Exception, ExceptionType, Fate, JobDir, JobPlan, PlannedTrial,
    TrialDir, TrialResult, sync, write_json,
};
use crate::trial::{new_record, seed_regrade};

pub(super) fn write(job: &StoredJob, request: &Request, plan: &JobPlan) -> Result<()> {
    // They lie under their digests, so the job is none the worse for them if the amendment is not settled.
    keep_inputs(&job.dir, plan, request, &request.fingerprints()?, &request.secrets())?;
    let draft = new_draft(&job.dir)?;
    let amended = plan.amendments.last().into_iter().flat_map(|amendment| amendment.trials());
    for trial in amended.filter(|trial| matches!(trial.fate, Fate::RunAgain | Fate::Regraded)) {
        let planned = plan.trials.iter().find(|planned| planned.name == trial.name).expect("it stays in the plan");
        if job.dir.trial(&trial.name).0.exists() {
            begin_again(job, request, planned, trial.fate, &draft.trial(&trial.name))?;
        }
    }
    settle(&job.dir, &draft, plan)
}

/// `results` are by their trials' names.
pub(super) fn write_rulings(job: &JobDir, plan: &JobPlan, results: &[(String, TrialResult)]) -> Result<()> {
    let draft = new_draft(job)?;
    fs_err::create_dir(draft.ruled_results())?;
    for (name, result) in results {
        write_json(&draft.ruled_results().join(name), result)?;
    }
    settle(job, &draft, plan)
}

fn new_draft(job: &JobDir) -> Result<JobDir> {
    let draft = JobDir(job.0.join(".amending"));
    if draft.0.exists() {
        fs_err::remove_dir_all(&draft.0)?;
    }
    fs_err::create_dir(&draft.0)?;
    Ok(draft)
}

fn settle(job: &JobDir, draft: &JobDir, plan: &JobPlan) -> Result<()> {
    draft.write_plan(plan)?;
    rename(&draft.0, &job.amended())?;
    finish_amendment(job)
}

/// Writes the trial's new record, in which all that it has done so far is an earlier attempt.
fn begin_again(job: &StoredJob, request: &Request, planned: &PlannedTrial, fate: Fate, dir: &TrialDir) -> Result<()> {
    let (task, arm) = subject(&request.experiment, &request.tasks, planned);
    let mut record = new_record(&request.experiment, task, arm);
    let old = job.dir.trial(&planned.name).view(false)?;
    let exception = old.result.as_ref().and_then(|result| result.exception().cloned());
    let exception = exception.unwrap_or_else(|| Exception::new(ExceptionType::Amended, "an amendment put it aside"));
    record.follow(&old.record.unwrap_or_default(), exception, AsideReason::Amendment);

    fs_err::create_dir_all(dir.0.join("attempts"))?;
    if fate == Fate::Regraded {
        let parent = job.as_parent_of_regrade(planned, request)?;
        if let Some(lack) = seed_regrade(&parent, CheckpointRecord::FINAL, false, &mut record, dir)? {
            return Err(lack);
        }
    }
    write_json(&dir.state_path(), &record)
}

/// Does nothing if no amendment is under way. After a crash at any point, it goes on where it was.
pub fn finish_amendment(job: &JobDir) -> Result<()> {
    let settled = job.amended();
    if !settled.exists() {
        return Ok(());
    }
    let plan = job.required_plan()?;
    for name in plan.trials.iter().map(|trial| &trial.name).filter(|name| settled.join(name).exists()) {
        let old = job.0.join(name);
        let new = TrialDir(settled.join(name));
        let number = new.state()?.map_or(1, |record| record.earlier_attempts.len());
        if old.exists() {
            rename(&old, &new.0.join(format!("attempts/{number}")))?;
        }
        rename(&new.0, &old)?;
    }
    for name in plan.trials.iter().map(|trial| &trial.name) {
        let dir = job.trial(name);
        if let Some(result) = dir.ruled_result()? {
            dir.write_exception(result.exception_info.as_ref())?;
            rename(&JobDir(settled.clone()).ruled_results().join(name), &dir.result_path())?;
        }
    }
    if settled.join("plan.json").exists() {
        rename(&settled.join("plan.json"), &job.0.join("plan.json"))?;
    }
    write_derived_files(job, &plan)?;
    Ok(fs_err::remove_dir_all(settled)?)
}

/// Harbor's files, and the reason that `status` gives.
fn write_derived_files(job: &JobDir, plan: &JobPlan) -> Result<()> {
    let experiment = &plan.experiment;
    let tasks = Vec::from_iter(experiment.tasks.iter().filter_map(|task| experiment.load_task(task).ok()));
    write_job_files(job, plan, &tasks)?;
    let ledger = Ledger::read(job, plan)?;
    if !ledger.is_complete(plan) {
        Event::now(None, EventKind::JobParked { reason: "it was amended".to_owned() }).append_to(&job.events_path());
    }
    ledger.tally.write(job, plan, 0)
}

/// The next step must not reach the disk before this one.
fn rename(from: &Path, to: &Path) -> Result<()> {
    fs_err::rename(from, to)?;
    Ok(sync(fs_err::File::open(to.parent().unwrap_or(to))?.file())?)
}
