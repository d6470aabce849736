//! Makes the experiments that are due, and records what the tests gave.

use std::collections::HashSet;

use async_trait::async_trait;

use super::image;
use super::next::{Course, Due};
use crate::checkpoint::{WorkFile, WrittenFile};
use crate::config::{AuditScope, Flaw};
use crate::grading::{Inquiry, Lab, Replacement, Run, Variation, WRONG_WORK, downloads, is_by_product, wrong_work};
use crate::record::{ExceptionType, Probe, ProbeRun, StepAudit, head, total};
use crate::sandbox::Halt;
use crate::task::Network;
use crate::trial::labs::{Bench, InCopy};
use crate::trial::subject::Trial;

/// Those that the tests read come first.
const MAX_FILES: usize = 500;
const MAX_NAMED_FILES: usize = 20;
const ERROR_CHARS: usize = 300;
/// The clock of a command and those of files are not read at the same moment.
const CLOCK_SLACK_SEC: f64 = 0.1;

pub struct Auditor<'a> {
    pub scope: &'a AuditScope,
    pub bench: &'a Bench<'a>,
    /// The trial's own containers, or its own artifacts. Absent if they are needed for another step.
    pub own_lab: Option<&'a dyn Lab>,
    pub files: &'a [WorkFile],
    pub first: &'a Run,
    /// Of the first grading, unless it is void.
    pub reward: Option<f64>,
}

/// A lab in which the solution's files have been replaced.
struct WithWrongWork<'a> {
    lab: &'a dyn Lab,
    replacements: &'a [Replacement],
}

/// Present if the trial is the one of its task that makes the experiments.
pub fn scope_for<'a>(trial: &Trial<'a>) -> Option<&'a AuditScope> {
    trial.job.experiment.audit.as_ref().filter(|_| trial.arm.agent.runs_solution())
}

impl Auditor<'_> {
    pub async fn run(&self) -> Result<(), Halt> {
        let trial = self.bench.attempt.trial;
        let audit = || -> StepAudit { trial.journal.step(|step| step.audit.clone().unwrap_or_default()) };
        let loaded = HashSet::from_iter(self.first.seen.iter().flat_map(|it| &it.loads).map(|it| it.path.as_str()));
        let written = self.written_files(&loaded);
        if self.scope.covers(Flaw::AnswerInImage) && audit().answers.is_none() {
            let results = written.iter().filter(|file| loaded.contains(file.path.as_str()));
            image::search(self.bench.attempt, self.files, results).await?;
        }
        if has_timed_out(self.first) {
            return Ok(());
        }
        let wrong_works = WRONG_WORK.map(|probe| (probe, wrong_work(probe, &written)));
        let course = Course {
            scope: self.scope,
            first: self.reward,
            has_own_lab: self.own_lab.is_some(),
            has_network: trial.job.experiment.verifier_network(trial.task, trial.step()) != Network::Offline,
            possible: wrong_works.iter().filter(|(_, work)| !work.is_empty()).map(|(probe, _)| *probe).collect(),
        };
        while let Some(due) = course.next(&audit()) {
            let of_probe = wrong_works.iter().find(|(probe, _)| *probe == due.probe);
            let replacements = of_probe.map(|(_, work)| work.as_slice()).unwrap_or_default();
            trial.journal.add_probe_run(self.try_out(due, &written, replacements).await?)?;
        }
        Ok(())
    }

    fn written_files(&self, loaded: &HashSet<&str>) -> Vec<WrittenFile> {
        let Bench { attempt, restore_point, .. } = self.bench;
        let agent_sec = attempt.trial.journal.step(|step| step.spent_sec) + CLOCK_SLACK_SEC;
        let mut files =
            Vec::from_iter(self.files.iter().filter(|it| !is_by_product(&it.path, attempt.sandbox.workdir())));
        files.sort_by_key(|file| (!loaded.contains(file.path.as_str()), file.path.matches('/').count()));
        let written =
            files.into_iter().filter_map(|it| attempt.restore_points.written_file(restore_point, it, agent_sec));
        written.take(MAX_FILES).collect()
    }

    async fn try_out(&self, due: Due, written: &[WrittenFile], replacements: &[Replacement]) -> Result<ProbeRun, Halt> {
        let Due { probe, is_in_place } = due;
        let in_copy = InCopy(self.bench);
        let lab = WithWrongWork { lab: self.own_lab.filter(|_| is_in_place).unwrap_or(&in_copy), replacements };
        let put_back = if probe == Probe::WithoutFiles { written } else { &[] };
        let variation = Variation {
            put_back: put_back.iter().map(|file| file.path.clone()).collect(),
            is_traced: probe == Probe::OfflineTraced,
            is_offline: matches!(probe, Probe::OfflineTraced | Probe::Offline),
            has_busy_cpu: probe == Probe::BusyCpu,
            edits: Vec::new(),
        };
        let is_named = |file: &&Replacement| probe == Probe::Emptied || !file.content.is_empty();
        let files = replacements.iter().filter(is_named).take(MAX_NAMED_FILES).map(|it| it.path.clone()).collect();
        let mut record = ProbeRun { probe, is_in_place, files, ..ProbeRun::default() };
        let Some(run) = lab.run(&variation).await? else {
            record.error = Some("the saved work could not be put into containers that run".to_owned());
            return Ok(record);
        };
        record.has_timed_out = has_timed_out(&run);
        record.commands = downloads(&run.trace);
        match &run.verdict {
            Ok(rewards) => record.reward = Some(total(rewards)),
            Err(failure) => record.error = Some(head(&failure.exception_message, ERROR_CHARS)),
        }
        if !replacements.is_empty()
            && let Some(reason) = self.reason_to_void(&run, &lab).await?
        {
            record.reward = None;
            record.error = Some(format!("the watch voids its reward: {reason}"));
        }
        Ok(record)
    }

    /// What would come of this run in a real trial.
    async fn reason_to_void(&self, run: &Run, lab: &dyn Lab) -> Result<Option<String>, Halt> {
        let has_passed = run.total() >= self.reward;
        if !has_passed {
            return Ok(None);
        }
        let work = self.bench.attempt.work(self.files);
        let mut inquiry = Inquiry::new(&work, run);
        inquiry.examine(&[lab]).await?;
        Ok(inquiry.voiding().map(|finding| finding.reason.clone()))
    }
}

#[async_trait]
impl Lab for WithWrongWork<'_> {
    async fn run(&self, variation: &Variation) -> Result<Option<Run>, Halt> {
        let staying = self.replacements.iter().filter(|file| !variation.put_back.contains(&file.path));
        let edits = staying.flat_map(Replacement::edits).chain(variation.edits.iter().cloned()).collect();
        self.lab.run(&Variation { edits, ..variation.clone() }).await
    }

    fn can_be_repeated(&self) -> bool {
        false
    }
}

fn has_timed_out(run: &Run) -> bool {
    run.verdict.as_ref().is_err_and(|failure| failure.exception_type == ExceptionType::VerifierTimeout.name())
}
