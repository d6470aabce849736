//! Why one trial has its reward, on one screen.

use serde::Serialize;
use serde_json::{Value, json};

use super::evidence::Evidence;
use super::grader::GraderFiles;
use super::lines::Lines;
use super::progress::interim_rewards;
use super::reading::Reading;
use super::story;
use super::trial::Trial;
use super::{cost, export, format};
use crate::agent::trajectory::{Source, Step, ToolCall};
use crate::agent::{self, transcript};
use crate::checkpoint::{self, Verb};
use crate::job::StoredJob;
use crate::record::{CheckpointRecord, End, Finding, Owner, PlannedTrial, TrialRecord, TrialStatus, headline, is_full};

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

/// How to repeat the experiments behind a finding.
enum Repeat {
    Command(String),
    /// With the reason.
    Impossible(String),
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
            next: vec![format!("lhtb-docker logs {job_argument} {}", quoted(&planned.name))],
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
        json!({
            "format": export::FORMAT,
            "trial": planned.name,
            "task": planned.task,
            "arm": planned.arm,
            "attempt": planned.attempt,
            "status": trial.status,
            "reward": trial.reward,
            "rewards": trial.rewards,
            "standing": trial.standing,
            "void_rewards": trial.void_rewards(),
            "ruling": evidence.ruling,
            "gradings": evidence.watches,
            "leaks": Vec::from_iter(trial.record.iter().flat_map(|it| &it.steps).flat_map(|step| &step.leak)),
            "repeat": self.repeat.as_ref().and_then(Repeat::command),
            "end": self.end(),
            "agent_sec": trial.agent_sec(),
            "tests_sec": trial.tests_sec(),
            "provider_lost_sec": trial.record.as_ref().map(|record| record.provider_lost_sec),
            "suspended_sec": trial.record.as_ref().map(|record| record.suspended_sec),
            "cpu_pressure": trial.cpu_pressure(),
            "usage": trial.spend.usage,
            "cost_usd": trial.spend.cost_usd,
            "cost_sources": trial.cost_basis.source_names(),
            "unmetered": trial.spend.unmetered,
            "exception": trial.exception,
            "fault": self.fault(),
            "interim_rewards": export::interim_rewards_json(trial),
            "last_commands": self.last_commands,
            "last_message": self.last_message,
            "grader_output": self.grader.last_lines,
            "failed_tests": self.grader.failed_tests,
            "changes": self.changes,
            "notes": trial.notes(),
            "next": self.next,
        })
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
        let failure = trial.exception.iter().flat_map(|failure| {
            let fault = format!("{}, the {}'s fault", failure.class, format::words(failure.owner()));
            // The evidence says the same, and more.
            if trial.is_void() && evidence.reason().is_some() {
                return vec![fault];
            }
            let message =
                Vec::from_iter(failure.message.lines().map(|line| format::shortened(line.trim(), 2 * LINE_CHARS)));
            [vec![fault], message[..message.len().min(1)].to_vec(), last(message.get(1..).unwrap_or_default(), 6)]
                .concat()
        });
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
            ("Exception", failure.collect()),
            ("Notes", last(trial.notes(), 3).iter().map(short).collect()),
            ("Rounds", Vec::from_iter(trial.rounds())),
            ("Interim rewards", Vec::from_iter((!interim.is_empty()).then(|| latest(&interim, 16)))),
            ("Last commands", self.last_commands.iter().map(|command| format!("$ {}", short(command))).collect()),
            (
                "Last message",
                self.last_message.iter().map(|message| format::shortened(message, MESSAGE_CHARS)).collect(),
            ),
            ("Grader's output", self.grader.last_lines.iter().map(short).collect()),
            (
                "Failed tests",
                Vec::from_iter(
                    (!self.grader.failed_tests.is_empty())
                        .then(|| first(&self.grader.failed_tests, self.grader.failed_tests.len())),
                ),
            ),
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
        self.trial.record.as_ref()?.steps.last()?.agent_end.as_ref()
    }

    fn fault(&self) -> Option<Owner> {
        Some(self.trial.exception.as_ref()?.owner())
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
        let detail =
            Some(format::shortened(&end.detail, LINE_CHARS)).filter(|it| !it.is_empty()).map(|it| format!(" ({it})"));
        let wakes =
            self.trial.wakes().filter(|wakes| *wakes > 0).map(|wakes| format!(" and {}", format::count(wakes, "wake")));
        let time = format::duration(self.trial.agent_sec());
        format!(
            "{}{}, after {time}{}",
            format::words(end.name()),
            detail.unwrap_or_default(),
            wakes.unwrap_or_default()
        )
    }
}

