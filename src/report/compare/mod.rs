//! Arms set against a baseline, task by task.

mod differences;
mod entry;
mod forks;
pub mod output;
mod paired;
mod pool;

pub use entry::Entry;
pub use forks::pool_forks;
pub use paired::{Pair, Paired};
pub use pool::pool_equal_arms;

use super::job::{Job, NamedArm};
use super::score::{self, Score};
use super::{format, statistics};
use crate::error::{Error, Result};

pub struct Comparison<'a> {
    /// The baseline comes first.
    pub entries: Vec<Entry<'a>>,
    /// One for each entry after the first.
    pub paired: Vec<Paired>,
    pub warnings: Vec<String>,
    is_by_point: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(jobs: &'a [Job], baseline: Option<&str>) -> Result<Self> {
        let is_by_point = forks::share_points(jobs);
        let mut entries = entries(jobs, is_by_point);
        if entries.len() < 2 {
            return Err(Error::input("there is only one arm, and nothing to compare it with")
                .hint("name two jobs, or one job with several agents"));
        }
        if let Some(name) = baseline {
            let is_named = |entry: &Entry| entry.name == name || (entry.arm.label.is_some() && entry.arm.name == name);
            let Some(index) = entries.iter().position(is_named) else {
                let names = Vec::from_iter(entries.iter().map(|entry| format!("{:?}", entry.name))).join(", ");
                return Err(Error::input(format!("no arm is named {name:?}")).hint(format!("use one of {names}")));
            };
            entries[..=index].rotate_right(1);
        }
        let baseline = &entries[0];
        let others = &entries[1..];
        let pair = |other: &Entry| {
            Paired::new(&baseline.rewards, &other.rewards).ok_or_else(|| {
                let hint = if baseline.score.spoiled + other.score.spoiled > 0 {
                    "trials that the machine or the provider spoiled are left out; `amend --rerun errors` runs them again"
                } else {
                    "tasks are paired by the names of their folders"
                };
                Error::input(format!("{:?} and {:?} have no finished task in common", baseline.name, other.name))
                    .hint(hint)
            })
        };
        let mut paired = others.iter().map(pair).collect::<Result<Vec<_>>>()?;
        let adjusted = statistics::holm(&Vec::from_iter(paired.iter().map(|it| it.p_value)));
        for (paired, p) in paired.iter_mut().zip(adjusted) {
            paired.p_holm = p;
        }
        let warnings = differences::warnings(baseline, others);
        Ok(Self { entries, paired, warnings, is_by_point })
    }

    pub fn baseline(&self) -> &Entry<'a> {
        &self.entries[0]
    }

    pub fn named_arms(&self) -> Vec<NamedArm<'_>> {
        self.entries.iter().map(|entry| NamedArm { name: &entry.name, job: entry.job, arm: entry.arm }).collect()
    }

    /// The headings of [`Self::contrast_cells`]. `first` stands above the arms' names.
    pub fn contrast_header(first: &str) -> [&str; 10] {
        [first, "Difference", "95% interval", "p", "Holm p", "Wins", "Ties", "Losses", "Spoiled", "Reading"]
    }

    pub fn contrast_cells(&self, entry: &Entry, paired: &Paired) -> [String; 10] {
        // With one comparison there is nothing to adjust, and a table leaves the column out.
        let holm = (self.paired.len() > 1).then(|| paired.holm_words());
        [
            entry.name.clone(),
            format::signed(paired.mean_difference),
            paired.interval_words(),
            paired.p_words(),
            format::or_none(holm),
            paired.wins.to_string(),
            paired.ties.to_string(),
            paired.losses.to_string(),
            self.spoiled_cell(entry),
            paired.reading().to_owned(),
        ]
    }

    /// The trials that the pairs leave out, such as `4 against 0`: first the entry's, then the baseline's.
    pub fn spoiled_cell(&self, entry: &Entry) -> String {
        let own = entry.score.spoiled;
        let of_baseline = self.baseline().score.spoiled;
        format::or_none((own + of_baseline > 0).then(|| format!("{own} against {of_baseline}")))
    }

    pub fn cost_notes(&self) -> Vec<String> {
        let note = |entry: &Entry| Some(format!("Cost of {}: {}", entry.name, entry.score.cost_note()?));
        self.entries.iter().filter_map(note).collect()
    }

    pub fn contrasts(&self) -> impl Iterator<Item = (&Entry<'a>, &Paired)> {
        self.entries[1..].iter().zip(&self.paired)
    }

    /// What a reader needs to judge the numbers.
    pub fn method(&self) -> String {
        let mut words =
            "Attempts are averaged within a task, with errors as 0, but for trials that the machine or the \
                         provider spoiled, which are left out. The interval is Student's t over the tasks' differences."
                .to_owned();
        if let Some(moment) = self.baseline().job.moment {
            words = format!("{}. {words}", moment.sentence());
        }
        if self.paired.iter().any(|paired| paired.is_sparse) {
            words += " Where most tasks tie and fewer than ten differ, it is Clopper and Pearson's, extended to differences.";
        }
        if self.is_by_point {
            words += " These are forks, so each checkpoint counts as a task.";
        }
        if self.paired.len() > 1 {
            words +=
                &format!(" Holm's p allows for making {} comparisons, and the intervals do not.", self.paired.len());
        }
        words
    }
}

fn entries(jobs: &[Job], is_by_point: bool) -> Vec<Entry<'_>> {
    let mut entries = Vec::<Entry>::new();
    for job in jobs {
        for arm in &job.arms {
            let plain = match (jobs.len(), job.arms.len()) {
                _ if arm.label.is_some() => arm.shown_name().to_owned(),
                (1, _) => arm.name.clone(),
                (_, 1) => job.name.clone(),
                _ => format!("{}/{}", job.name, arm.name),
            };
            let mut name = plain.clone();
            for number in 2.. {
                if entries.iter().all(|entry| entry.name != name) {
                    break;
                }
                name = format!("{plain}#{number}");
            }
            let by_task = || arm.by_task().into_iter().map(|(task, trials)| (task.to_owned(), trials)).collect();
            let groups = if is_by_point { forks::by_point(arm) } else { by_task() };
            let rewards = groups.iter().filter_map(|(task, trials)| {
                let finished = trials.iter().filter(|trial| trial.is_finished() && !trial.is_spoiled());
                Some((task.clone(), score::mean(finished.map(|trial| trial.reward.unwrap_or_default()))?))
            });
            let rewards = rewards.collect();
            entries.push(Entry { name, job, arm, score: Score::of(&arm.trials), groups, rewards });
        }
    }
    entries
}
