//! Works out what an amendment does to each trial. It writes nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{before, fate, folder};
use crate::config::{Additions, Arm, Overrides, Pricing};
use crate::dataset::Downloader;
use crate::error::{Error, Result};
use crate::fetch::Progress;
use crate::job::held::task_has_changed;
use crate::job::inputs::Version;
use crate::job::provider::stay_with_provider;
use crate::job::{Request, Review, StoredJob};
use crate::record::{
    Amendment, Change, ExceptionType, Fate, JobPlan, PlannedTask, PlannedTrial, RunnerLock, TrialStatus,
};
use crate::sandbox::docker::is_image_of_verifier;
use crate::task::{Reader, Task};

/// What `--rerun` calls every trial that ended without a valid reward, unless it is void: that is the agent's score.
const ERRORS: &str = "errors";

/// With the flags' `-k`, `-p` and `-c`.
#[derive(Default)]
pub struct Wishes {
    pub rerun: Vec<String>,
    pub replace: Vec<String>,
    pub drop: Vec<String>,
    pub variables: Vec<String>,
    pub rebuild: bool,
    pub flags: Overrides,
}

pub struct Amending {
    pub(super) job: StoredJob,
    /// The job as it will be, with the tasks that get new files or new trials.
    pub(super) request: Request,
    pub(super) plan: JobPlan,
    /// With the tasks that the flags name as its paths.
    flags: Overrides,
    changes: Vec<Change>,
    warnings: Vec<String>,
    _lock: RunnerLock,
}

