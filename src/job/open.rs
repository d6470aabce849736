//! Takes hold of a job's folder, new or begun, and makes ready what its trials share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Request;
use super::harbor_files::{JobTally, write_job_files};
use crate::config::Host;
use crate::engine::{Engine, JOB_DIR_LABEL, JOB_LABEL, Labels};
use crate::error::{Error, Kind, Result};
use crate::fetch::Progress;
use crate::image::Store;
use crate::record::{Event, JobDir, JobPlan, Provenance, RunnerLock, Spend, write_json};
use crate::runtime;
use crate::sandbox::Site;
use crate::task::Task;
use crate::trial::{Model, PinnedImages, Setting};

pub struct Job {
    pub plan: Arc<JobPlan>,
    pub(super) setting: Arc<Setting>,
    pub(super) tasks: Arc<Vec<Task>>,
    pub(super) events: UnboundedReceiver<Event>,
    pub(super) ledger: Ledger,
    pub(super) resumed: bool,
    _lock: RunnerLock,
}

/// Where a job's trials stand. It is read from their folders, and never from the job's `result.json`.
#[derive(Default)]
pub(super) struct Ledger {
    pub tally: JobTally,
    pub finished: BTreeSet<String>,
    /// Unfinished, with an agent's work in them.
    pub begun: BTreeSet<String>,
    /// Finished with an error in place of a reward.
    pub failed: usize,
    spend: Spend,
}

impl Job {
    pub async fn open(mut request: Request, engine: &Engine, progress: Progress<'_>) -> Result<Self> {
        let lock = hold(&request.dir)?;
        request.dir.0 = fs_err::canonicalize(&request.dir.0)?;
        let stored = request.dir.plan()?;
        let resumed = stored.is_some();
        let mut plan = match stored {
            Some(plan) => request.check_against(&plan).map(|()| plan)?,
            None => request.new_plan()?,
        };
        let Request { dir, experiment, schedule, host, tasks } = request;
        if resumed {
            refuse_copy_of_live_job(engine, &dir, &plan).await?;
        } else {
            plan.provenance = provenance(engine);
        }
        let ledger = Ledger::read(&dir, &plan, experiment.verifier.disable)?;
        let images = PinnedImages::new(Store::new(engine, &host)?, plan.images.clone());
        let site = Site::prepare(engine).await?;
        let mut model = None;
        if experiment.uses_codex() && ledger.finished.len() < plan.trials.len() {
            let volume = runtime_volume(&site, &host, &mut plan.provenance, progress).await?;
            model = Some(Model::serve(engine, (&experiment, &schedule, &host), volume, ledger.spend).await?);
        }
        plan.schedule = serde_json::json!(schedule);
        write_json(&dir.plan_path(), &plan)?;
        write_job_files(&dir, &plan, &experiment, &schedule, &tasks)?;
        let (sender, events) = unbounded_channel();
        let setting =
            Setting { site, experiment, schedule, host, images, model, job_id: plan.id, job_dir: dir, events: sender };
        let (plan, setting, tasks) = (Arc::new(plan), Arc::new(setting), Arc::new(tasks));
        Ok(Self { plan, setting, tasks, events, ledger, resumed, _lock: lock })
    }

    pub fn dir(&self) -> &JobDir {
        &self.setting.job_dir
    }
}

impl Ledger {
    fn read(job: &JobDir, plan: &JobPlan, is_ungraded: bool) -> Result<Self> {
        let mut ledger = Self::default();
        for planned in &plan.trials {
            let dir = job.trial(&planned.name);
            let damaged = |error: Error| {
                error
                    .with_kind(Kind::Input)
                    .hint(format!("restore it, or move {} away to run that trial again", dir.0.display()))
            };
            if let Some(result) = dir.result().map_err(damaged)? {
                ledger.spend += result.spend();
                ledger.add(&result, is_ungraded);
            } else if let Some(record) = dir.state().map_err(damaged)? {
                let spends = [record.spend, dir.live().unwrap_or_default().spend];
                ledger.spend += record.earlier_spend();
                ledger.spend += spends.into_iter().max_by_key(|spend| spend.usage.total()).unwrap_or_default();
                ledger.begun.extend((!record.steps.is_empty()).then(|| planned.name.clone()));
            }
        }
        Ok(ledger)
    }

    pub fn add(&mut self, result: &crate::record::TrialResult, is_ungraded: bool) {
        let is_well = match is_ungraded {
            true => result.exception().is_none_or(|exception| exception.reward_counts()),
            false => result.valid_rewards().is_some(),
        };
        self.failed += usize::from(!is_well);
        self.finished.insert(result.trial_name.clone());
        self.tally.add(result);
    }
}

fn hold(dir: &JobDir) -> Result<RunnerLock> {
    let folder = dir.0.display();
    if !dir.plan_path().exists() && ["config.json", "result.json"].iter().any(|name| dir.0.join(name).exists()) {
        return Err(Error::input(format!("{folder} holds a job that lhtb-docker did not begin"))
            .hint("choose another --job-name"));
    }
    dir.lock()?.ok_or_else(|| {
        Error::failed(format!("another runner is working on {folder}"))
            .hint("watch it with `lhtb-docker status`, or stop it first")
    })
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
