//! One trial on the page: its row in the table and its own view.

use super::Facts;
use super::provenance;
use super::timeline::{self, Timeline};
use crate::record::{CheckpointRecord, InterimGrading, Parent, Phase, StepRecord, TrialStatus, Wake};
use crate::report::chart::{Plane, Scale};
use crate::report::evidence::Evidence;
use crate::report::grader::GraderFiles;
use crate::report::job::Arm;
use crate::report::progress::{has_interim_rewards, progress};
use crate::report::score::SOLVED;
use crate::report::trial::Trial;
use crate::report::{Job, format};

pub struct TrialView<'a> {
    pub arm: &'a Arm,
    pub trial: &'a Trial,
    pub facts: Facts,
    pub timeline: Option<Timeline>,
    pub phases: Vec<PhaseView<'a>>,
    pub provenance: Facts,
    pub failed_tests: String,
    pub grader_output: String,
}

pub struct PhaseView<'a> {
    pub title: String,
    pub summary: String,
    pub wakes: Vec<WakeView<'a>>,
}

pub struct WakeView<'a> {
    pub record: &'a Wake,
    pub class: &'static str,
    pub summary: String,
}

impl<'a> TrialView<'a> {
    /// The grader's output gets at most `room` characters.
    pub fn new(job: &Job, arm: &'a Arm, trial: &'a Trial, room: usize) -> Self {
        let steps = trial.steps().iter();
        let phases = steps.flat_map(|step| step.phases.iter().map(move |it| PhaseView::new(step, it)));
        let timeline = Timeline::new(trial);
        let provenance = provenance::of_trial(job, trial);
        let GraderFiles { last_lines, failed_tests } = GraderFiles::of(trial);
        let output = last_lines.join("\n");
        let grader_output = output.chars().skip(output.chars().count().saturating_sub(room)).collect();
        let failed_tests = format::shortened(&failed_tests.join(", "), room);
        Self {
            arm,
            trial,
            facts: facts(trial),
            timeline,
            phases: phases.collect(),
            provenance,
            failed_tests,
            grader_output,
        }
    }

    /// The colour of the reward and the outcome.
    pub fn class(&self) -> &'static str {
        match (self.trial.status, self.trial.reward) {
            (_, Some(SOLVED..)) => "good",
            (TrialStatus::Graded, _) => "work",
            (TrialStatus::Error, _) => "bad",
            _ => "quiet",
        }
    }

    pub fn bar(&self) -> String {
        Scale::of_rewards([]).percent(self.trial.reward.unwrap_or_default())
    }

    pub fn notes(&self) -> Vec<String> {
        super::bounded(self.trial.notes())
    }

    /// Empty without interim gradings.
    pub fn sparkline(&self) -> String {
        let points = [vec![(0.0, 0.0)], progress(self.trial)].concat();
        let x = Scale::over(self.trial.agent_sec());
        let y = Scale::of_rewards(points.iter().map(|point| point.1));
        if has_interim_rewards(self.trial) { Plane { x, y }.steps(&points) } else { String::new() }
    }
}

fn facts(trial: &Trial) -> Facts {
    let mut facts = Facts::default();
    let failure = |class: &str, message: &str| format!("{class}: {message}");
    facts.add("Exception", trial.exception.as_ref().map(|it| failure(&it.class, &it.message)));
    for (label, lines) in Evidence::of(trial).sections() {
        facts.add(label, lines);
    }
    let Some(record) = &trial.record else { return facts };
    let ends = record.steps.iter().flat_map(|step| &step.agent_end).filter(|end| !end.detail.is_empty());
    facts.add("Agent's end", ends.map(|end| failure(&format::words(end.name()), &end.detail)));
    let rewards = record.steps.iter().flat_map(|step| step.rewards.iter().flatten().map(move |it| (step, it)));
    let others = rewards.filter(|(step, (key, _))| step.name.is_some() || *key != "reward");
    facts.add("Verifier's values", others.map(|(step, (key, value))| format!("{}{key} = {value}", prefix(step))));
    let timed = |it: &InterimGrading| {
        let outcome = it.error.clone().filter(|_| it.reward.is_none()).unwrap_or_else(|| format::reward(it.reward));
        format!("{}: {outcome}", format::duration(Some(it.at_sec)))
    };
    // Those in a regrade's record are of the old tests.
    if record.regrade.is_none() {
        facts.add("Timed gradings", record.steps.iter().flat_map(|step| &step.timed_gradings).map(timed));
    }
    facts.add("Rounds", trial.rounds());
    facts.add("Time lost", trial.time_lost());
    facts.add("CPU pressure", trial.cpu_pressure().map(format::percent));
    facts.add("Resumed", (record.resumes > 0).then(|| format::count(record.resumes as usize, "time")));
    let parent = |it: &Parent| {
        format!("{} of {} at {}, with the reward {}", it.trial, it.job, it.point, format::reward(it.reward))
    };
    facts.add("Parent", record.parent.as_ref().map(parent));
    let checkpoint = |it: &CheckpointRecord| format!("{}: {}", it.name, format::reward(it.reward));
    facts.add("Regraded checkpoints", trial.regraded_checkpoints().map(checkpoint));
    let earlier = record.earlier_attempts.iter().map(|attempt| &attempt.exception);
    facts.add("Earlier attempts", earlier.map(|it| failure(&it.exception_type, &it.exception_message)));
    facts
}

fn prefix(step: &StepRecord) -> String {
    step.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default()
}

fn joined<const N: usize>(parts: [Option<String>; N]) -> String {
    format::joined(parts, " · ")
}

impl<'a> PhaseView<'a> {
    fn new(step: &StepRecord, phase: &'a Phase) -> Self {
        let grading = phase.grading.as_ref().map(|grading| match (grading.reward, &grading.error) {
            (None, Some(error)) => format!("no reward: {}", format::shortened(error, 100)),
            (reward, _) => format!("reward {}", format::reward(reward)),
        });
        let summary = joined([
            Some(format!("from {}", format::duration(Some(phase.started_sec)))),
            phase.end.as_ref().map(|end| format::words(end.name())),
            phase.oom_kills.filter(|kills| *kills > 0).map(|kills| format!("{kills} killed for lack of memory")),
            grading,
        ]);
        let wakes = phase.wakes.iter().map(WakeView::new).collect();
        Self { title: format!("{}Phase {}", prefix(step), phase.number), summary, wakes }
    }
}

impl<'a> WakeView<'a> {
    fn new(wake: &'a Wake) -> Self {
        let summary = joined([
            wake.planning.then(|| "planning".to_owned()),
            Some(format::words(wake.outcome)),
            wake.provider_failure.map(|failure| format!("provider: {}", format::words(failure))),
            wake.refusal.map(|refusal| format!("refused: {}", format::words(refusal))),
            wake.span.seconds().map(|seconds| format::duration(Some(seconds))),
            Some(format::count(wake.tool_calls as usize, "tool call")),
            (wake.usage.total() > 0).then(|| format!("{} tokens", format::tokens(wake.usage.total()))),
        ]);
        Self { record: wake, class: timeline::wake_kind(wake.outcome).0, summary }
    }
}
