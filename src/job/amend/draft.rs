//! Works out what an amendment does to each trial. It writes nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{before, folder};
use crate::checkpoint;
use crate::config::{Additions, Overrides, TaskRef};
use crate::error::{Error, Result};
use crate::job::{Request, Review, StoredJob};
use crate::record::{
    Amendment, Change, CheckpointRecord, ExceptionType, Fate, JobPlan, PlannedTask, PlannedTrial, RunnerLock,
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
    pub flags: Overrides,
}

pub struct Amending {
    pub(super) job: StoredJob,
    /// The job as it will be, with the tasks that get new files or new trials.
    pub(super) request: Request,
    pub(super) plan: JobPlan,
    changes: Vec<Change>,
    warnings: Vec<String>,
    _lock: RunnerLock,
}

impl Amending {
    /// Holds the job's lock until it is dropped.
    pub async fn draft(folder: PathBuf, wishes: &Wishes) -> Result<Self> {
        let (job, lock) = before::hold(folder).await?;
        let Additions { experiment, tasks, warnings } =
            Additions::read(&job.experiment, &wishes.flags, &wishes.flags.host()?)?;
        let host_flags = Overrides { job: Vec::new(), ..wishes.flags.clone() };
        let request = Request::without_tasks(&job.plan, experiment, job.dir.clone(), &host_flags)?;
        let mut amending = Self { plan: job.plan.clone(), job, request, changes: Vec::new(), warnings, _lock: lock };
        let dropped = wishes.drop.iter().map(|task| amending.drop_task(task)).collect::<Result<Vec<_>>>()?;
        wishes.replace.iter().try_for_each(|task| amending.replace_task(task, &tasks))?;
        let before_reruns = amending.changes.len();
        wishes.rerun.iter().try_for_each(|which| amending.rerun(which))?;
        let reruns = amending.changes.len() - before_reruns;
        amending.grow(tasks.into_iter().filter(|task| !dropped.contains(&task.name())))?;
        amending.check(reruns < amending.changes.len())?;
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
        let mut review = self.request.review_tasks()?;
        review.warnings.extend(self.warnings.clone());
        Ok(review)
    }