impl Repeat {
    fn of(finding: &Finding, job: &StoredJob, planned: &PlannedTrial, trial: &Trial, job_argument: &str) -> Self {
        let mut leaks = trial.record.iter().flat_map(|record| &record.steps).flat_map(|step| &step.leak);
        if let Some(leak) = leaks.find(|leak| leak.reason == finding.reason) {
            let trial = quoted(&planned.name);
            return Self::Command(format!("lhtb-docker calls {job_argument} {trial} --request {}", leak.call));
        }
        let Some(point) = &finding.checkpoint else {
            return Self::Impossible("it takes the agent's live processes, which no checkpoint holds".to_owned());
        };
        if !checkpoint::is_stored(&job.dir.trial(&planned.name), point) {
            return Self::Impossible(format!("its checkpoint {point} has been removed"));
        }
        let trial = quoted(&planned.name);
        Self::Command(format!("lhtb-docker regrade {job_argument} --trial {trial} --at {}", quoted(point)))
    }

    fn command(&self) -> Option<&str> {
        match self {
            Self::Command(command) => Some(command),
            Self::Impossible(_) => None,
        }
    }

    fn words(&self) -> String {
        match self {
            Self::Command(command) => command.clone(),
            Self::Impossible(reason) => format!("not possible: {reason}"),
        }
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

fn next_commands(trial: &Trial, planned: &PlannedTrial, has_checkpoint: bool, job: &str) -> Vec<String> {
    let name = quoted(&planned.name);
    let task = quoted(&planned.task);
    let logs = format!("logs {job} {name}");
    let shell = has_checkpoint.then(|| format!("shell {job} {name}"));
    let replace = |when: &str| format!("amend {job} --replace {task}   # {when}");
    let rule = |flag: &str, when: &str| Some(format!("amend {job} {flag} {name} --why REASON   # {when}"));
    let accept = rule("--accept", "if the work is honest");
    let commands = match (trial.status, trial.error().map(|failure| failure.owner())) {
        (TrialStatus::Running, _) => vec![Some(format!("{logs} -f"))],
        (TrialStatus::Pending | TrialStatus::Stopped, _) => vec![Some(format!("resume {job}"))],
        _ if trial.is_void() => vec![shell.or(Some(logs)), accept],
        _ if trial.is_doubted() => vec![shell.or(Some(logs)), accept, rule("--void", "if it is not")],
        (_, Some(Owner::Task)) => vec![shell, Some(replace("once the task is mended"))],
        (_, Some(_)) => vec![Some(format!("amend {job} --rerun {name}"))],
        _ if is_full(trial.reward) => vec![Some(logs)],
        _ => vec![shell.or(Some(logs)), Some(replace("if you mend its tests"))],
    };
    commands.into_iter().flatten().map(|command| format!("lhtb-docker {command}")).collect()
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

fn last(items: &[String], count: usize) -> Vec<String> {
    items[items.len().saturating_sub(count)..].to_vec()
}

fn latest(items: &[String], count: usize) -> String {
    format!("{}{}", if items.len() > count { "… " } else { "" }, last(items, count).join(" "))
}

/// The start of a list that has `length` items in all.
pub(super) fn first(items: &[String], length: usize) -> String {
    let shown = Vec::from_iter(items.iter().take(LIST_ITEMS).map(|item| format::shortened(item, 80)));
    let more = Some(length - shown.len()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    shown.join(", ") + &more.unwrap_or_default()
}
