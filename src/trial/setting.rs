//! What all the trials of a runner share.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddrV4;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use super::PinnedImages;
use crate::compose::MountKind;
use crate::config::{Arm, Experiment, FeedbackMode, Host, Schedule, Templates};
use crate::engine::{Engine, JOB_DIR_LABEL, JOB_LABEL, Labels, TRIAL_LABEL};
use crate::error::Result;
use crate::gateway::{Gateway, Meter, ModelSource};
use crate::network;
use crate::record::{Event, FORMAT, JobDir, Refusal, Spend, TrialRecord};
use crate::sandbox::{Blueprint, ModelRoute, Site};
use crate::task::{Fingerprint, Task};

pub struct Setting {
    pub site: Site,
    pub experiment: Experiment,
    pub schedule: Schedule,
    pub host: Host,
    pub images: PinnedImages,
    /// By the task's folder.
    pub fingerprints: HashMap<PathBuf, Fingerprint>,
    /// Present when an arm calls a model.
    pub model: Option<Model>,
    pub job_id: uuid::Uuid,
    pub job_dir: JobDir,
    pub events: UnboundedSender<Event>,
}

/// The gateway, and all else that Codex needs.
pub struct Model {
    pub(super) gateway: Arc<Gateway>,
    pub(super) route: ModelRoute,
    pub(super) runtime_volume: String,
    pub job_meter: Arc<Meter>,
    /// The provider's address.
    pub(super) provider: String,
    pub(super) request_models: BTreeMap<String, String>,
    _source: ModelSource,
}

impl Model {
    /// `spent` is what the job's earlier runners paid.
    pub async fn serve(
        engine: &Engine,
        (schedule, host): (&Schedule, &Host),
        (source, request_models): (ModelSource, BTreeMap<String, String>),
        runtime_volume: String,
        spent: Spend,
    ) -> Result<Self> {
        let network = network::ensure(engine, host).await?;
        network.check_bind(host)?;
        let gateway = Arc::new(Gateway::start(network.bind_address(host), source.upstream.clone()).await?);
        let address = SocketAddrV4::new(network.gateway, gateway.address().port());
        let route = ModelRoute { network_id: network.id, subnet: network.subnet, gateway: address };
        let job_meter = Meter::new(spent, schedule.job_caps, Refusal::JobCap);
        Ok(Self {
            gateway,
            route,
            runtime_volume,
            job_meter,
            provider: source.address(),
            request_models,
            _source: source,
        })
    }
}

impl Setting {
    /// The labels that find a trial's objects, also after the job's folder has moved.
    pub fn labels(&self, trial: &str) -> Labels {
        Labels::from([(JOB_LABEL.to_owned(), self.job_id.to_string()), (TRIAL_LABEL.to_owned(), trial.to_owned())])
    }

    /// The folders of the host that the task's containers can write to.
    pub(super) fn writable(&self, task: &Task) -> Vec<PathBuf> {
        let templates = Templates::Strict(&self.host.vars);
        // A task that cannot be read now has changed, and the check of its files says so.
        let Ok(blueprint) = Blueprint::agent(task, &self.experiment, &self.host, false, templates) else {
            return Vec::new();
        };
        let mounts = blueprint.project.model().services.values().flat_map(|service| &service.volumes);
        let writable = mounts.filter(|mount| mount.kind == MountKind::Bind && !mount.read_only);
        writable.filter_map(|mount| mount.source.as_deref().map(PathBuf::from)).collect()
    }

    pub(super) fn folder_label(&self) -> (String, String) {
        (JOB_DIR_LABEL.to_owned(), self.job_dir.0.to_string_lossy().into_owned())
    }

    pub(super) fn new_record(&self, task: &Task, arm: &Arm) -> TrialRecord {
        TrialRecord {
            format: FORMAT,
            task: task.dir_name.clone(),
            arm: arm.name.clone(),
            started_at: chrono::Utc::now(),
            scripted_model: self.experiment.scripted_model.is_some() && arm.codex().is_some(),
            ignored_options: arm.ignored_options.clone(),
            keep_services: self.experiment.keep_services,
            diagnostic_feedback: self.experiment.feedback_mode == FeedbackMode::Diagnostic,
            ..TrialRecord::default()
        }
    }
}
