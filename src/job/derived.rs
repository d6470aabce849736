//! What regrades, forks and shells share: they start from a job's checkpoints, and never change that job.

use std::collections::BTreeMap;
use std::path::Path;

use super::inputs::{Version, keep_inputs};
use super::plan::subject;
use super::{Request, StoredJob};
use crate::config::Overrides;
use crate::error::{Error, Result};
use crate::record::{
    Derived, JobDir, JobPlan, KeptFolder, Parent, PlannedTask, PlannedTrial, Provenance, TaskImages, TrialDir,
    TrialRecord,
};
use crate::sandbox::docker::is_image_of_verifier;
use crate::task::{self, Reader};
use crate::trial::{ParentTrial, new_record};

impl StoredJob {
    /// The folder of a new job, beside this one unless `jobs_dir` is given.
    pub fn new_folder(&self, jobs_dir: Option<&Path>, name: &str) -> Result<JobDir> {
        let own = self.real_dir.0.clone();
        let jobs_dir = jobs_dir.map(std::path::absolute).transpose()?;
        let folder = jobs_dir.as_deref().or(own.parent()).unwrap_or(&own).join(name);
        if folder.exists() {
            return Err(Error::input(format!("{} exists already", folder.display()))
                .hint("choose another --job-name, or go on with that job with `lhtb-docker resume`"));
        }
        if folder.ancestors().any(|above| above.canonicalize().is_ok_and(|it| it == own)) {
            return Err(Error::input(format!("{} is inside the job", folder.display())).hint("give -o another folder"));
        }
        Ok(JobDir(folder))
    }

    /// Gives `request` the tasks of `trials`. With `-p`, only those that are there.
    pub(super) fn load_tasks(
        &self,
        request: &mut Request,
        trials: &[PlannedTrial],
        version: Version,
        flags: &Overrides,
    ) -> Result<()> {
        let locator = self.locator(request, flags)?;
        let mut references = std::mem::take(&mut request.experiment.tasks);
        references.retain(|task| trials.iter().any(|trial| trial.task == task.name()));
        references.retain(|task| flags.paths.is_empty() || locator.given(&task.name()).is_some());
        if references.is_empty() {
            let example = trials.first().map_or("", |trial| &trial.task);
            return Err(Error::input("-p has none of the tasks that were run")
                .hint(format!("tasks are matched by the names of their folders, such as {example}")));
        }
        for reference in &mut references {
            if !flags.paths.is_empty() {
                reference.origin = None;
            }
            locator.locate_task(reference, version)?;
        }
        request.tasks = task::load_all(references.iter().map(|reference| request.load_task(reference)))?;
        request.experiment.tasks = references;
        Ok(())
    }

    /// Its settings and its tasks as they were planned, from wherever those are now.
    pub fn as_planned(&self, flags: &Overrides) -> Result<Request> {
        let mut request = self.request_without_agents(false, self.dir.clone(), flags)?;
        let locator = self.locator(&request, flags)?;
        let mut references = std::mem::take(&mut request.experiment.tasks);
        references.retain(|task| self.plan.task_digest(&task.name()).is_some());
        for reference in &mut references {
            locator.locate_task(reference, Version::Planned)?;
            request.tasks.push(request.load_task(reference)?);
        }
        request.experiment.tasks = references;
        Ok(request)
    }

    /// This job's settings less what only a running agent needs, which may be a secret. It has no tasks yet.
    pub(super) fn request_without_agents(&self, is_graded: bool, dir: JobDir, flags: &Overrides) -> Result<Request> {
        let mut experiment = self.experiment_here(flags)?;
        experiment.expected_shape = None;
        experiment.audit = None;
        experiment.verifier.disable = !is_graded;
        if !is_graded {
            experiment.verifier.env.clear();
        }
        for arm in &mut experiment.arms {
            arm.env.clear();
            arm.mcp_servers.clear();
        }
        self.request(experiment, dir, flags, false)
    }

    /// The images that checkpoints lie on. A separate verifier's are left to the present task.
    pub(super) fn agent_images(&self, request: &Request) -> BTreeMap<String, TaskImages> {
        let mut images = self.plan.images.clone();
        images.retain(|name, _| request.tasks.iter().any(|task| task.dir_name == *name));
        images.values_mut().for_each(|of_task| of_task.retain(|key, _| !is_image_of_verifier(key)));
        images
    }

