//! Why one trial has its reward, on one screen.

use serde::Serialize;
use serde_json::{Value, json};

use super::evidence::Evidence;
use super::follow_up::{Repeat, next_commands};
use super::grader::GraderFiles;
use super::lines::Lines;
use super::progress::interim_rewards;
use super::reading::Reading;
use super::story;
use super::trial::Trial;
use super::{cost, export, format};
use crate::agent::trajectory::{Source, Step, ToolCall};
use crate::agent::{self, transcript};
use crate::checkpoint::Verb;
use crate::job::StoredJob;
use crate::record::{CheckpointRecord, End, Owner, PlannedTrial, TrialRecord, TrialStatus, headline};

const COMMANDS: usize = 5;
pub(super) const LINE_CHARS: usize = 160;
const MESSAGE_CHARS: usize = 300;
const LIST_ITEMS: usize = 8;

pub struct Explanation<'a> {
    pub(super) planned: &'a PlannedTrial,
    pub(super) trial: Trial,
    pub(super) grader: GraderFiles,
    /// Absent without a final checkpoint.
    pub(super) changes: Option<Changes>,
    pub(super) last_commands: Vec<String>,
    pub(super) last_message: Option<String>,
    /// Absent without a finding.
    repeat: Option<Repeat>,
    next: Vec<String>,
}

#[derive(Default, Serialize)]
pub(super) struct Changes {
    pub(super) added: usize,
    pub(super) changed: usize,
    pub(super) deleted: usize,
    /// The first few.
    paths: Vec<String>,
}

impl<'a> Explanation<'a> {
    /// `job_argument` is the job's folder as the user would type it.
    pub fn read(reading: &Reading, planned: &'a PlannedTrial, job_argument: &str) -> Self {
        let trial = reading.trial(planned);
        let Some(job) = reading.ours() else { return Self::of_harbor(planned, trial, job_argument) };
        let changes = changes(job, planned);
        let next = next_commands(&trial, planned, changes.is_some(), job_argument);
        let wakes = Vec::from_iter(trial.record.iter().flat_map(TrialRecord::wakes));
        let last_message = wakes.iter().rev().find_map(|wake| wake.last_message.clone());
        let last_commands = last_commands(job, planned, trial.record.as_ref());
        let repeat = Evidence::of(&trial).finding().map(|it| Repeat::of(it, job, planned, &trial, job_argument));
        Self { planned, grader: GraderFiles::of(&trial), changes, last_commands, last_message, repeat, next, trial }
    }

    fn of_harbor(planned: &'a PlannedTrial, trial: Trial, job_argument: &str) -> Self {
        let chapters = trial.dir.iter().flat_map(|dir| story::of_harbor(dir, &trial));
        let steps = Vec::from_iter(chapters.flat_map(|chapter| chapter.steps));
        let commands = Vec::from_iter(steps.iter().flat_map(|step| &step.tool_calls).map(ToolCall::input));
        let has_said = |step: &&Step| step.source == Source::Agent && !step.message.is_empty();
        Self {
            planned,
            grader: GraderFiles::of(&trial),
            changes: None,
            last_commands: last(&commands, COMMANDS),
            last_message: steps.iter().rfind(has_said).map(|step| step.message.clone()),
            repeat: None,
            next: vec![format!("lhtb-docker logs {job_argument} {}", format::quoted(&planned.name))],
            trial,
        }
    }

    pub fn json(&self) -> String {
        export::pretty(&self.document())
    }

    pub(super) fn document(&self) -> Value {
        let planned = self.planned;
        let trial = &self.trial;
        let evidence = Evidence::of(trial);
        let own = json!({
            "format": export::FORMAT,
            "trial": planned.name,
            "task": planned.task,
            "arm": planned.arm,
            "attempt": planned.attempt,
            "gradings": evidence.watches,
            "leaks": Vec::from_iter(trial.steps().iter().flat_map(|step| &step.leak)),
            "repeat": self.repeat.as_ref().and_then(Repeat::command),
            "end": self.end(),
            "fault": self.fault(),
            "last_commands": self.last_commands,
            "last_message": self.last_message,
            "grader_output": self.grader.last_lines,
            "failed_tests": self.grader.failed_tests,
            "changes": self.changes,
            "next": self.next,
        });
        export::with_results(trial, own)
    }

