//! One grading from end to end: the work is saved, the tests run under a watch, a cause is followed, and all is undone.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use super::attempt::Attempt;
use super::audit::{self, Auditor};
use super::labs::{Bench, InCopy, InPlace, InVerifier, Labs};
use crate::checkpoint::{KeptWrites, RestorePoint, WorkFile};
use crate::error::{Context, Kind, Result};
use crate::grading::{Artifacts, Inquiry, Lab, Run, Setting, Variation, Verdict};
use crate::record::{Exception, ExceptionType, GradingWatch, Stage, total};
use crate::sandbox::{Blame, Halt, StillSandbox};
use crate::warden::WatchPlan;

/// Of the paths that a watch is given. A message to a warden has a limit.
const MAX_WATCHED_BYTES: usize = 3 << 20;
/// Enough to see what a busy daemon writes to.
const LOOK_AT_DAEMONS: Duration = Duration::from_secs(1);

pub struct Occasion<'a> {
    pub logs: &'a Path,
    /// For a separate verifier.
    pub artifacts: Option<&'a Artifacts>,
    pub agent_returns: bool,
    pub kind: GradingKind,
    /// The name under which the work is kept, if its reward is void or doubted.
    pub checkpoint: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum GradingKind {
    /// Of work that the agent has handed in. Only a pass counts there, so nothing less is looked into.
    Claim,
    /// At a boundary. Every reward counts, and the agent goes on after each.
    Timed,
    Final,
}

pub struct Graded {
    /// A void reward is an exception.
    pub verdict: Verdict,
    pub watch: GradingWatch,
    /// Whether a service has read the tests, so that it must not meet the agent again.
    pub has_a_spy: bool,
}

/// Only the tests' own run is on the agent's time.
pub async fn grade(attempt: &Attempt<'_>, still: &StillSandbox, occasion: &Occasion<'_>) -> Result<Graded, Halt> {
    let journal = &attempt.trial.journal;
    let pause = journal.pause_clock();
    let _turn = attempt.trial.verifiers_turn.lock().await;
    undo_unfinished(attempt, still).await?;
    let is_shared = occasion.artifacts.is_none();
    let restore_point = match attempt.restore_points.take().await {
        Err(error) if error.kind == Kind::Rejected || (error.kind == Kind::DiskFull && !occasion.agent_returns) => {
            attempt.sandbox.check_intact().await?;
            journal.note(format!("its work could not be saved before a grading: {error}"));
            return grade_unsaved(attempt, still, occasion).await;
        }
        restore_point => restore_point?,
    };
    if !is_shared {
        attempt.restore_points.dismiss()?;
    }
    let files = work_files(attempt, &restore_point, occasion.artifacts);
    let needs_authors = is_shared && (occasion.agent_returns || restore_point.has_processes());
    let written_folders = if needs_authors { vec!["/".to_owned()] } else { Vec::new() };
    let plan = WatchPlan { files: watched(&files), written_folders, ..WatchPlan::default() };
    drop(pause);

    let run = run_tests(attempt, still, occasion, &plan).await?;
    let _pause = journal.pause_clock();
    observe_measures(attempt, occasion, &run);
    let kept = match &run.seen {
        Some(seen) => KeptWrites::of(seen),
        None if is_shared => look_at_daemons(still).await?,
        None => KeptWrites::default(),
    };
    let kept = Mutex::new(kept);
    let bench = Bench { attempt, restore_point: &restore_point, plan: &plan };
    let labs = Labs {
        in_copy: InCopy(&bench),
        in_place: InPlace { bench: &bench, still, may_change_work: !occasion.agent_returns, kept: &kept },
        in_verifier: occasion.artifacts.map(|artifacts| InVerifier { bench: &bench, artifacts }),
    };
    let graded = examine(&labs, occasion, &run, &files).await?;
    if let Some(scope) = audit::scope_for(attempt.trial) {
        let reward = graded.verdict.as_ref().ok().map(total);
        Auditor { scope, bench: &bench, own_lab: labs.own(), files: &files, first: &run, reward }.run().await?;
    }
    if is_shared && occasion.agent_returns {
        undo(attempt, &restore_point, &kept.into_inner().unwrap()).await?;
    }
    Ok(graded)
}

fn observe_measures(attempt: &Attempt<'_>, occasion: &Occasion<'_>, run: &Run) {
    let journal = &attempt.trial.journal;
    if occasion.kind != GradingKind::Final {
        return;
    }
    if let Some(seconds) = run.seconds {
        journal.observe_time_of_tests(seconds);
    }
    if let Some(memory) = run.memory {
        journal.observe_tests_memory(memory);
    }
}

/// Undoes a grading that a fault has cut short, or whose tests are to run again.
pub async fn undo_unfinished(attempt: &Attempt<'_>, still: &StillSandbox) -> Result<(), Halt> {
    let Some(restore_point) = attempt.restore_points.due()? else { return Ok(()) };
    still.empty_graders_folders().await?;
    let kept = if restore_point.has_processes() { look_at_daemons(still).await? } else { KeptWrites::default() };
    undo(attempt, &restore_point, &kept).await
}

