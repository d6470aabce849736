//! Makes a request from a job's own folder, wherever that is now.

use std::collections::BTreeSet;

use super::inputs::{Locator, Version, follow_move};
use super::{Request, StoredJob};
use crate::config::{Arm, Experiment, Overrides};
use crate::error::{Error, Result};
use crate::record::JobDir;

impl StoredJob {
    /// Its settings, with their paths where the job is now and a provider for each arm.
    pub(super) fn experiment_here(&self, flags: &Overrides) -> Result<Experiment> {
        let mut experiment = self.plan.experiment.clone();
        follow_move(&mut experiment, self.plan.folder.as_deref(), &self.real_dir.0);
        // A plan of format 1 has none.
        experiment.choose_providers(&flags.host()?);
        Ok(experiment)
    }

    /// For `experiment` in `dir`, with this job's variables and on its schedule. It has no tasks yet.
    pub(super) fn request(
        &self,
        mut experiment: Experiment,
        dir: JobDir,
        flags: &Overrides,
        runs_agents: bool,
    ) -> Result<Request> {
        let mut host = flags.host()?;
        experiment.withhold_keys_if_scripted(&mut host);
        experiment.restore_secrets(&host.vars)?;
        if runs_agents {
            experiment.restore_secret_options(&host.vars)?;
        }
        if let Some(url) = &flags.base_url {
            experiment.replace_base_url(url)?;
        }
        let schedule = self.plan.schedule.clone().overridden(flags, &host, &experiment)?;
        let mut request = Request::without_tasks(dir, experiment, schedule, host);
        request.runs_agents = runs_agents;
        request.variables = self.plan.variables.clone();
        request.fill_in_variables();
        Ok(request)
    }

    pub(super) fn locator(&self, request: &Request, flags: &Overrides) -> Result<Locator<'_>> {
        Locator::new(&self.real_dir, &self.plan, request, &flags.paths)
    }
}

impl Request {
    /// The job in `dir`, with the schedule that `flags` and the variables now give it.
    pub fn stored(dir: JobDir, flags: &Overrides) -> Result<Self> {
        let job = StoredJob::open(dir.0)?;
        Self::for_tasks(&job, flags, job.plan.trials.iter().map(|trial| trial.task.as_str()).collect())
    }

    /// The trial at `index` of the plan in `dir`, on the schedule that it was submitted with.
    pub fn stored_trial(dir: JobDir, flags: &Overrides, index: usize) -> Result<Self> {
        let job = StoredJob::open(dir.0)?;
        let planned =
            job.plan.trials.get(index).ok_or_else(|| Error::input(format!("the job has no trial {index}")))?;
        let request = Self::for_tasks(&job, flags, [planned.task.as_str()].into())?;
        Ok(Self { schedule: job.plan.schedule.clone(), only_trial: Some(planned.name.clone()), ..request })
    }

    fn for_tasks(job: &StoredJob, flags: &Overrides, names: BTreeSet<&str>) -> Result<Self> {
        let plan = &job.plan;
        let mut request = job.request(job.experiment_here(flags)?, job.dir.clone(), flags, !plan.is_regrade())?;
        request.shard = plan.part_of.as_ref().map(|part| part.shard);
        let locator = job.locator(&request, flags)?;
        // Nothing can amend a fork or a regrade, so an edit must not hold it back.
        let version = if plan.derived.is_some() { Version::Planned } else { Version::Present };
        let mut references = request.experiment.tasks.clone();
        for reference in references.iter_mut().filter(|task| names.contains(task.name().as_str())) {
            let task = locator.locate_task(reference, version).and_then(|()| request.load_task(reference));
            match task.and_then(|task| request.projects(&task).map(|_| task)) {
                Ok(task) => request.tasks.push(task),
                Err(error) => {
                    request.broken_tasks.insert(reference.name(), error);
                }
            }
        }
        request.experiment.tasks = references;
        if request.runs_agents {
            let own_files = request.experiment.arms.iter_mut().flat_map(Arm::own_files_mut);
            own_files.for_each(|files| locator.locate_own_files(files));
        }
        Ok(request)
    }
}