    pub fn text(&self) -> String {
        let planned = self.planned;
        let trial = &self.trial;
        let mut lines = Lines::default();
        lines
            .line(format!("{}: task {}, arm {}, attempt {}", planned.name, planned.task, planned.arm, planned.attempt));
        lines.gap();
        let evidence = Evidence::of(trial);
        let interim = Vec::from_iter(interim_rewards(trial).iter().map(|(_, reward)| format!("{reward:.2}")));
        let short = |text: &String| format::shortened(text, LINE_CHARS);
        let mut sections = vec![("Reward", vec![self.reward_words()])];
        sections.extend(evidence.sections());
        sections.extend([
            ("To repeat", self.repeat.iter().map(Repeat::words).collect()),
            ("Agent's end", Vec::from_iter(self.end().map(|end| self.end_words(end)))),
            ("Tests' time", Vec::from_iter(trial.tests_sec().map(|seconds| format::duration(Some(seconds))))),
            ("Time lost", trial.time_lost()),
            ("CPU pressure", Vec::from_iter(trial.cpu_pressure().map(format::percent))),
            ("Spend", Vec::from_iter(self.spend_words())),
            ("Exception", self.exception_lines(&evidence)),
            ("Notes", last(trial.notes(), 3).iter().map(short).collect()),
            ("Rounds", Vec::from_iter(trial.rounds())),
            ("Interim rewards", Vec::from_iter((!interim.is_empty()).then(|| latest(&interim, 16)))),
            ("Last commands", self.last_commands.iter().map(|command| format!("$ {}", short(command))).collect()),
            (
                "Last message",
                self.last_message.iter().map(|message| format::shortened(message, MESSAGE_CHARS)).collect(),
            ),
            ("Grader's output", self.grader.last_lines.iter().map(short).collect()),
            ("Failed tests", Vec::from_iter(self.failed_test_words())),
            ("Files", self.changes.iter().map(Changes::words).collect()),
            ("Hosts", trial.record.iter().flat_map(|record| format::hosts(&record.hosts)).collect()),
            ("Next", self.next.clone()),
        ]);
        for (label, section) in sections {
            for (index, line) in section.iter().enumerate() {
                lines.line(format!("{:<17}{line}", if index == 0 { label } else { "" }));
            }
        }
        lines.finish()
    }

    fn end(&self) -> Option<&End> {
        self.trial.steps().last()?.agent_end.as_ref()
    }

    fn fault(&self) -> Option<Owner> {
        Some(self.trial.exception.as_ref()?.owner())
    }

    fn exception_lines(&self, evidence: &Evidence) -> Vec<String> {
        let Some(failure) = &self.trial.exception else { return Vec::new() };
        let mut lines = vec![format!("{}, the {}'s fault", failure.class, format::words(failure.owner()))];
        // The evidence says the same, and more.
        if self.trial.is_void() && evidence.reason().is_some() {
            return lines;
        }
        let mut message = failure.message.lines().map(|line| format::shortened(line.trim(), 2 * LINE_CHARS));
        lines.extend(message.next());
        lines.extend(last(&Vec::from_iter(message), 6));
        lines
    }

    pub(super) fn failed_test_words(&self) -> Option<String> {
        let failed = &self.grader.failed_tests;
        (!failed.is_empty()).then(|| first(failed, failed.len()))
    }

