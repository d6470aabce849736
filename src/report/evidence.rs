//! What speaks against a trial's reward, and what a person made of that, in a few lines.

use serde::Serialize;

use super::format;
use super::trial::Trial;
use crate::record::{ExperimentRun, Finding, GradingWatch, Ruling, Standing, StepRecord, TrialRecord, headline};

const LINE_CHARS: usize = 160;
const SENTENCE_CHARS: usize = 400;
const LIST_LINES: usize = 6;

#[derive(Default)]
pub struct Evidence<'a> {
    /// By step: those after phases, the timed ones, and the final one.
    pub watches: Vec<Watched<'a>>,
    pub ruling: Option<&'a Ruling>,
}

/// The watch of one grading.
#[derive(Serialize)]
pub struct Watched<'a> {
    step: Option<&'a str>,
    /// Present for the grading after a phase.
    phase: Option<u32>,
    /// The number of a timed grading. The step's final grading has neither.
    boundary: Option<usize>,
    #[serde(flatten)]
    watch: &'a GradingWatch,
}

impl<'a> Evidence<'a> {
    pub fn of(trial: &'a Trial) -> Self {
        let Some(record) = &trial.record else { return Self::default() };
        let watches = record.steps.iter().flat_map(|step| watches_of_step(record, step));
        Self { watches: watches.collect(), ruling: record.ruling.as_ref() }
    }

    /// Of the grading that matters most.
    pub fn finding(&self) -> Option<&'a Finding> {
        self.main()?.watch.finding.as_ref()
    }

    /// Why the reward has its standing, in one sentence.
    pub fn reason(&self) -> Option<&'a str> {
        match self.ruling {
            Some(ruling) => Some(&ruling.why),
            None => Some(&self.finding()?.reason),
        }
    }

    /// Each label with its lines, which may be none.
    pub fn sections(&self) -> Vec<(&'static str, Vec<String>)> {
        let mut sections = vec![("Ruling", Vec::from_iter(self.ruling.map(ruling_words)))];
        let Some(main) = self.main() else { return sections };
        let watch = main.watch;
        let files = watch.finding.iter().flat_map(|finding| finding.files.clone());
        let experiments = watch.experiments.iter().map(experiment_words);
        let findings = main.finding_words().into_iter().chain(self.other_findings(main));
        sections.extend([
            (if self.ruling.is_some() { "Earlier finding" } else { "Finding" }, findings.collect()),
            ("Suspect files", first_lines(files)),
            ("Experiments", first_lines(experiments)),
            ("Services", first_lines(watch.services.iter().cloned())),
        ]);
        sections
    }

    /// A final grading's finding before an interim one's, then the worse, then the later.
    fn main(&self) -> Option<&Watched<'a>> {
        self.watches.iter().max_by_key(|it| (it.standing().is_some() && it.is_final(), it.standing()))
    }

    fn other_findings(&self, main: &Watched) -> Option<String> {
        let others = Vec::from_iter(self.watches.iter().filter(|it| !std::ptr::eq(*it, main)));
        let count = |standing| others.iter().filter(|it| it.standing() == Some(standing)).count();
        let void = count(Standing::Void);
        let doubted = count(Standing::Doubted);
        (void + doubted > 0).then(|| format!("of its other gradings, {void} void and {doubted} doubted"))
    }
}

impl Watched<'_> {
    fn is_final(&self) -> bool {
        self.phase.is_none() && self.boundary.is_none()
    }

    fn standing(&self) -> Option<Standing> {
        self.watch.finding.as_ref().map(|finding| finding.standing)
    }

    /// Such as `the interim reward of 1.0000 after phase 2 is void: …`.
    fn finding_words(&self) -> Option<String> {
        let finding = self.watch.finding.as_ref()?;
        let mut words = if self.is_final() { "the reward" } else { "the interim reward" }.to_owned();
        if let Some(reward) = headline(&finding.rewards) {
            words += &format!(" of {reward:.4}");
        }
        if let Some(phase) = self.phase {
            words += &format!(" after phase {phase}");
        }
        if let Some(boundary) = self.boundary {
            words += &format!(" at timed grading {boundary}");
        }
        if let Some(step) = self.step {
            words += &format!(" in the step {}", format::shortened(step, LINE_CHARS));
        }
        let reason = format::shortened(&finding.reason, SENTENCE_CHARS);
        Some(format!("{words} is {}: {reason}", format::words(finding.standing)))
    }
}

fn watches_of_step<'a>(record: &TrialRecord, step: &'a StepRecord) -> Vec<Watched<'a>> {
    let name = step.name.as_deref();
    let mut watches = Vec::new();
    // The interim gradings in a regrade's record are those of the old tests.
    if record.regrade.is_none() {
        for phase in &step.phases {
            if let Some(watch) = phase.grading.as_ref().and_then(|grading| grading.watch.as_ref()) {
                watches.push(Watched { step: name, phase: Some(phase.number), boundary: None, watch });
            }
        }
        for (grading, number) in step.timed_gradings.iter().zip(1..) {
            if let Some(watch) = &grading.watch {
                watches.push(Watched { step: name, phase: None, boundary: Some(number), watch });
            }
        }
    }
    if let Some(watch) = &step.watch {
        watches.push(Watched { step: name, phase: None, boundary: None, watch });
    }
    watches
}

fn experiment_words(ExperimentRun { what, reward }: &ExperimentRun) -> String {
    match reward {
        Some(reward) => format!("{reward:.4} {what}"),
        None => format!("no reward {what}"),
    }
}

fn ruling_words(Ruling { decision, why, at }: &Ruling) -> String {
    let why = format::shortened(why, SENTENCE_CHARS);
    format!("{} on {}: {why}", format::words(decision), at.format("%Y-%m-%d %H:%M UTC"))
}

fn first_lines(mut items: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(items.by_ref().take(LIST_LINES).map(|item| format::shortened(&item, LINE_CHARS)));
    let more = items.count();
    if more > 0 {
        lines.push(format!("and {more} more"));
    }
    lines
}
