//! Grades a trial's rounds in separate verifiers, one at a time, whatever the agent is doing.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use super::Trial;
use super::grading::watched;
use crate::checkpoint::{WorkFile, unpack_sample};
use crate::error::{Kind, Result};
use crate::grading::{
    Artifacts, Grader, Inquiry, Lab, Run, SeparateGrade, Setting, Variation, Verdict, Work, judges_report,
};
use crate::record::{
    EventKind, Exception, ExceptionType, Round, RoundGrading, Span, TaskImages, copy_tree, next_round, result_of,
    rewards_of, while_others_run,
};
use crate::sandbox::{Halt, Role};
use crate::syntax::Vars;
use crate::warden::WatchPlan;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Of a verifier that a working engine does not start.
const MAX_STARTS: usize = 3;

pub struct Judging<'a> {
    pub trial: &'a Trial<'a>,
    pub images: TaskImages,
    /// That of the agent's container.
    pub workdir: String,
}

/// Where a round is graded, and its reward looked into. It has no attempt, since the agent works on meanwhile.
struct RoundsVerifier<'a> {
    grader: Grader<'a>,
    artifacts: &'a Artifacts,
    plan: &'a WatchPlan,
    logs: &'a Path,
}

impl Judging<'_> {
    /// A fault of the machine's does not disturb an agent that is at work: the round is tried again.
    pub async fn run(self) -> Halt {
        let trial = self.trial;
        let mut changes = trial.rounds_changed.subscribe();
        let mut pause = FIRST_PAUSE;
        loop {
            let Some(index) = due(trial) else {
                let _ = changes.changed().await;
                continue;
            };
            match self.grade(index).await {
                Ok(()) => pause = FIRST_PAUSE,
                Err(Halt::Machine(error)) if trial.journal.step(|step| step.agent_end.is_none()) => {
                    tracing::debug!(%error, "a round is graded again");
                    tokio::time::sleep(pause).await;
                    pause = (2 * pause).min(LONGEST_PAUSE);
                }
                Err(halt) => return halt,
            }
        }
    }

    async fn grade(&self, index: usize) -> Result<(), Halt> {
        let trial = self.trial;
        let journal = &trial.journal;
        let _turn = trial.verifiers_turn.lock().await;
        // A fault or a killed runner may have left one.
        trial.job.sandboxes.remove(trial.name, Some(Role::Verifier)).await?;
        let round = journal.step(|step| step.rounds[index].clone());
        let span = Span::begin();
        let folder = journal.dir.round_being_graded();
        let mut grading = match while_others_run(|| unpack_sample(&journal.dir, &round.index, &folder)) {
            Ok(()) => self.grade_files(&round, &folder).await?,
            Err(error) if error.kind == Kind::Input => return Err(Halt::Verdict(ExceptionType::NoCheckpoint, error)),
            Err(error) => return Err(error.into()),
        };
        fs_err::remove_dir_all(folder)?;
        grading.span = span.ended();
        grading.tests_digest = trial.tests_digest().clone();
        if let Some(error) = &grading.error
            && trial.step().verifier.judge.is_some()
        {
            journal.note(format!("its {} has no marks: {error}", round.name()));
        }
        let event = EventKind::RoundGraded { round: round.name(), at_sec: round.at_sec, reward: grading.reward };
        journal.grade_round(index, grading)?;
        journal.emit(event);
        trial.rounds_changed.send_replace(());
        Ok(())
    }

    async fn grade_files(&self, round: &Round, folder: &Path) -> Result<RoundGrading, Halt> {
        let step = self.trial.step();
        let logs = self.trial.journal.dir.round_logs(step.name.as_deref(), &round.name());
        let artifacts = Artifacts::open(folder, &self.workdir)?;
        let files = if step.verifier.judge.is_some() { Vec::new() } else { artifacts.files() };
        let files = Vec::from_iter(files.into_iter().map(|path| WorkFile { path, is_added: true }));
        let plan = WatchPlan { files: watched(&files), ..WatchPlan::default() };
        let lab =
            RoundsVerifier { grader: self.trial.grader(&self.images), artifacts: &artifacts, plan: &plan, logs: &logs };
        let run = self.run_tests(&lab).await?;
        let mut grading = RoundGrading {
            reward: run.headline(),
            error: run.verdict.as_ref().err().map(|failure| failure.exception_message.clone()),
            ..RoundGrading::default()
        };
        if let Some(judge) = &step.verifier.judge {
            grading.marks = run.verdict.is_ok().then(|| judges_report(judge, &logs).marks);
            return Ok(grading);
        }
        let work = Work { files: &files, workdir: &self.workdir, env: &Vars::new() };
        let mut inquiry = Inquiry::new(&work, &run);
        let experiments = folder.join(".experiment");
        inquiry.examine(&[&RoundsVerifier { logs: &experiments, ..lab }]).await?;
        if inquiry.voiding().is_some() {
            grading.reward = Some(0.0);
        }
        Ok(RoundGrading { watch: Some(inquiry.record), ..grading })
    }

    async fn run_tests(&self, lab: &RoundsVerifier<'_>) -> Result<Run, Halt> {
        let mut starts = 0;
        loop {
            starts += 1;
            let grade = lab.grade(&Variation::default()).await?;
            let has_not_started = |it: &Exception| it.exception_type == ExceptionType::VerifierStart.name();
            if starts == MAX_STARTS || !grade.run.verdict.as_ref().is_err_and(has_not_started) {
                self.trial.journal.observe_verifier_services(grade.services);
                return Ok(grade.run);
            }
            tokio::time::sleep(FIRST_PAUSE).await;
        }
    }
}