    fn reward_words(&self) -> String {
        let trial = &self.trial;
        let others = Vec::from_iter(
            trial.rewards.iter().filter(|(key, _)| *key != "reward").map(|(key, value)| format!("{key:.40} {value}")),
        );
        let doubt = if trial.is_doubted() { ", doubted" } else { "" };
        match trial.status {
            TrialStatus::Graded if others.is_empty() => format!("{}{doubt}", format::reward(trial.reward)),
            TrialStatus::Graded => {
                format!("{} ({}){doubt}", format::reward(trial.reward), first(&others, others.len()))
            }
            TrialStatus::Error if trial.is_void() => match trial.void_rewards().and_then(headline) {
                Some(written) => format!("void, which counts as 0; the grader wrote {written:.4}"),
                None => "void, which counts as 0".to_owned(),
            },
            TrialStatus::Error => "none, which counts as 0".to_owned(),
            TrialStatus::Ungraded => "none: the job grades nothing".to_owned(),
            status => format!("none yet: the trial is {}", format::variant(status)),
        }
    }

    fn spend_words(&self) -> Option<String> {
        let Trial { spend, cost_basis, .. } = &self.trial;
        Some(format!("{}; {}", format::spend(*spend), cost::footnote(cost_basis, spend.unmetered)?))
    }

    fn end_words(&self, end: &End) -> String {
        let mut words = format::words(end.name());
        let detail = format::shortened(&end.detail, LINE_CHARS);
        if !detail.is_empty() {
            words += &format!(" ({detail})");
        }
        words += &format!(", after {}", format::duration(self.trial.agent_sec()));
        if let Some(wakes @ 1..) = self.trial.wakes() {
            words += &format!(" and {}", format::count(wakes, "wake"));
        }
        words
    }
}

impl Changes {
    fn words(&self) -> String {
        let Self { added, changed, deleted, paths } = self;
        match added + changed + deleted {
            0 => "the agent changed none".to_owned(),
            all => format!("{added} added, {changed} changed, {deleted} deleted: {}", first(paths, all)),
        }
    }
}

fn changes(job: &StoredJob, planned: &PlannedTrial) -> Option<Changes> {
    let work = job.work(planned, CheckpointRecord::FINAL).ok()?;
    let mut changes = Changes::default();
    for difference in work.differences().iter().filter(|it| !it.is_folder()) {
        *match difference.verb {
            Verb::Added => &mut changes.added,
            Verb::Changed => &mut changes.changed,
            Verb::Deleted => &mut changes.deleted,
        } += 1;
        if changes.paths.len() < LIST_ITEMS {
            changes.paths.push(difference.path().to_string_lossy().into_owned());
        }
    }
    Some(changes)
}

/// From the wakes' logs, because a record keeps only each wake's first commands.
fn last_commands(job: &StoredJob, planned: &PlannedTrial, record: Option<&TrialRecord>) -> Vec<String> {
    let Some(record) = record else { return Vec::new() };
    let arm = job.plan.arm(planned);
    let dir = job.dir.trial(&planned.name);
    let log_format = agent::of(arm).log_format();
    let mut commands = Vec::new();
    for (step, wake) in record.steps.iter().flat_map(|step| step.wakes().map(move |wake| (step, wake))).rev() {
        let logged = transcript::last_commands(&dir.wake(step.name.as_deref(), &wake.id), log_format, COMMANDS);
        commands.splice(..0, if logged.is_empty() { wake.commands.clone() } else { logged });
        if commands.len() >= COMMANDS {
            break;
        }
    }
    last(&commands, COMMANDS)
}

fn last(items: &[String], count: usize) -> Vec<String> {
    items[items.len().saturating_sub(count)..].to_vec()
}

fn latest(items: &[String], count: usize) -> String {
    format!("{}{}", if items.len() > count { "… " } else { "" }, last(items, count).join(" "))
}

/// The start of a list that has `length` items in all.
fn first(items: &[String], length: usize) -> String {
    let shown = Vec::from_iter(items.iter().take(LIST_ITEMS).map(|item| format::shortened(item, 80)));
    match length - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