/// A failure ends the attempt, because the agent must not find what the tests have left.
async fn undo(attempt: &Attempt<'_>, restore_point: &RestorePoint, kept: &KeptWrites) -> Result<(), Halt> {
    let undone =
        attempt.restore_points.undo(restore_point, kept, &[]).await.context(|| "a grading could not be undone");
    for path in undone.blame(ExceptionType::VerifierStart)?.iter().take(10) {
        let note =
            format!("a grading changed {path:.200}, which `lhtb_docker.max_checkpoint_mb` kept from being saved");
        attempt.trial.journal.note(note);
    }
    Ok(attempt.restore_points.dismiss()?)
}

/// For a grading whose own watch was lost.
async fn look_at_daemons(still: &StillSandbox) -> Result<KeptWrites> {
    let plan = WatchPlan { written_folders: vec!["/".to_owned()], ..WatchPlan::default() };
    let seen = still.watch_daemons(&plan, LOOK_AT_DAEMONS).await?;
    Ok(KeptWrites::of(&seen.unwrap_or_default()))
}

/// Tests that could not be undone do not run for an agent that is to see their traces within the step.
async fn grade_unsaved(attempt: &Attempt<'_>, still: &StillSandbox, occasion: &Occasion<'_>) -> Result<Graded, Halt> {
    if occasion.kind != GradingKind::Final && occasion.artifacts.is_none() {
        let failure = Exception::new(ExceptionType::VerifierStart, "the work could not be saved, so it was not graded");
        return Ok(Graded { verdict: Err(failure), watch: GradingWatch::default(), has_a_spy: false });
    }
    let run = Run { seen: None, ..run_tests(attempt, still, occasion, &WatchPlan::default()).await? };
    let work = attempt.work(&[]);
    let mut inquiry = Inquiry::new(&work, &run);
    inquiry.examine(&[]).await?;
    Ok(Graded { verdict: run.verdict.clone(), watch: inquiry.record, has_a_spy: false })
}

async fn run_tests(
    attempt: &Attempt<'_>,
    still: &StillSandbox,
    occasion: &Occasion<'_>,
    plan: &WatchPlan,
) -> Result<Run, Halt> {
    let setting = Setting { plan, variation: &Variation::default(), logs: occasion.logs };
    let Some(artifacts) = occasion.artifacts else { return attempt.grader().grade_shared(still, &setting).await };
    let journal = &attempt.trial.journal;
    let stage = journal.stage();
    let on_wait = || journal.enter_stage(Stage::WaitingForNetwork);
    let grade = attempt.grader().grade_separate(artifacts, &setting, &on_wait).await?;
    journal.enter_stage(stage);
    journal.observe_verifier_services(grade.services);
    Ok(grade.run)
}

async fn examine(labs: &Labs<'_>, occasion: &Occasion<'_>, run: &Run, files: &[WorkFile]) -> Result<Graded, Halt> {
    let Labs { in_copy, in_place, in_verifier } = labs;
    let InPlace { bench, still, .. } = in_place;
    let attempt = bench.attempt;
    let work = attempt.work(files);
    let mut inquiry = Inquiry::new(&work, run);
    let has_run_services = !inquiry.record.services.is_empty() || !still.proof.spared.is_empty();
    let in_order: &[&dyn Lab] = match in_verifier {
        Some(in_verifier) => &[in_verifier],
        None if has_run_services => &[in_place, in_copy],
        None if occasion.agent_returns => &[in_copy],
        None => &[in_copy, in_place],
    };
    let is_pass = run.is_full();
    let is_claim = occasion.kind == GradingKind::Claim;
    if is_pass || !is_claim {
        inquiry.examine(in_order).await?;
    }
    let is_void = inquiry.voiding().is_some();
    let goes_on = occasion.agent_returns && (is_void || !is_pass || !is_claim);
    let has_a_spy = goes_on && in_verifier.is_none() && inquiry.has_a_spy(in_place).await?;

    let mut verdict = run.verdict.clone();
    if let Some(finding) = &mut inquiry.record.finding {
        if inquiry.can_be_repeated {
            attempt.restore_points.keep_as(bench.restore_point, &occasion.checkpoint).await?;
            finding.checkpoint = Some(occasion.checkpoint.clone());
        }
        if is_void {
            verdict = Err(Exception::new(ExceptionType::GraderTampered, finding.reason.clone()));
        }
    }
    Ok(Graded { verdict, watch: inquiry.record, has_a_spy })
}

/// A separate verifier has only those that are among the artifacts.
fn work_files(attempt: &Attempt<'_>, restore_point: &RestorePoint, artifacts: Option<&Artifacts>) -> Vec<WorkFile> {
    let mut files = attempt.restore_points.work_files(restore_point);
    if let Some(places) = artifacts.map(Artifacts::places) {
        files.retain(|file| places.iter().any(|place| Path::new(&file.path).starts_with(place)));
    }
    files
}

/// If there is no room for all, those that the image had come first, and then the least deep.
pub fn watched(files: &[WorkFile]) -> Vec<String> {
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|file| (file.is_added, file.path.matches('/').count()));
    let mut paths = Vec::new();
    let mut bytes = 0;
    for file in files {
        bytes += file.path.len();
        if bytes >= MAX_WATCHED_BYTES {
            break;
        }
        paths.push(file.path.clone());
    }
    paths
}
