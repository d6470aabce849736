//! The first state of a trial that starts from another's checkpoint: a fork or a regrade.

use std::io::Read;

use crate::agent::transcript;
use crate::checkpoint::{self, Snapshot, rewind};
use crate::error::{Error, Result};
use crate::record::{
    CheckpointRecord, Decision, Exception, ExceptionType, FirstGrading, HeldVariables, Parent, Regrade, RegradedWork,
    Rewards, Span, Time, TrialDir, TrialRecord, WakeOutcome, headline, is_full, write_json,
};

pub struct ParentTrial {
    pub dir: TrialDir,
    pub record: TrialRecord,
    /// Without its point and its spend.
    pub facts: Parent,
    /// Of its result.
    pub finished_at: Option<Time>,
    /// The digests that its job has, for steps whose record lacks its own.
    pub tests_of_steps: Vec<String>,
    pub variables: HeldVariables,
}

/// Makes `record`, which is new, go on from the parent's `point`, and writes it to `dir`.
pub fn seed_fork(parent: &ParentTrial, point: &str, mut record: TrialRecord, dir: &TrialDir) -> Result<()> {
    let point = checkpoint::find(&parent.record, point)?;
    let snapshot = Snapshot::open(&parent.dir, &point.name)?;
    let then = snapshot.record()?;
    let is_final = point.name == CheckpointRecord::FINAL;
    if is_final && then.steps.last().is_some_and(|step| step.has_timed_out() || !step.has_time_left()) {
        let error = Error::input("its agent had no time left at `final`");
        return Err(error.hint("pass --at with an earlier checkpoint; `lhtb-docker checkpoints` lists them"));
    }
    snapshot.verify()?;
    inherit(parent, point, &then, &mut record, dir, is_final)?;
    let point = record.checkpoints.last().cloned().expect("the point is inherited");
    rewind(&mut record, &point, then);
    copy_wakes(&parent.dir, dir, &record, snapshot.log_bytes())?;
    write_json(&dir.state_path(), &record)
}

/// Makes `record` a regrade, and gives `dir` the files for it. With `grades_all`, each checkpoint before `point` gets a
/// reward too. A parent that lacks what is needed gives a trial that ends with that error, which is also returned.
pub fn seed_regrade(
    parent: &ParentTrial,
    point: &str,
    grades_all: bool,
    record: &mut TrialRecord,
    dir: &TrialDir,
) -> Result<Option<Error>> {
    fs_err::create_dir_all(&dir.0)?;
    let lack = match regrade_plan(parent, point, grades_all) {
        Ok((checkpoint, regrade, then, log_bytes)) => {
            inherit(parent, checkpoint, &then, record, dir, false)?;
            record.checkpoints.iter_mut().for_each(|checkpoint| checkpoint.reward = None);
            record.regrade = Some(regrade);
            record.providers = then.providers.clone();
            record.scripted_model = then.scripted_model;
            record.notes = then.notes.clone();
            record.resumes = then.resumes;
            record.restarts = then.restarts;
            record.ruling = parent.record.voiding().cloned();
            copy_wakes(&parent.dir, dir, &then, log_bytes)?;
            // In its own job, the work's requests are those of an earlier attempt.
            if record.earlier_attempts.is_empty() {
                parent.dir.copy_requests(&parent.record, checkpoint.taken_at, dir)?;
            }
            None
        }
        Err(error) => {
            record.exception = Some(Exception::new(ExceptionType::NoCheckpoint, error.to_string()));
            record.parent = Some(parent.facts.clone());
            record.regrade = Some(Regrade::default());
            record.concluded = true;
            Some(error)
        }
    };
    if let Some(parent) = &mut record.parent {
        parent.point = point.to_owned();
    }
    Ok(lack)
}

/// With the point's record and the length of its log.
fn regrade_plan<'a>(
    parent: &'a ParentTrial,
    point: &str,
    grades_all: bool,
) -> Result<(&'a CheckpointRecord, Regrade, TrialRecord, Option<u64>)> {
    let point = checkpoint::find(&parent.record, point)?;
    let of_earlier_step = |number| Ok(checkpoint::find(&parent.record, &format!("step-{number}"))?.name.clone());
    let mut of_steps = (1..=point.step).map(of_earlier_step).collect::<Result<Vec<_>>>()?;
    of_steps.push(point.name.clone());
    let earlier = parent.record.checkpoints.iter().take_while(|it| it.name != point.name);
    let due = earlier.filter(|it| grades_all && it.is_restorable() && !of_steps.contains(&it.name));
    let due = due.map(|checkpoint| checkpoint.name.clone()).collect();
    let first = of_steps.iter().enumerate().map(|(index, name)| first_grading(parent, index, name)).collect();
    let snapshot = Snapshot::open(&parent.dir, &point.name)?;
    let then = snapshot.record()?;
    let work = Some(regraded_work(parent, point, &then));
    Ok((point, Regrade { of_steps, due, first, work }, then, snapshot.log_bytes()))
}