    pub(super) fn derived_plan(&self, request: &Request, derived: Derived) -> Result<JobPlan> {
        let mut plan = request.new_plan(&request.fingerprints()?)?;
        // A task that was put together from what this job keeps is the planned one, though it lacks the solution.
        for task in request.experiment.tasks.iter().filter(|task| task.copy.is_some()).map(|task| task.name()) {
            for trial in plan.trials.iter_mut().filter(|trial| trial.task == task) {
                self.plan.task_digest(&task).unwrap_or_default().clone_into(&mut trial.task_digest);
            }
            if let Some(planned) = self.plan.tasks.get(&task) {
                plan.tasks.insert(task, planned.clone());
            }
        }
        let Provenance { runtime, runtime_volume, runtime_parts, agents, .. } = self.plan.provenance.clone();
        let provenance = Provenance { runtime, runtime_volume, runtime_parts, agents, ..plan.provenance };
        Ok(JobPlan { images: self.agent_images(request), provenance, derived: Some(derived), ..plan })
    }

    pub(super) fn as_parent(&self, trial: &PlannedTrial) -> Result<ParentTrial> {
        let dir = self.dir.trial(&trial.name);
        let result = dir.result()?;
        let facts = Parent {
            job: self.plan.name.clone(),
            job_id: self.plan.id,
            trial: trial.name.clone(),
            reward: result.as_ref().and_then(|result| result.reward()),
            ..Parent::default()
        };
        let finished_at = result.and_then(|result| result.finished_at);
        let tests_of_steps = self.plan.tasks.get(&trial.task).map(|it| it.tests_of_steps.clone()).unwrap_or_default();
        let variables = self.plan.variables.clone();
        Ok(ParentTrial { record: self.record(trial)?, dir, facts, finished_at, tests_of_steps, variables })
    }

    /// The same for a regrade under `now`. A plan of format 1 can only tell whether a task's tests are still its own.
    pub(super) fn as_parent_of_regrade(&self, trial: &PlannedTrial, now: &Request) -> Result<ParentTrial> {
        let mut parent = self.as_parent(trial)?;
        if parent.tests_of_steps.is_empty() {
            let (task, _) = subject(&now.experiment, &now.tasks, trial);
            let fingerprint = task.fingerprint()?;
            if !self.plan.changed_parts(&trial.task, &fingerprint).contains(&Reader::Tests) {
                parent.tests_of_steps = PlannedTask::new(task, &fingerprint).tests_of_steps;
            }
        }
        Ok(parent)
    }
}

/// A new job's folder, which appears whole or not at all.
pub(super) struct NewFolder<'a> {
    request: &'a Request,
    draft: tempfile::TempDir,
}

impl<'a> NewFolder<'a> {
    pub fn begin(request: &'a Request) -> Result<Self> {
        let jobs_dir = request.dir.0.parent().unwrap_or(&request.dir.0);
        fs_err::create_dir_all(jobs_dir)?;
        Ok(Self { request, draft: tempfile::Builder::new().prefix(".planning-").tempdir_in(jobs_dir)? })
    }

    /// With the record of a trial that has done nothing.
    pub fn trial(&self, planned: &PlannedTrial) -> (TrialRecord, TrialDir) {
        let Request { experiment, tasks, .. } = self.request;
        let (task, arm) = subject(experiment, tasks, planned);
        (new_record(experiment, task, arm), self.job().trial(&planned.name))
    }

    /// A regrade proves its restores with them.
    pub fn keep_tests_of(&self, parent: &JobDir) -> Result<()> {
        let mut names = self.request.tasks.iter().map(|task| &task.dir_name);
        names.try_for_each(|name| KeptFolder::copy_versions_of_task(parent, &self.job(), name))
    }

    pub fn finish(self, plan: &JobPlan) -> Result<()> {
        self.job().write_plan(plan)?;
        keep_inputs(&self.job(), plan, self.request, &self.request.fingerprints()?, &self.request.secrets())?;
        Ok(fs_err::rename(self.job().0, &self.request.dir.0)?)
    }

    fn job(&self) -> JobDir {
        JobDir(self.draft.path().join("job"))
    }
}