impl Amending {
    /// Holds the job's lock until it is dropped.
    pub async fn draft(folder: PathBuf, wishes: &Wishes, progress: Progress<'_>) -> Result<Self> {
        let (job, lock) = before::hold(folder).await?;
        let host = wishes.flags.host()?;
        let present = job.experiment_here(&wishes.flags)?;
        let downloads = Downloader::new(&host, progress);
        let Additions { mut experiment, tasks, warnings } =
            Additions::read(&present, &job.dir.0, &wishes.flags, &host, &downloads)?;
        if experiment.arms.len() > present.arms.len() {
            for arm in &mut experiment.arms {
                stay_with_provider(arm, job.plan.provenance.providers_of(&arm.name), &host);
            }
            experiment.choose_providers(&host);
        }
        let paths = tasks.iter().map(|task| task.path.clone()).collect();
        let flags = Overrides { job: Vec::new(), paths, ..wishes.flags.clone() };
        let request = job.request(experiment, job.dir.clone(), &flags, true)?;
        let plan = job.plan.clone();
        let mut amending = Self { job, request, plan, flags, changes: Vec::new(), warnings, _lock: lock };
        let dropped = wishes.drop.iter().map(|task| amending.drop_task(task)).collect::<Result<Vec<_>>>()?;
        wishes.replace.iter().try_for_each(|task| amending.replace_task(task))?;
        wishes.variables.iter().try_for_each(|name| amending.release_variable(name))?;
        let before_reruns = amending.changes.len();
        wishes.rerun.iter().try_for_each(|which| amending.rerun(which))?;
        if wishes.rebuild {
            amending.release_builds()?;
        }
        let reruns = amending.changes.len() - before_reruns;
        amending.grow(tasks.into_iter().filter(|task| !dropped.contains(&task.name())))?;
        let goes_beyond_reruns = reruns < amending.changes.len();
        let changes_trials = !amending.changes.is_empty();
        amending.note_prices();
        // A price moves no reward, so a regrade, a fork and a shard may take one too.
        if changes_trials || amending.changes.is_empty() {
            amending.check(goes_beyond_reruns)?;
        }
        Ok(amending)
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn plan(&self) -> &JobPlan {
        &self.job.plan
    }

    pub fn review(&self) -> Result<Review> {
        self.request.check_budgets()?;
        self.request.check_exposures()?;
        let mut review = self.request.review_tasks()?;
        review.warnings.extend(self.warnings.clone());
        Ok(review)
    }

    pub fn apply(mut self) -> Result<()> {
        self.plan.experiment = self.request.experiment.clone();
        self.plan.folder = Some(self.job.real_dir.0.clone());
        self.plan.amendments.push(Amendment { at: chrono::Utc::now(), changes: self.changes });
        folder::write(&self.job, &self.request, &self.plan)
    }

    /// Returns its name.
    fn drop_task(&mut self, wanted: &str) -> Result<String> {
        let (task, trials) = self.trials_of(wanted)?;
        self.plan.trials.retain(|trial| trial.task != task);
        self.plan.tasks.remove(&task);
        self.plan.images.remove(&task);
        self.request.experiment.tasks.retain(|reference| reference.name() != task);
        self.note(format!("drop the task {task}"), trials.iter().map(|trial| (trial, Fate::Dropped)))?;
        Ok(task)
    }

    fn replace_task(&mut self, wanted: &str) -> Result<()> {
        let (name, trials) = self.trials_of(wanted)?;
        let task = self.load_version(&name, Version::Edited)?;
        let fingerprint = task.fingerprint()?;
        let is_copy = self.request.is_copy(&name);
        let has_moved = self.plan.experiment.task(&name).is_some_and(|reference| reference.path != task.dir);
        if is_copy || (trials[0].task_digest == fingerprint.digest() && !has_moved) {
            self.warnings.push(format!("the task {name} has not changed"));
            return Ok(());
        }
        for reference in self.request.experiment.tasks.iter_mut().filter(|reference| reference.name() == name) {
            // It is the user's own from now on.
            reference.origin = None;
        }
        let changed = self.plan.changed_parts(&name, &fingerprint);
        let planned = PlannedTask::new(&task, &fingerprint);
        self.plan.tasks.insert(name.clone(), planned.clone());
        for trial in self.plan.trials.iter_mut().filter(|trial| trial.task == name) {
            trial.task_digest = fingerprint.digest();
        }
        let is_stale = |key: &str| {
            changed.contains(&Reader::Agent) || (changed.contains(&Reader::Tests) && is_image_of_verifier(key))
        };
        self.plan.images.entry(name.clone()).or_default().retain(|key, _| !is_stale(key));

        let parts = Vec::from_iter(changed.iter().map(|reader| reader.part())).join("; ");
        let parts = if parts.is_empty() { "nothing that a trial reads" } else { &parts };
        let fates = trials
            .iter()
            .map(|trial| Ok((trial, fate::after_change(&self.job, trial, &changed, &planned)?)))
            .collect::<Result<Vec<_>>>()?;
        self.note(format!("replace the task {name} (changed: {parts})"), fates)
    }

    /// `which` is `errors`, an exception's class, or a trial.
    fn rerun(&mut self, which: &str) -> Result<()> {
        let mut chosen = Vec::new();
        let mut classes = BTreeSet::new();
        for trial in &self.plan.trials {
            let view = self.job.dir.trial(&trial.name).view(false)?;
            let is_error = view.status == TrialStatus::Error && !view.is_void();
            let class = view.failure.map(|failure| failure.class);
            let has_class = class.as_ref().is_some_and(|class| class.eq_ignore_ascii_case(which));
            if has_class || (is_error && which.eq_ignore_ascii_case(ERRORS)) {
                chosen.push(trial.clone());
            }
            classes.extend(class);
        }
        if chosen.is_empty() && !which.eq_ignore_ascii_case(ERRORS) {
            let mut found = self.plan.find_trial(which).cloned();
            if let Err(Error { hint: Some(hint), .. }) = &mut found {
                *hint += &format!(", or {ERRORS}");
                for class in &classes {
                    *hint += &format!(", or {class}");
                }
            }
            chosen.push(found?);
        }
        if chosen.is_empty() {
            self.warnings.push(no_errors(&classes));
        }
        // What a replaced task has settled stands: a regrade is what an error of the old tests calls for.
        let is_settled = |name: &str| {
            self.changes.iter().flat_map(|it| &it.trials).any(|it| it.name == name && it.fate != Fate::Kept)
        };
        chosen.retain(|trial| !is_settled(&trial.name));
        for trial in &chosen {
            self.load_unchanged(trial)?;
        }
        if chosen.is_empty() {
            return Ok(());
        }
        self.note(format!("rerun {which}"), chosen.iter().map(|trial| (trial, Fate::RunAgain)))
    }

    fn note_prices(&mut self) {
        let old = &self.job.plan.experiment;
        let new = &self.request.experiment;
        let is_repriced = |arm: &&Arm| Pricing::new(old, arm).of_job != Pricing::new(new, arm).of_job;
        for model in BTreeSet::from_iter(old.model_arms().filter(is_repriced).flat_map(|arm| &arm.model_name)) {
            self.changes.push(Change::of_price(model));
        }
    }

    fn check(&self, goes_beyond_reruns: bool) -> Result<()> {
        let job = self.job.dir.0.display();
        if self.plan.trials.is_empty() {
            return Err(Error::input(format!("{job} would have no task left")).hint("keep one, or add one with -p"));
        }
        if let Some(derived) = &self.plan.derived {
            let error =
                Error::input(format!("{job} starts from the checkpoints of {}, and cannot be amended", derived.job));
            return Err(error.hint("run `regrade` or `fork` again, under a new --job-name"));
        }
        if self.plan.part_of.is_some() && goes_beyond_reruns {
            let error = Error::input(format!("{job} is a shard, which must stay like the others"));
            return Err(error.hint("use only --rerun and --rebuild, or `merge` the shards and amend the merged job"));
        }
        Ok(())
    }

    /// With its trials, of which there is at least one. `wanted` is a task's name or its folder.
    fn trials_of(&self, wanted: &str) -> Result<(String, Vec<PlannedTrial>)> {
        let name = wanted.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let trials = Vec::from_iter(self.plan.trials.iter().filter(|trial| trial.task == name).cloned());
        if trials.is_empty() {
            let names = Vec::from_iter(BTreeSet::from_iter(self.plan.trials.iter().map(|trial| trial.task.as_str())));
            let hint = match crate::syntax::keys::near_miss(name, &names) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "name a task's folder, as `lhtb-docker status` shows it".to_owned(),
            };
            return Err(Error::input(format!("the job has no task {name:?}")).hint(hint));
        }
        Ok((name.to_owned(), trials))
    }