    pub fn apply(mut self) -> Result<()> {
        self.plan.experiment = serde_json::json!(self.request.experiment);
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

    /// The task's files are those of its name among `given`, or else those where it was.
    fn replace_task(&mut self, wanted: &str, given: &[TaskRef]) -> Result<()> {
        let (name, trials) = self.trials_of(wanted)?;
        let path =
            given.iter().find(|task| task.name() == name).map_or(&trials[0].task_path, |task| &task.path).clone();
        let references = self.request.experiment.tasks.iter_mut();
        references.filter(|task| task.name() == name).for_each(|task| task.path.clone_from(&path));
        let task = self.load(&name)?;
        let fingerprint = task.fingerprint()?;
        if trials[0].task_digest == fingerprint.digest() && trials[0].task_path == path {
            self.warnings.push(format!("the task {name} has not changed"));
            return Ok(());
        }
        let changed = self.plan.changed_parts(&trials[0], &fingerprint);
        self.plan.tasks.insert(name.clone(), PlannedTask::new(&task, &fingerprint));
        for trial in self.plan.trials.iter_mut().filter(|trial| trial.task == name) {
            (trial.task_path, trial.task_digest) = (path.clone(), fingerprint.digest());
        }
        let is_stale = |key: &str| {
            changed.contains(&Reader::Agent) || (changed.contains(&Reader::Tests) && is_image_of_verifier(key))
        };
        self.plan.images.entry(name.clone()).or_default().retain(|key, _| !is_stale(key));

        let parts = Vec::from_iter(changed.iter().map(|reader| reader.part())).join("; ");
        let parts = if parts.is_empty() { "nothing that a trial reads" } else { &parts };
        let fates =
            trials.iter().map(|trial| Ok((trial, self.fate_after(trial, &changed)?))).collect::<Result<Vec<_>>>()?;
        self.note(format!("replace the task {name} (changed: {parts})"), fates)
    }

    fn fate_after(&self, trial: &PlannedTrial, changed: &[Reader]) -> Result<Fate> {
        let (needs, record) = (self.job.experiment.needs(self.job.arm(trial)?), self.job.record(trial)?);
        let read = Vec::from_iter(changed.iter().copied().filter(|reader| reader.is_among(needs)));
        let dir = self.job.dir.trial(&trial.name);
        let has_ended = record.concluded || dir.result_path().exists();
        if read.is_empty() || !(has_ended || record.has_work() || record.regrade.is_some()) {
            return Ok(Fate::Kept);
        }
        let was_graded = has_ended || record.steps.iter().any(|step| step.finished);
        let can_restore =
            |point| checkpoint::find(&record, point).is_ok_and(|it| checkpoint::is_stored(&dir, &it.name));
        Ok(match read[..] {
            [Reader::Tests] if !was_graded => Fate::Kept,
            [Reader::Tests] if can_restore(CheckpointRecord::FINAL) => Fate::Regraded,
            _ => Fate::RunAgain,
        })
    }

    /// `which` is `errors`, an exception's class, or a trial.
    fn rerun(&mut self, which: &str) -> Result<()> {
        let (mut chosen, mut classes) = (Vec::new(), BTreeSet::new());
        for trial in &self.plan.trials {
            let Some(result) = self.job.dir.trial(&trial.name).result()? else { continue };
            let class = result.exception().map(|exception| exception.exception_type.clone());
            let lacks_score = result.valid_rewards().is_none() && !result.is_void();
            let is_error = lacks_score && (class.is_some() || !self.job.experiment.verifier.disable);
            let has_class = class.as_ref().is_some_and(|class| class.eq_ignore_ascii_case(which));
            chosen.extend((has_class || (is_error && which.eq_ignore_ascii_case(ERRORS))).then(|| trial.clone()));
            classes.extend(class);
        }
        if chosen.is_empty() && !which.eq_ignore_ascii_case(ERRORS) {
            let mut found = self.plan.find_trial(which).cloned();
            if let Err(Error { hint: Some(hint), .. }) = &mut found {
                *hint += &String::from_iter(
                    [ERRORS.to_owned()].into_iter().chain(classes.clone()).map(|word| format!(", or {word}")),
                );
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
            return Err(error.hint("use only --rerun, or `merge` the shards and amend the merged job"));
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
        let Request { experiment, tasks, .. } = &mut self.request;
        if let Some(loaded) = tasks.iter().find(|task| task.dir_name == name) {
            return Ok(loaded.clone());
        }
        let reference = experiment.tasks.iter().find(|task| task.name() == name);
        let task = experiment
            .load_task(reference.ok_or_else(|| Error::input(format!("the job's settings lack the task {name}")))?)?;
        tasks.push(task.clone());
        Ok(task)
    }

    /// A rerun would be held back otherwise, with its result gone.
    fn load_unchanged(&mut self, trial: &PlannedTrial) -> Result<()> {
        let (fingerprint, needs) =
            (self.load(&trial.task)?.fingerprint()?, self.job.experiment.needs(self.job.arm(trial)?));
        if self.plan.changed_parts(trial, &fingerprint).iter().any(|reader| reader.is_among(needs)) {
            let error = Error::input(format!("the files of the task {} have changed", trial.task_path.display()));
            return Err(error.hint(format!("add `--replace {}` to take them", trial.task)));
        }
        Ok(())
    }

    pub(super) fn note<'a>(
        &mut self,
        what: String,
        fates: impl IntoIterator<Item = (&'a PlannedTrial, Fate)>,
    ) -> Result<()> {
        let amended = |(trial, fate): (&PlannedTrial, Fate)| {
            let reward = self.job.dir.trial(&trial.name).result()?.and_then(|result| result.reward());
            Ok(before::amended_trial(trial, fate, &self.job.record(trial)?, reward))
        };
        let trials = fates.into_iter().map(amended).collect::<Result<_>>()?;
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