impl RoundsVerifier<'_> {
    async fn grade(&self, variation: &Variation) -> Result<SeparateGrade, Halt> {
        let setting = Setting { plan: self.plan, variation, logs: self.logs };
        self.grader.grade_separate(self.artifacts, &setting, &|| {}).await
    }
}

#[async_trait]
impl Lab for RoundsVerifier<'_> {
    async fn run(&self, variation: &Variation) -> Result<Option<Run>, Halt> {
        Ok(Some(self.grade(variation).await?.run))
    }

    fn can_be_repeated(&self) -> bool {
        true
    }
}

fn due(trial: &Trial) -> Option<usize> {
    trial.journal.read(|record| {
        let step = record.steps.last().filter(|step| !step.finished)?;
        next_round(&step.rounds, &trial.tests_digests[record.steps.len() - 1], step.agent_end.is_some())
    })
}

/// After the agent's end. Returns when every round of the step is graded.
pub async fn await_rounds(trial: &Trial<'_>) {
    let mut changes = trial.rounds_changed.subscribe();
    trial.rounds_changed.send_replace(());
    while due(trial).is_some() {
        let _ = changes.changed().await;
    }
}

/// `None` without a judge. The logs of the round that counts become the step's.
pub fn verdict(trial: &Trial) -> Result<Option<Verdict>> {
    let step = trial.journal.step(Clone::clone);
    let Some(judge) = &trial.step().verifier.judge else { return Ok(None) };
    let Some(last) = step.rounds.last() else { return Ok(None) };
    let best = result_of(&step.rounds, judge);
    let round = best.index.map_or(last, |index| &step.rounds[index]);
    let logs = trial.journal.dir.round_logs(step.name.as_deref(), &round.name());
    if logs.is_dir() {
        copy_tree(&logs, &trial.journal.step_folder().join("verifier"), &|place| !logs.join(place).is_symlink())?;
    }
    // A judge that never gave marks says nothing about the work.
    if step.rounds.iter().all(|round| round.marks().is_none()) {
        let error = last.grading.as_ref().and_then(|grading| grading.error.clone()).unwrap_or_default();
        return Ok(Some(Err(Exception::new(ExceptionType::VerifierStart, error))));
    }
    Ok(Some(Ok(rewards_of(best, judge))))
}
