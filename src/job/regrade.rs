//! Plans a job that runs the present tests on another job's checkpoints.

use std::collections::BTreeMap;

use super::derived::NewFolder;
use super::inputs::Version;
use super::plan::trial_name;
use super::{Request, Review, StoredJob};
use crate::config::Overrides;
use crate::error::{Error, Result};
use crate::record::{
    CheckpointRecord, Derivation, Derived, JobDir, JobPlan, PlannedTrial, Spend, TrialDir, TrialRecord,
    differing_variables, remove_if_present, write_json,
};
use crate::trial::seed_regrade;

/// The point that stands for `final` and every checkpoint before it.
const ALL: &str = "all";

pub struct Regrade<'a> {
    pub request: Request,
    parent: &'a StoredJob,
    old_trials: &'a [PlannedTrial],
    plan: JobPlan,
    point: String,
    /// The trial that each repeat is of, by the repeat's name.
    repeated: BTreeMap<String, PlannedTrial>,
}

impl<'a> Regrade<'a> {
    /// Of those of `trials` whose tasks are under the flags' paths, or else of all of them. It writes nothing.
    pub fn plan(
        parent: &'a StoredJob,
        trials: &'a [PlannedTrial],
        point: &str,
        dir: JobDir,
        flags: &Overrides,
    ) -> Result<Self> {
        let mut request = parent.request_without_agents(true, dir, flags)?;
        parent.load_tasks(&mut request, trials, Version::Present, flags)?;
        // Another judge is a reason to regrade, so a variable that is set counts.
        request.variables.extend(request.present_variables());
        request.experiment.arms.retain(|arm| trials.iter().any(|trial| trial.arm == arm.name));
        let point = point.trim().to_lowercase();
        let derived = Derived { by: Derivation::Regrade, job: parent.plan.name.clone(), point: point.clone() };
        let mut plan = parent.derived_plan(&request, derived)?;
        let under_its_old_name = |old: &PlannedTrial| {
            let new = plan.trials.iter().find(|new| new.task == old.task && new.arm == old.arm)?;
            Some(PlannedTrial { name: old.name.clone(), attempt: old.attempt, ..new.clone() })
        };
        plan.trials = trials.iter().filter_map(under_its_old_name).collect();
        plan.provenance.arm_providers = parent.plan.provenance.arm_providers.clone();
        Ok(Self { request, parent, old_trials: trials, plan, point, repeated: BTreeMap::new() })
    }

    /// Has each work graded so many times in all. The repeats count as later attempts.
    pub fn repeat(&mut self, gradings: u32) {
        let attempts = self.plan.experiment.n_attempts;
        let firsts = self.plan.trials.clone();
        for (round, first) in (1..gradings).flat_map(|round| firsts.iter().map(move |first| (round, first))) {
            let name = trial_name(&first.task);
            self.repeated.insert(name.clone(), first.clone());
            self.plan.trials.push(PlannedTrial { name, attempt: first.attempt + round * attempts, ..first.clone() });
        }
        self.plan.experiment.n_attempts *= gradings;
        self.request.experiment.n_attempts *= gradings;
    }

    /// For tests that are the old ones, whose images may not be built again here.
    pub fn keep_images_of_verifiers(&mut self) {
        for (task, images) in &mut self.plan.images {
            images.clone_from(&self.parent.plan.images[task]);
        }
    }

    /// The user has agreed to the variables of the tasks that are as they were.
    pub fn review(&self) -> Result<Review> {
        let old_trials = self.old_trials;
        let is_changed = |task: &String| {
            let mut trials = self.plan.trials.iter().filter(|trial| trial.task == *task);
            trials.any(|new| old_trials.iter().all(|old| old.task_digest != new.task_digest))
        };
        let mut review = self.request.review()?;
        review.variables.values_mut().for_each(|tasks| tasks.retain(is_changed));
        review.variables.retain(|_, tasks| !tasks.is_empty());
        let kept = self.plan.trials.len();
        let all = old_trials.len();
        if kept < all {
            review.warnings.insert(format!("-p has the tasks of only {kept} of the {all} trials"));
        }
        let gone = Vec::from_iter(
            self.request.experiment.tasks.iter().filter(|task| task.copy.is_some() && task.origin.is_none()),
        );
        if let Some(first) = gone.first() {
            review.warnings.insert(format!(
                "{} of the tasks were not found, such as {}, so the tests that the job kept are run; for others, pass -p",
                gone.len(),
                first.path.display()
            ));
        }
        for variable in differing_variables(&self.plan.variables, &self.parent.plan.variables) {
            review.warnings.insert(format!("the regrade and {} differ in {variable}", self.parent.plan.name));
        }
        Ok(review)
    }

    /// A trial that lacks the checkpoint will end as an error. If all do, nothing is written.
    pub fn write(self) -> Result<Request> {
        let grades_all = self.point == ALL;
        let point = if grades_all { CheckpointRecord::FINAL } else { &self.point };
        let folder = NewFolder::begin(&self.request)?;
        let mut lacks = Vec::new();
        for planned in &self.plan.trials {
            let (mut record, dir) = folder.trial(planned);
            let first = self.repeated.get(&planned.name);
            let parent = self.parent.as_parent_of_regrade(first.unwrap_or(planned), &self.request)?;
            let lack = seed_regrade(&parent, point, grades_all, &mut record, &dir)?;
            if first.is_some() {
                leave_cost_to_first(&mut record, &dir)?;
            }
            write_json(&dir.state_path(), &record)?;
            if let Some(lack) = lack {
                lacks.push(lack.context(format!("the trial {} cannot be regraded", planned.name)));
            }
        }
        if lacks.len() == self.plan.trials.len() {
            let first = lacks.into_iter().next().unwrap_or_else(|| Error::input("it has no trials"));
            return Err(first.context(format!("{} has no work to regrade at {point}", self.parent.dir.0.display())));
        }
        folder.keep_tests_of(&self.parent.dir)?;
        folder.finish(&self.plan)?;
        Ok(self.request)
    }
}

/// The work was paid for once, however often it is graded.
fn leave_cost_to_first(record: &mut TrialRecord, dir: &TrialDir) -> Result<()> {
    if let Some(regrade) = &mut record.regrade
        && let Some(work) = &mut regrade.work
    {
        work.spend = Spend::default();
    }
    Ok(remove_if_present(&dir.requests_path())?)
}
