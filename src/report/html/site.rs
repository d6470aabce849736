//! A folder of pages that need no server: the overview, and one for each task and for each trial.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use askama::Template;

use super::excerpts::Allowance;
use super::steps::{self, Item};
use super::trial::TrialView;
use super::{comparison, links, overview};
use crate::error::{Error, Result};
use crate::job::Work;
use crate::record::CheckpointRecord;
use crate::report::compare::Comparison;
use crate::report::trial::Trial;
use crate::report::{Breakdown, Job, NamedArm, format, story, text};

/// Of a trial's changes, the page lists so many, and shows so much as patches.
const MAX_FILES: usize = 1000;
const MAX_PATCH_BYTES: usize = 4 << 20;
const GRADER_CHARS: usize = 4000;
const FILES_BESIDE: usize = 8;

/// Returns its first page.
pub fn site(job: &Job, breakdown: Option<&Breakdown>, folder: &Path) -> Result<PathBuf> {
    prepare(folder)?;
    let comparison = Comparison::new(std::slice::from_ref(job), None).ok();
    if let Some(comparison) = &comparison {
        fs_err::write(folder.join(links::COMPARISON), comparison::page(comparison, breakdown, true)?)?;
    }
    write_tasks(&job.named_arms(), &job.name, folder)?;
    write_index(&overview::index(job, breakdown, comparison.is_some())?, folder)
}

pub fn comparison_site(comparison: &Comparison, breakdown: Option<&Breakdown>, folder: &Path) -> Result<PathBuf> {
    prepare(folder)?;
    write_tasks(&comparison.named_arms(), "Comparison", folder)?;
    write_index(&comparison::page(comparison, breakdown, true)?, folder)
}

/// An earlier site is written over, and its pages that are no longer linked go.
fn prepare(folder: &Path) -> Result<()> {
    let is_ours = fs_err::read_to_string(folder.join(links::INDEX)).is_ok_and(|page| page.contains(super::GENERATOR));
    if !is_ours && fs_err::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::input(format!("{} holds other files than a report", folder.display()))
            .hint("give -o a new folder, such as site/, or a file for a single page"));
    }
    crate::record::remove_if_present(&folder.join(links::COMPARISON))?;
    for below in ["tasks", "trials"].map(|name| folder.join(name)) {
        fs_err::create_dir_all(&below)?;
        let pages = fs_err::read_dir(below)?.flatten().map(|entry| entry.path());
        pages.filter(|path| path.extension() == Some("html".as_ref())).try_for_each(fs_err::remove_file)?;
    }
    // A site that is cut short can be written again.
    write_index(super::GENERATOR, folder).map(drop)
}

fn write_index(page: &str, folder: &Path) -> Result<PathBuf> {
    let index = folder.join(links::INDEX);
    fs_err::write(&index, page)?;
    Ok(index)
}

fn write_tasks(arms: &[NamedArm], title: &str, folder: &Path) -> Result<()> {
    for task in BTreeSet::from_iter(arms.iter().flat_map(|it| &it.arm.trials).map(Trial::task_label)) {
        let mut columns = Vec::new();
        for named in arms {
            for trial in named.arm.trials.iter().filter(|trial| trial.task_label() == task) {
                let mut page = TrialPage::new(named, trial, title);
                fs_err::write(folder.join(&page.link), super::render(&page)?)?;
                page.items.retain(|item| !item.gist.is_empty());
                page.items.iter_mut().for_each(|item| item.blocks.clear());
                page.patches.iter_mut().for_each(|patch| patch.lines.clear());
                columns.push(page);
            }
        }
        fs_err::write(folder.join(links::of_task(task)), super::render(&TaskPage { title, task, columns })?)?;
    }
    Ok(())
}

#[derive(Template)]
#[template(path = "task_page.html", config = "src/report/html/askama.toml")]
struct TaskPage<'a> {
    title: &'a str,
    task: &'a str,
    columns: Vec<TrialPage<'a>>,
}

#[derive(Template)]
#[template(path = "trial_page.html", config = "src/report/html/askama.toml")]
struct TrialPage<'a> {
    /// The site's.
    title: &'a str,
    arm: &'a str,
    link: String,
    view: TrialView<'a>,
    allowance: Allowance,
    items: Vec<Item>,
    patches: Vec<Patch>,
    /// Why there are no patches, or not all.
    patch_notice: Option<String>,
}

struct Patch {
    path: String,
    summary: String,
    /// Each with its class.
    lines: Vec<(&'static str, String)>,
}

impl<'a> TrialPage<'a> {
    fn new(NamedArm { name, job, arm }: &NamedArm<'a>, trial: &'a Trial, title: &'a str) -> Self {
        let steps = trial.steps().iter();
        let leaks = Vec::from_iter(steps.flat_map(|step| &step.leak).map(|leak| leak.call));
        let mut page = Self {
            title,
            arm: name,
            link: links::of_trial(name, trial),
            view: TrialView::new(job, arm, trial, GRADER_CHARS),
            allowance: Allowance::EVERYTHING,
            items: steps::items(&story::chapters(job, arm, trial), &leaks),
            patches: Vec::new(),
            patch_notice: None,
        };
        if let (Some(dir), Some(record)) = (&trial.dir, &trial.record) {
            let work = Work::open(dir, record, &arm.settings, CheckpointRecord::FINAL);
            page.patch_notice = work.and_then(|work| page.add_patches(&work)).unwrap_or_else(|_| {
                Some("Its final checkpoint is not in the job's folder, or cannot be read.".to_owned())
            });
        }
        page
    }

    /// Returns what the reader should know.
    fn add_patches(&mut self, work: &Work) -> Result<Option<String>> {
        let differences = Vec::from_iter(work.differences().into_iter().filter(|it| !it.is_folder()));
        let mut bytes = 0;
        for difference in differences.iter().take(MAX_FILES) {
            let patch = if bytes < MAX_PATCH_BYTES { work.patch(difference)? } else { String::new() };
            bytes += patch.len();
            let lines = patch.lines().skip(if patch.starts_with("---") { 2 } else { 0 });
            let lines = Vec::from_iter(lines.map(|line| (class_of(line), line.to_owned())));
            let count = |class| lines.iter().filter(|line| line.0 == class).count();
            let summary = format!("{}, +{} −{}", difference.verb.word(), count("good"), count("bad"));
            self.patches.push(Patch { path: difference.path().to_string_lossy().into_owned(), summary, lines });
        }
        Ok(match differences.len() {
            0 => Some("The agent changed no file.".to_owned()),
            all if all > MAX_FILES || bytes >= MAX_PATCH_BYTES => {
                Some(format!("Not all of the {all} changes fit on a page. `lhtb-docker files --diff` prints them."))
            }
            _ => None,
        })
    }

    fn some_files(&self) -> &[Patch] {
        &self.patches[..self.patches.len().min(FILES_BESIDE)]
    }
}

fn class_of(line: &str) -> &'static str {
    match line.bytes().next() {
        Some(b'+') => "good",
        Some(b'-') => "bad",
        Some(b' ') => "",
        _ => "plain",
    }
}
