//! What all the trials of a runner share.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use crate::agent::ArmProvider;
use crate::checkpoint::ImageListings;
use crate::config::{Experiment, Host, Schedule, Secrets};
use crate::gateway::Meter;
use crate::record::{Event, JobDir};
use crate::sandbox::Sandboxes;
use crate::task::Fingerprint;

pub struct JobContext {
    pub sandboxes: Arc<dyn Sandboxes>,
    /// Present when an arm calls a model.
    pub model: Option<ModelService>,
    pub experiment: Experiment,
    pub schedule: Schedule,
    pub host: Host,
    pub secrets: Secrets,
    /// By the task's name.
    pub fingerprints: HashMap<String, Fingerprint>,
    pub image_listings: Arc<ImageListings>,
    pub job_id: uuid::Uuid,
    pub job_name: String,
    pub job_dir: JobDir,
    pub events: UnboundedSender<Event>,
}

/// The job's gateway, and the providers behind it.
pub struct ModelService {
    pub gateway: SocketAddr,
    pub job_meter: Arc<Meter>,
    /// By the arm's name.
    pub providers: BTreeMap<String, ArmProvider>,
}
