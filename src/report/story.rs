//! All that a trial's agent did, with each grading in its place.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::job::{Arm, Job};
use super::trial::Trial;
use super::{format, grader};
use crate::agent;
use crate::agent::trajectory::{self, Step, Trajectories};
use crate::config::Pricing;
use crate::record::{InterimGrading, StepRecord, Time, TrialDir, TrialRecord, headline};
use crate::sandbox::paths::SOLUTION_LOG;

const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// Of one step of the task.
pub struct Chapter {
    pub name: Option<String>,
    pub steps: Vec<Step>,
    /// The oracle's.
    pub solution_output: String,
    /// By their times.
    pub gradings: Vec<Grading>,
    /// Why there are no steps.
    pub fault: Option<String>,
}

pub struct Grading {
    /// Such as `grading after phase 2`.
    pub title: String,
    pub at: Option<Time>,
    pub outcome: String,
    logs: PathBuf,
    trial: TrialDir,
}

pub fn chapters(job: &Job, arm: &Arm, trial: &Trial) -> Vec<Chapter> {
    let Some(dir) = &trial.dir else { return Vec::new() };
    let Some(record) = &trial.record else { return of_harbor(dir, trial) };
    let pricing = &Pricing::new(&job.experiment, &arm.settings);
    let trajectories = Trajectories { dir, record, pricing, log_format: agent::of(&arm.settings).log_format() };
    let chapter = |(step, steps): (&StepRecord, Vec<Step>)| Chapter {
        steps,
        gradings: gradings(dir, record, step),
        ..Chapter::empty(dir, step.name.clone())
    };
    record.steps.iter().zip(trajectories.read()).map(chapter).collect()
}

pub fn of_harbor(dir: &TrialDir, trial: &Trial) -> Vec<Chapter> {
    let mut folders = Vec::from_iter(dir.0.join("steps").read_dir().into_iter().flatten().flatten());
    let names = trial.step_names.iter();
    folders.sort_by_key(|it| (names.clone().position(|name| it.file_name() == **name), it.file_name()));
    let mut names = Vec::from_iter(folders.iter().map(|it| Some(it.file_name().to_string_lossy().into_owned())));
    if names.is_empty() {
        names.push(None);
    }
    let chapter = |name: Option<String>| {
        let folder = dir.step(name.as_deref());
        let logs = folder.join("verifier");
        let reward = crate::grading::read_rewards(&logs).ok().as_ref().and_then(headline);
        let last = logs.is_dir().then(|| Grading::new("final grading".into(), None, outcome(reward, None), logs, dir));
        let chapter = Chapter { gradings: Vec::from_iter(last), ..Chapter::empty(dir, name) };
        match trajectory::read_file(&folder) {
            Ok(steps) => Chapter { steps, ..chapter },
            Err(error) => Chapter { fault: Some(error.to_string()), ..chapter },
        }
    };
    names.into_iter().map(chapter).collect()
}

impl Chapter {
    fn empty(dir: &TrialDir, name: Option<String>) -> Self {
        let solution_output = text_within(dir, &dir.step(name.as_deref()).join("agent").join(SOLUTION_LOG));
        Self { name, steps: Vec::new(), solution_output, gradings: Vec::new(), fault: None }
    }
}

impl Grading {
    fn new(title: String, at: Option<Time>, outcome: String, logs: PathBuf, trial: &TrialDir) -> Self {
        Self { title, at, outcome, logs, trial: trial.clone() }
    }

    /// What the tests printed.
    pub fn output(&self) -> String {
        text_within(&self.trial, &self.logs.join(grader::OUTPUT))
    }
}

fn gradings(dir: &TrialDir, record: &TrialRecord, step: &StepRecord) -> Vec<Grading> {
    let name = step.name.as_deref();
    let interim = |title, it: &InterimGrading, logs| {
        Grading::new(title, Some(it.span.started_at), outcome(it.reward, it.error.as_deref()), logs, dir)
    };
    let mut all = Vec::new();
    // The interim gradings in a regrade's record are those of the old tests.
    if record.regrade.is_none() {
        for phase in &step.phases {
            if let Some(grading) = &phase.grading {
                let title = format!("grading after phase {}", phase.number);
                all.push(interim(title, grading, dir.interim_logs(name, phase.number)));
            }
        }
        for (grading, number) in step.timed_gradings.iter().zip(1..) {
            all.push(interim(format!("timed grading {number}"), grading, dir.timed_logs(name, number)));
        }
    }
    for round in &step.rounds {
        let Some(grading) = &round.grading else { continue };
        let outcome = outcome(grading.reward, grading.error.as_deref());
        all.push(Grading::new(round.name(), Some(round.taken_at), outcome, dir.round_logs(name, &round.name()), dir));
    }
    all.sort_by_key(|grading| grading.at);
    if let Some(span) = step.verifier {
        let error = step.exception.as_ref().map(|exception| exception.exception_message.as_str());
        let outcome = outcome(step.rewards.as_ref().and_then(headline), error);
        all.push(Grading::new(
            "final grading".into(),
            Some(span.started_at),
            outcome,
            dir.step(name).join("verifier"),
            dir,
        ));
    }
    all
}

fn outcome(reward: Option<f64>, error: Option<&str>) -> String {
    match (reward, error) {
        (Some(_), _) => format!("reward {}", format::reward(reward)),
        (None, Some(error)) => format!("no reward: {}", format::shortened(error, 300)),
        (None, None) => "no reward".to_owned(),
    }
}

/// A container wrote it, so it may be a link or a pipe.
fn text_within(dir: &TrialDir, path: &Path) -> String {
    let read = || {
        let real = path.canonicalize().ok().filter(|real| real.is_file())?;
        if !real.starts_with(dir.0.canonicalize().ok()?) {
            return None;
        }
        let mut bytes = Vec::new();
        std::fs::File::open(real).ok()?.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    read().unwrap_or_default()
}
