//! Reads a job's folder, whether we wrote it or Harbor did.

use std::collections::BTreeMap;

use super::harbor;
use super::job::{Arm, Job, Origin, not_a_job};
use super::trial::Trial;
use crate::config::{self, Edition, Signs, TaskRef};
use crate::error::Result;
use crate::record::{JobDir, JobPlan, PlannedTrial, TrialView};
use crate::task::{Metadata, Task};

impl Job {
    pub fn read(dir: &JobDir) -> Result<Self> {
        let read = || match dir.plan()? {
            Some(plan) => Ok(Self::planned(dir, plan)),
            None => harbor::read(dir),
        };
        if !dir.0.is_dir() {
            return Err(not_a_job(dir, "there is no such folder"));
        }
        let mut job = read().map_err(|error| error.with_kind(crate::error::Kind::Input))?;
        for arm in &mut job.arms {
            arm.trials.sort_by(|a, b| (&a.task, a.attempt).cmp(&(&b.task, b.attempt)));
        }
        if job.experiment.edition.is_none() {
            job.experiment.edition = recognise(&job).cloned();
        }
        Ok(job)
    }

    fn planned(dir: &JobDir, plan: JobPlan) -> Self {
        let has_runner = dir.has_runner();
        let arm = |settings: &config::Arm| {
            let own = plan.trials.iter().filter(|planned| planned.arm == settings.name);
            Arm {
                name: settings.name.clone(),
                label: None,
                agent: settings.agent.name().to_owned(),
                settings: settings.clone(),
                trials: own.map(|planned| Trial::read(dir, &plan, planned, has_runner)).collect(),
            }
        };
        let arms = plan.experiment.arms.iter().map(arm).collect();
        let metadata = metadata(&plan);
        let JobPlan { name, experiment, provenance, images, variables, derived, amendments, .. } = plan;
        let origin = Origin::Ours(Box::new(provenance));
        Self {
            name,
            origin,
            experiment,
            arms,
            images,
            variables,
            derived,
            amendments,
            metadata,
            moment: None,
            audit: None,
        }
    }
}

impl Trial {
    pub fn read(job: &JobDir, plan: &JobPlan, planned: &PlannedTrial, has_runner: bool) -> Self {
        let PlannedTrial { name, task, task_digest, attempt, .. } = planned.clone();
        let folder = job.trial(&name);
        let mut trial =
            Self { name: Some(name), task: Some(task), task_digest: Some(task_digest), attempt, ..Self::default() };
        let view = folder.priced_view(has_runner, &plan.pricing(planned));
        trial.dir = Some(folder.clone());
        trial.take(&folder, view.unwrap_or_else(|error| TrialView::unreadable(&error)));
        trial
    }
}

/// For a job that names no edition, such as Harbor's or an earlier release's.
fn recognise(job: &Job) -> Option<&'static Edition> {
    let experiment = &job.experiment;
    let signs = Signs {
        task_names: job.trials().filter_map(|trial| trial.task.clone()).collect(),
        sources: experiment.datasets.iter().filter_map(|dataset| dataset.name.clone()).collect(),
        checkout: None,
    };
    let has_its_shape = |edition: &&Edition| Some(&edition.shape) == experiment.expected_shape.as_ref();
    let is_in_a_checkout = |edition: &&Edition| edition.shape.offline.is_some();
    Edition::recognise(&signs).or_else(|| Edition::built_in().iter().filter(is_in_a_checkout).find(has_its_shape))
}

/// A plan of an earlier release has none, so it is read from the task, if that is still there.
fn metadata(plan: &JobPlan) -> BTreeMap<String, Metadata> {
    let mut metadata = BTreeMap::from_iter(plan.tasks.iter().map(|(name, task)| (name.clone(), task.metadata.clone())));
    let lacking = plan.experiment.tasks.iter().filter(|task| !plan.tasks.contains_key(&task.name()));
    let read = |reference: &TaskRef| Some((reference.name(), Task::load(&reference.path).ok()?.metadata));
    metadata.extend(lacking.filter(|task| plan.task_digest(&task.name()).is_some()).filter_map(read));
    metadata
}
