//! Takes hold of a job's folder, new or begun, and makes ready what its trials share.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::harbor_files::write_job_files;
use super::ledger::Ledger;
use super::{Request, provider, slurm};
use crate::config::Host;
use crate::engine::{Engine, JOB_DIR_LABEL, JOB_LABEL, Labels};
use crate::error::{Error, Result};
use crate::fetch::Progress;
use crate::gateway::ModelSource;
use crate::image::Store;
use crate::record::{Event, JobDir, JobPlan, Provenance, RunnerLock, write_json};
use crate::runtime;
use crate::sandbox::Site;
use crate::task::{Fingerprint, Task};
use crate::trial::{Model, PinnedImages, Setting};

pub struct Job {
    pub plan: Arc<JobPlan>,
    pub(super) setting: Arc<Setting>,
    pub(super) tasks: Arc<Vec<Task>>,
    pub(super) events: UnboundedReceiver<Event>,
    pub(super) ledger: Ledger,
    pub(super) resumed: bool,
    /// Why no trial may start.
    pub(super) provider_fault: Option<Error>,
    /// See [`Request::only_trial`].
    pub(super) only_trial: Option<String>,
    _locks: Vec<RunnerLock>,
}

/// A job's folder that no other runner can take, with the plan that it has or is to get.
pub(super) struct Held {
    pub plan: JobPlan,
    pub resumed: bool,
    pub locks: Vec<RunnerLock>,
    pub fingerprints: HashMap<PathBuf, Fingerprint>,
}

impl Job {
    pub async fn open(mut request: Request, engine: &Engine, progress: Progress<'_>) -> Result<Self> {
        let Held { mut plan, resumed, locks, fingerprints } = request.hold().await?;
        let Request { dir, experiment, schedule, host, tasks, only_trial, .. } = request;
        if resumed {
            refuse_copy_of_live_job(engine, &dir, &plan).await?;
        }
        if plan.provenance.engine.is_empty() {
            plan.provenance = provenance(engine);
        }
        let ledger = Ledger::read(&dir, &plan, &experiment)?;
        let images = PinnedImages::new(Store::new(engine, &host)?, plan.images.clone());
        let site = Site::prepare(engine).await?;
        let (mut model, mut provider_fault) = (None, None);
        if experiment.uses_codex() && !ledger.is_complete(&plan) {
            let (recorded, source) = (&mut plan.provenance, ModelSource::of(&experiment, &schedule, &host).await?);
            let has_old_runtime = recorded.predates_request_models();
            provider_fault = provider::settle(&source, &experiment, recorded, progress).await.err();
            let volume = runtime_volume(&site, &host, recorded, progress).await?;
            if has_old_runtime {
                runtime::upgrade(engine, &site.warden, &volume).await?;
            }
            let provider = (source, recorded.request_models.clone());
            model = Some(Model::serve(engine, (&schedule, &host), provider, volume, ledger.spend()).await?);
        }
        if only_trial.is_some() {
            add_to_shared_plan(&dir, &plan)?;
        } else {
            write_json(&dir.plan_path(), &plan)?;
            write_job_files(&dir, &plan, &experiment, &schedule, &tasks)?;
        }
        let (sender, events) = unbounded_channel();
        let setting = Setting {
            site,
            experiment,
            schedule,
            host,
            images,
            fingerprints,
            model,
            job_id: plan.id,
            job_dir: dir,
            events: sender,
        };
        let (plan, setting, tasks) = (Arc::new(plan), Arc::new(setting), Arc::new(tasks));
        Ok(Self { plan, setting, tasks, events, ledger, resumed, provider_fault, only_trial, _locks: locks })
    }

    pub fn dir(&self) -> &JobDir {
        &self.setting.job_dir
    }

    /// Whether it is for this runner to run the trial.
    pub(super) fn owns(&self, trial: &str) -> bool {
        self.only_trial.as_ref().is_none_or(|only| only == trial)
    }
}