/// Of the work in the checkpoint `name`, which is of the step with this index.
fn first_grading(parent: &ParentTrial, index: usize, name: &str) -> FirstGrading {
    let record = &parent.record;
    let step = record.steps.get(index).cloned().unwrap_or_default();
    let is_unproved = !record.concluded || !step.finished || step.proof.as_ref().is_some_and(|it| it.failure.is_some());
    if let Some(regrade) = record.regrade.as_ref().filter(|_| is_unproved && record.ends_regraded_step(name)) {
        return regrade.first.get(index).cloned().unwrap_or_default();
    }
    let tests_digest = step.tests_digest.clone().or_else(|| parent.tests_of_steps.get(index).cloned());
    let mut first = FirstGrading { tests_digest, variables: parent.variables.clone(), ..FirstGrading::default() };
    if let Some(checkpoint) = record.checkpoint(name).filter(|it| !it.ends_a_step()) {
        let reward = checkpoint.reward.and_then(serde_json::Number::from_f64);
        first.rewards = reward.map(|reward| Rewards::from([("reward".to_owned(), reward)]));
    } else if record.decision() == Some(Decision::Accepted) {
        first.rewards = step.written_rewards().cloned();
        first.exception = step.exception.clone().filter(|_| step.tampering().is_none());
    } else {
        first.rewards = step.rewards;
        first.exception = step.exception;
        first.watch = step.watch;
    }
    let has_met_a_loss = step.lost_processes.is_some() || step.crashed_sidecar.is_some();
    first.rewards.take_if(|rewards| has_met_a_loss && !is_full(headline(rewards)));
    first
}

/// Work that was the parent's last has the time that the parent's own tables give it.
fn regraded_work(parent: &ParentTrial, point: &CheckpointRecord, then: &TrialRecord) -> RegradedWork {
    let is_last = point.ends_a_step() && point.step + 1 == parent.record.steps.len();
    let parents_end = match &parent.record.regrade {
        Some(regrade) => regrade.work.as_ref().and_then(|work| work.span.finished_at),
        None => parent.finished_at,
    };
    let finished_at = parents_end.filter(|_| is_last).or(Some(point.taken_at));
    RegradedWork {
        spend: then.total_spend(),
        span: Span { started_at: then.started_at, finished_at },
        setup: [then.environment_setup, then.agent_setup].into_iter().flatten().collect(),
    }
}

/// Gives `record` the parent's checkpoints up to `point`, whose record is `then`.
fn inherit(
    parent: &ParentTrial,
    point: &CheckpointRecord,
    then: &TrialRecord,
    record: &mut TrialRecord,
    dir: &TrialDir,
    renames_final: bool,
) -> Result<()> {
    let earlier = parent.record.checkpoints.iter().take_while(|it| it.name != point.name);
    let mut names = Vec::new();
    for checkpoint in earlier.chain([point]) {
        let is_renamed = renames_final && checkpoint.name == CheckpointRecord::FINAL;
        let name = if is_renamed { CheckpointRecord::PARENTS_FINAL } else { &checkpoint.name };
        names.retain(|(_, known)| *known != name);
        names.push((checkpoint.name.as_str(), name));
        record.checkpoints.retain(|known| known.name != name);
        let name = name.to_owned();
        record.checkpoints.push(CheckpointRecord { name, inherited: true, stored_bytes: 0, ..checkpoint.clone() });
    }
    let of_grandparents = then.parent.iter().map(|grandparent| grandparent.spend);
    let spend = of_grandparents.chain([then.total_spend()]).sum();
    record.parent = Some(Parent { point: point.name.clone(), spend, ..parent.facts.clone() });
    checkpoint::share(&parent.dir, dir, &names)?;
    parent.dir.copy_calls(point.taken_at, dir)
}

/// Copies the folders of the wakes in `record`. The last one's log is cut to `log_bytes`, if it was not over.
pub fn copy_wakes(from: &TrialDir, to: &TrialDir, record: &TrialRecord, log_bytes: Option<u64>) -> Result<()> {
    let last = record.wakes().last().filter(|it| matches!(it.outcome, WakeOutcome::Running | WakeOutcome::Interrupted));
    for (step, wake) in record.steps.iter().flat_map(|step| step.wakes().map(move |wake| (step, wake))) {
        let source = from.wake(step.name.as_deref(), &wake.id);
        let target = to.wake(step.name.as_deref(), &wake.id);
        if !source.is_dir() {
            continue;
        }
        fs_err::create_dir_all(&target)?;
        for name in ["prompt.txt", transcript::FILE, "stderr.txt"] {
            let is_cut = name == transcript::FILE && last.is_some_and(|last| last.id == wake.id);
            if fs_err::symlink_metadata(source.join(name)).is_ok_and(|it| it.is_file()) {
                let mut file =
                    fs_err::File::open(source.join(name))?.take(log_bytes.filter(|_| is_cut).unwrap_or(u64::MAX));
                std::io::copy(&mut file, &mut fs_err::File::create(target.join(name))?)?;
            }
        }
        write_json(&target.join("receipt.json"), wake)?;
    }
    Ok(())
}
