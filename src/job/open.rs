//! A job that is ready to run: its folder claimed, its plan written, and what its trials share started.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Request;
use super::claim::Claim;
use super::ledger::Ledger;
use super::services::{Servers, Services};
use crate::config::Schedule;
use crate::engine::{Engine, JOB_DIR_LABEL, JOB_LABEL, Labels};
use crate::error::{Error, Result};
use crate::fetch::Progress;
use crate::record::{Event, JobDir, JobPlan, OpenJobDir, Provenance, RunnerLock};
use crate::task::Task;
use crate::trial::JobContext;

pub struct Job {
    pub plan: Arc<JobPlan>,
    pub context: Arc<JobContext>,
    pub tasks: Arc<Vec<Task>>,
    /// The context's `job_dir` leads through it.
    pub folder: Arc<OpenJobDir>,
    pub(super) events: UnboundedReceiver<Event>,
    pub(super) ledger: Ledger,
    pub(super) resumed: bool,
    /// Why no trial of an arm may run, by its name.
    pub(super) held_arms: BTreeMap<String, Error>,
    /// The trials that wait for their task to be mended or amended, each with the reason.
    pub(super) held: BTreeMap<String, Error>,
    /// See [`Request::only_trial`].
    pub(super) only_trial: Option<String>,
    _locks: Vec<RunnerLock>,
    _servers: Servers,
}

impl Job {
    pub async fn open(mut request: Request, engine: &Engine, progress: Progress<'_>) -> Result<Self> {
        let mut claim = request.claim().await?;
        claim.held.warnings.iter().for_each(|warning| progress(&format!("warning: {warning}")));
        if claim.resumed {
            refuse_copy_of_live_job(engine, &request.dir, &claim.plan).await?;
        }
        if claim.plan.provenance.engine.is_empty() {
            claim.plan.provenance = provenance(engine, claim.plan.provenance);
        }
        let ledger = Ledger::read(&request.dir, &claim.plan)?;
        let spent = (!ledger.is_complete(&claim.plan)).then(|| ledger.spend());
        let services = Services::start(engine, &request, &mut claim.plan, &claim.secrets, spent, progress).await?;
        let schedule = request.schedule.clone().on_machine(engine.info.cpus, engine.info.memory_bytes);
        Self::new(request, schedule, claim, ledger, services)
    }

    /// `schedule` is the request's, as it applies on this machine.
    pub(super) fn new(
        request: Request,
        schedule: Schedule,
        claim: Claim,
        ledger: Ledger,
        services: Services,
    ) -> Result<Self> {
        claim.write(&request)?;
        let Request { experiment, host, tasks, only_trial, .. } = request;
        let Claim { plan, resumed, folder, locks, fingerprints, secrets, held } = claim;
        let Services { sandboxes, model, provider_faults, servers } = services;
        let (sender, events) = unbounded_channel();
        let context = JobContext {
            sandboxes,
            model,
            experiment,
            schedule,
            host,
            fingerprints,
            image_listings: Arc::default(),
            secrets,
            job_id: plan.id,
            job_name: plan.name.clone(),
            job_dir: folder.dir(),
            events: sender,
        };
        Ok(Self {
            plan: Arc::new(plan),
            context: Arc::new(context),
            tasks: Arc::new(tasks),
            folder: Arc::new(folder),
            events,
            ledger,
            resumed,
            held_arms: provider_faults,
            held: held.trials,
            only_trial,
            _locks: locks,
            _servers: servers,
        })
    }

    pub fn dir(&self) -> &JobDir {
        &self.context.job_dir
    }

    /// Whether it is for this runner to run the trial.
    pub(super) fn owns(&self, trial: &str) -> bool {
        self.only_trial.as_ref().is_none_or(|only| only == trial)
    }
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

fn provenance(engine: &Engine, inherited: Provenance) -> Provenance {
    Provenance {
        lhtb_docker: env!("CARGO_PKG_VERSION").to_owned(),
        engine: engine.info.version.clone(),
        engine_api: engine.info.api_version.clone(),
        kernel: engine.info.kernel.clone(),
        store: engine.info.store.clone(),
        ..inherited
    }
}
