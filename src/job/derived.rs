//! What regrades, forks and shells share: they start from a job's checkpoints, and never change that job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::plan::subject;
use super::{Request, StoredJob};
use crate::config::{Experiment, Overrides, TaskRef};
use crate::error::{Error, Result};
use crate::record::{
    Derived, JobDir, JobPlan, Parent, PlannedTrial, Provenance, TaskImages, TrialDir, TrialRecord, write_json,
};
use crate::sandbox::docker::is_image_of_verifier;
use crate::task;
use crate::trial::{ParentTrial, new_record};

impl StoredJob {
    /// The folder of a new job, beside this one unless `jobs_dir` is given.
    pub fn new_folder(&self, jobs_dir: Option<&Path>, name: &str) -> Result<JobDir> {
        let own = fs_err::canonicalize(&self.dir.0)?;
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

    /// The tasks of `trials`: where they were, or else those of their names that are under `paths`.
    pub(super) fn locate_tasks(&self, trials: &[PlannedTrial], paths: &[PathBuf]) -> Result<Vec<TaskRef>> {
        let is_used = |task: &&TaskRef| trials.iter().any(|trial| trial.task_path == task.path);
        let used = Vec::from_iter(self.experiment.tasks.iter().filter(is_used).cloned());
        if paths.is_empty() {
            return match used.iter().find(|task| !task.path.is_dir()) {
                Some(gone) => Err(Error::input(format!("the task {} is no longer there", gone.path.display()))
                    .hint("pass -p with the folder where the tasks are now")),
                None => Ok(used),
            };
        }
        let given = paths.iter().map(|path| task::discover(path));
        let given = given.collect::<Result<Vec<_>>>()?.concat();
        let moved = |task: &TaskRef| {
            let path = given.iter().rfind(|path| path.file_name() == task.path.file_name())?;
            Some(TaskRef { path: path.clone(), source: task.source.clone() })
        };
        let found = Vec::from_iter(used.iter().filter_map(moved));
        if found.is_empty() {
            let example = trials.first().map_or("", |trial| &trial.task);
            return Err(Error::input("-p has none of the tasks that were run")
                .hint(format!("tasks are matched by the names of their folders, such as {example}")));
        }
        Ok(found)
    }

    /// This job's settings for `tasks`, less what only a running agent needs, which may be a secret.
    pub(super) fn request_without_agents(
        &self,
        tasks: Vec<TaskRef>,
        is_graded: bool,
        (dir, flags): (JobDir, &Overrides),
    ) -> Result<Request> {
        let mut experiment = Experiment { tasks, expected_shape: None, ..self.experiment.clone() };
        experiment.verifier.disable = !is_graded;
        if !is_graded {
            experiment.verifier.env.clear();
        }
        for arm in &mut experiment.arms {
            arm.env.clear();
            arm.mcp_servers.clear();
        }
        Ok(Request { runs_agents: false, ..Request::like(&self.plan, experiment, dir, flags)? })
    }

    /// The images that checkpoints lie on. A separate verifier's are left to the present task.
    pub(super) fn agent_images(&self, request: &Request) -> BTreeMap<String, TaskImages> {
        let mut images = self.plan.images.clone();
        images.retain(|name, _| request.tasks.iter().any(|task| task.dir_name == *name));
        images.values_mut().for_each(|of_task| of_task.retain(|key, _| !is_image_of_verifier(key)));
        images
    }

    pub(super) fn derived_plan(&self, request: &Request, derived: Derived) -> Result<JobPlan> {
        let plan = request.new_plan(&request.fingerprints()?)?;
        let Provenance { runtime, runtime_volume, runtime_parts, request_models, agents, .. } =
            self.plan.provenance.clone();
        let provenance =
            Provenance { runtime, runtime_volume, runtime_parts, request_models, agents, ..plan.provenance };
        Ok(JobPlan { images: self.agent_images(request), provenance, derived: Some(derived), ..plan })
    }

    pub(super) fn as_parent(&self, trial: &PlannedTrial) -> Result<ParentTrial> {
        let dir = self.dir.trial(&trial.name);
        let facts = Parent {
            job: self.plan.name.clone(),
            job_id: self.plan.id,
            trial: trial.name.clone(),
            reward: dir.result()?.and_then(|result| result.reward()),
            ..Parent::default()
        };
        Ok(ParentTrial { record: self.record(trial)?, dir, facts })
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

    pub fn finish(self, plan: &JobPlan) -> Result<()> {
        write_json(&self.job().plan_path(), plan)?;
        Ok(fs_err::rename(self.job().0, &self.request.dir.0)?)
    }

    fn job(&self) -> JobDir {
        JobDir(self.draft.path().join("job"))
    }
}