    pub(super) fn load(&mut self, name: &str) -> Result<Task> {
        self.load_version(name, Version::Present)
    }

    fn load_version(&mut self, name: &str, version: Version) -> Result<Task> {
        if let Some(loaded) = self.request.tasks.iter().find(|task| task.dir_name == name) {
            return Ok(loaded.clone());
        }
        let locator = self.job.locator(&self.request, &self.flags)?;
        let reference = self.request.experiment.tasks.iter_mut().find(|task| task.name() == name);
        let reference = reference.ok_or_else(|| Error::input(format!("the job's settings lack the task {name}")))?;
        // `-p` may name a whole dataset for its new tasks, beside one that is still where it was.
        if version == Version::Edited || !reference.path.is_dir() {
            locator.locate_task(reference, version)?;
        }
        let reference = reference.clone();
        let task = self.request.load_task(&reference)?;
        self.request.tasks.push(task.clone());
        Ok(task)
    }

    /// A rerun would be held back otherwise, with its result gone.
    fn load_unchanged(&mut self, trial: &PlannedTrial) -> Result<()> {
        let task = self.load(&trial.task)?;
        let needs = self.request.needs(self.job.plan.arm(trial));
        if self.plan.changed_parts(&trial.task, &task.fingerprint()?).iter().any(|reader| reader.is_among(needs)) {
            return Err(task_has_changed(&task.dir).hint(format!("add `--replace {}` to take them", trial.task)));
        }
        Ok(())
    }

    pub(super) fn note<'a>(
        &mut self,
        what: String,
        fates: impl IntoIterator<Item = (&'a PlannedTrial, Fate)>,
    ) -> Result<()> {
        let trials = fates.into_iter().map(|(trial, fate)| before::amended_trial(&self.job, trial, fate));
        let trials = trials.collect::<Result<_>>()?;
        self.changes.push(Change { what, why: None, trials });
        Ok(())
    }
}

fn no_errors(classes: &BTreeSet<String>) -> String {
    let tampered = ExceptionType::GraderTampered.name();
    if classes.contains(tampered) {
        format!(
            "no trial has ended with an error but void ones, which only `--rerun {tampered}` or their names run again"
        )
    } else {
        "no trial has ended with an error".to_owned()
    }
}
