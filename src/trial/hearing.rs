//! All that an agent is told of its rounds. What its arm's feedback does not allow stays out.

use super::Trial;
use crate::config::Feedback;
use crate::grading::{Report, judges_report};
use crate::record::{Round, RoundKind, result_of};
use crate::task::{Best, Marks};

const MAX_NAMED_FAILURES: usize = 20;
/// A message to a warden has a limit.
const MAX_ANSWER_CHARS: usize = 200_000;

/// What follows the instruction of a task that takes submissions.
pub fn briefing(trial: &Trial) -> Option<String> {
    if !trial.takes_submissions() {
        return None;
    }
    let sampling = &trial.job.experiment.sampling;
    let paths = Vec::from_iter(trial.step().artifacts.iter().map(|it| format!("`{}`", it.source))).join(", ");
    let answer = match trial.feedback() {
        Feedback::Native => {
            "It waits for the judge, and prints the score, the pass rate and what failed. `--details` shows each check."
        }
        Feedback::BestOnly => "You are told whenever your work is your best so far, and nothing else.",
        Feedback::Blind => "You are told nothing of any score.",
    };
    let has_samples = trial.journal.step(|step| step.sample_interval_sec.is_some());
    let lines = [
        Some(format!("A judge scores your work. It gets only these paths of the working directory: {paths}.")),
        Some(format!(
            "`sforge-submit` hands them in, and `sforge-submit --list` shows what you have handed in. {answer}"
        )),
        sampling.max_submissions.map(|most| format!("You have {most} submissions in all.")),
        sampling.cooldown.map(|time| format!("Two submissions must be {} seconds apart.", time.as_secs_f64())),
        has_samples
            .then(|| "They are also judged from time to time without your asking, so keep them working.".to_owned()),
        Some("Your best result counts, and a worse one costs nothing. Use all your time to improve it.".to_owned()),
        trial.task.is_offline().then(|| "There is no internet.".to_owned()),
    ];
    Some(Vec::from_iter(lines.into_iter().flatten()).join("\n"))
}

pub fn refusal(trial: &Trial) -> Option<String> {
    let sampling = &trial.job.experiment.sampling;
    trial.journal.step(|step| {
        let made = step.rounds_of(RoundKind::Submission).count();
        if sampling.max_submissions.is_some_and(|most| made >= most) {
            return Some(format!("Nothing was handed in: all {made} submissions are used up.\n"));
        }
        let last = step.rounds_of(RoundKind::Submission).next_back()?;
        let wait = last.at_sec + sampling.cooldown?.as_secs_f64() - step.spent_sec;
        (wait > 0.0).then(|| format!("Nothing was handed in: the cooldown lasts {} more seconds.\n", wait.ceil()))
    })
}

/// To the submission with this index. `None` while it waits for the judge.
pub fn answer(trial: &Trial, index: usize, shows_each_check: bool) -> Option<String> {
    let step = trial.journal.step(Clone::clone);
    let round = &step.rounds[index];
    let judge = step.judge.as_ref()?;
    let left = trial.job.experiment.sampling.max_submissions.map(|most| most.saturating_sub(round.number));
    let left = left.map(|left| format!(" {left} submissions are left.")).unwrap_or_default();
    let mut lines = vec![format!("{} is handed in.{left}", round.name())];
    match trial.feedback() {
        Feedback::Blind => {}
        _ if round.grading.is_none() => return None,
        Feedback::BestOnly if result_of(&step.rounds, judge).index == Some(index) => {
            lines.push("It is your best so far.".to_owned())
        }
        Feedback::BestOnly => {}
        Feedback::Native if round.marks().is_none() => lines.push("The judge could not score it.".to_owned()),
        Feedback::Native => {
            let logs = trial.journal.dir.round_logs(step.name.as_deref(), &round.name());
            lines.extend(in_words(&judges_report(judge, &logs), shows_each_check));
        }
    }
    Some(lines.join("\n").chars().take(MAX_ANSWER_CHARS).chain(['\n']).collect())
}

fn in_words(report: &Report, shows_each_check: bool) -> Vec<String> {
    let mut lines = vec![marks_in_words(report.marks)];
    if report.total > 0 {
        lines.push(format!("Passed: {} of {}", report.passed, report.total));
    }
    lines.extend(report.summary.iter().map(|summary| format!("Summary: {summary:.4096}")));
    lines.extend(report.metrics.iter().map(|(name, value)| format!("{name}: {value}")));
    let failed = Vec::from_iter(report.checks.iter().filter(|check| !check.has_passed()));
    lines.extend(failed.iter().take(MAX_NAMED_FAILURES).map(|check| format!("Failed: {}", check.name)));
    if failed.len() > MAX_NAMED_FAILURES {
        lines.push(format!("And {} more", failed.len() - MAX_NAMED_FAILURES));
    }
    if !shows_each_check {
        return lines;
    }
    for check in &report.checks {
        let message = check.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        lines.push(format!("[{}] {}{message}", check.status, check.name));
    }
    lines
}

fn marks_in_words(Marks { pass_rate, score, valid }: Marks) -> String {
    let finite = Best { score, ..Best::default() }.finite_score().map(|score| score.to_string());
    let score = score.map(|_| format!(", score: {}", finite.as_deref().unwrap_or("infinite"))).unwrap_or_default();
    format!("Pass rate: {:.1}%{score}{}", 100.0 * pass_rate, if valid { "" } else { ", not valid" })
}

/// Samples are no part of it.
pub fn list(trial: &Trial) -> String {
    let step = trial.journal.step(Clone::clone);
    let submissions = Vec::from_iter(step.rounds_of(RoundKind::Submission).cloned());
    let is_native = trial.feedback() == Feedback::Native;
    let best = step.judge.as_ref().and_then(|judge| result_of(&submissions, judge).index).filter(|_| is_native);
    let mut text = format!("Submissions: {}\n", submissions.len());
    for (index, round) in submissions.iter().enumerate() {
        let marks = round.marks().filter(|_| is_native).map(marks_in_words).unwrap_or_default();
        let remark = if best == Some(index) { " (the best)" } else { "" };
        text += format!("{} after {:.0} seconds. {marks}{remark}", round.name(), round.at_sec).trim_end();
        text.push('\n');
    }
    text
}

pub fn news(sample: &Round) -> String {
    format!("Your work as it stood after {:.0} seconds is your best so far.", sample.at_sec)
}