impl Request {
    pub(super) async fn hold(&mut self) -> Result<Held> {
        let locks = self.lock()?;
        self.dir.0 = fs_err::canonicalize(&self.dir.0)?;
        let fingerprints = self.fingerprints()?;
        let Some(plan) = self.dir.plan()? else {
            return Ok(Held { plan: self.new_plan(&fingerprints)?, resumed: false, locks, fingerprints });
        };
        if self.only_trial.is_none() && slurm::has_in_queue(&plan).await {
            let array = plan.slurm_array.unwrap_or_default();
            return Err(Error::failed(format!("Slurm still has trials of {} in its queue", self.dir.0.display()))
                .hint(format!("wait for them, or run `scancel {array}` first")));
        }
        self.check_against(&plan, &fingerprints)?;
        let plan = JobPlan { schedule: serde_json::json!(self.schedule), ..plan };
        Ok(Held { plan, resumed: true, locks, fingerprints })
    }

    fn lock(&self) -> Result<Vec<RunnerLock>> {
        let (dir, folder) = (&self.dir, self.dir.0.display());
        if !dir.plan_path().exists() && ["config.json", "result.json"].iter().any(|name| dir.0.join(name).exists()) {
            return Err(Error::input(format!("{folder} holds a job that lhtb-docker did not begin"))
                .hint("choose another --job-name"));
        }
        let locks = match &self.only_trial {
            Some(trial) => vec![dir.lock_shared()?, dir.trial(trial).lock()?],
            None => vec![dir.lock()?],
        };
        locks.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Error::failed(format!("another runner is working on {folder}"))
                .hint("watch it with `lhtb-docker status`, or stop it first")
        })
    }
}

/// Adds what one of several runners has settled, where no other has settled it first.
pub(super) fn add_to_shared_plan(dir: &JobDir, own: &JobPlan) -> Result<()> {
    let _turn = dir.take_turn()?;
    let mut plan = dir.required_plan()?;
    if plan.provenance.engine.is_empty() {
        plan.provenance = own.provenance.clone();
    }
    for (task, images) in &own.images {
        let known = plan.images.entry(task.clone()).or_default();
        *known = images.clone().into_iter().chain(std::mem::take(known)).collect();
    }
    write_json(&dir.plan_path(), &plan)
}

/// A copy of a job's folder has the same ID, and would take the original's containers.
async fn refuse_copy_of_live_job(engine: &Engine, dir: &JobDir, plan: &JobPlan) -> Result<()> {
    let objects = engine.labelled(&Labels::from([(JOB_LABEL.to_owned(), plan.id.to_string())])).await?;
    let mut folders = objects.containers.iter().filter_map(|it| it.labels.get(JOB_DIR_LABEL)).map(Path::new);
    match folders.find(|folder| folder.canonicalize().is_ok_and(|it| it != dir.0 && JobDir(it).has_runner())) {
        Some(original) => Err(Error::failed(format!("this is a copy of {}, which is running", original.display()))),
        None => Ok(()),
    }
}

fn provenance(engine: &Engine) -> Provenance {
    Provenance {
        lhtb_docker: env!("CARGO_PKG_VERSION").to_owned(),
        engine: engine.info.version.clone(),
        engine_api: engine.info.api_version.clone(),
        kernel: engine.info.kernel.clone(),
        ..Provenance::default()
    }
}

/// A job keeps the Codex and LoopX that it began with, whatever the settings and this release would now give it.
async fn runtime_volume(site: &Site, host: &Host, recorded: &mut Provenance, progress: Progress<'_>) -> Result<String> {
    if let Some(volume) = &recorded.runtime_volume
        && runtime::is_ready(&site.engine, &site.warden, volume).await?
    {
        return Ok(volume.clone());
    }
    let runtime = runtime::ensure(&site.engine, host, &site.warden, progress).await?;
    let versions: BTreeMap<String, String> = serde_json::from_value(serde_json::json!(runtime.versions))?;
    if recorded.runtime_volume.is_some() && versions != recorded.runtime {
        return Err(Error::input(format!(
            "the job began with {:?}, and the runtime is now {versions:?}",
            recorded.runtime
        ))
        .hint("set CODEX_BIN, LOOPX_SRC_DIR and the like to what the job began with"));
    }
    (recorded.runtime, recorded.runtime_volume) = (versions, Some(runtime.volume.clone()));
    Ok(runtime.volume)
}
