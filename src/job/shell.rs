//! Containers restored from a checkpoint for a user to look into. Nothing that happens in them is kept.

use std::sync::Arc;

use super::inputs::Version;
use super::{Request, StoredJob};
use crate::agent;
use crate::checkpoint::{Masks, Restore, Snapshot};
use crate::config::{Arm, Overrides};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::record::{CheckpointRecord, PlannedTrial};
use crate::runtime::Runtime;
use crate::sandbox::docker::{DockerSandboxes, EngineSetup};
use crate::sandbox::{self, Halt, Purpose, Role, Sandbox, SandboxSpec, Sandboxes};
use crate::syntax::Vars;
use crate::task::MAIN_SERVICE;

pub struct Throwaway {
    pub engine: Engine,
    sandboxes: DockerSandboxes,
    request: Request,
    trial: String,
    arm: Arm,
    _gateway: Gateway,
}

/// The main container, as the agent had it.
pub struct RestoredContainer {
    pub container: String,
    pub user: Option<String>,
    pub workdir: String,
    /// Those that lead to an allowlist's proxy.
    pub variables: Vars,
    /// Where it may differ from the original, in words.
    pub notes: Vec<String>,
    /// The proxy serves its containers only while it is held.
    _sandbox: Arc<dyn Sandbox>,
}

impl Throwaway {
    /// Starts nothing yet.
    pub async fn new(job: &StoredJob, trial: &PlannedTrial, flags: &Overrides) -> Result<Self> {
        let mut request = job.request_without_agents(false, job.real_dir.clone(), flags)?;
        job.load_tasks(&mut request, std::slice::from_ref(trial), Version::Present, flags)?;
        let engine = Engine::connect().await?;
        let engine_setup = EngineSetup::prepare(&engine).await?;
        let runtime = Runtime::of_job(&engine, &engine_setup.warden, &job.plan.provenance).await?;
        // Under an ID of its own, no runner of the job takes these containers for its trial's.
        let owner = uuid::Uuid::new_v4();
        let images = job.agent_images(&request);
        let mut sandboxes = DockerSandboxes::new(
            engine_setup.clone(),
            &request.experiment,
            &request.host,
            owner,
            &request.dir,
            images,
        )?;
        sandboxes.runtime = runtime.unwrap_or_default();
        let gateway = Gateway::start([])?;
        if request.has_allowlist() {
            sandboxes.gateway = Some(engine_setup.open_route_to(&gateway, &request.host).await?);
        }
        Ok(Self {
            engine,
            sandboxes,
            request,
            trial: trial.name.clone(),
            arm: job.plan.arm(trial).clone(),
            _gateway: gateway,
        })
    }

    /// The caller removes the containers, also after a failure.
    pub async fn restore(&self, checkpoint: &CheckpointRecord, snapshot: Snapshot) -> Result<RestoredContainer> {
        let Request { experiment, host, tasks, .. } = &self.request;
        let task = &tasks[0];
        let build_log = tempfile::NamedTempFile::new()?;
        let step = task.steps.get(checkpoint.step).ok_or_else(|| Error::input("the task now has fewer steps"))?;
        let spec = SandboxSpec {
            trial: &self.trial,
            name: sandbox::unique_name(&self.trial, Role::Agent),
            task,
            images: &self.sandboxes.images(task, build_log.path()).await?,
            warden_volume: self.sandboxes.warden_volume().to_owned(),
            purpose: Purpose::Agent { staged: &agent::of(&self.arm).staged(), calls_model: false },
            network: experiment.environment_network(task),
        };
        let started = sandbox::start_in_time(&self.sandboxes, &spec, experiment.build_timeout(task), &|| {});
        let fresh = started.await.map_err(Halt::into_error)?;
        if let Some(check) = &task.environment.healthcheck {
            fresh.await_health(check).await.map_err(Halt::into_error)?;
        }
        let masks = Masks::new(&self.request.secrets(), experiment.table_values(task, host));
        let spec = SandboxSpec { network: experiment.restart_network(&self.arm, task, step), ..spec };
        let restore = Restore {
            sandboxes: &self.sandboxes,
            spec: &spec,
            checkpoint,
            masks: &masks,
            images: &Default::default(),
            healthchecks: task.environment.healthcheck.iter().chain(&step.healthcheck).collect(),
        };
        let restored = restore.run(fresh, snapshot).await.map_err(Halt::into_error)?;
        let network = experiment.agent_network(&self.arm, task, step);
        restored.sandbox.fence(&network).await?;

        let main = restored.sandbox.read_back().into_iter().find(|it| it.service == MAIN_SERVICE);
        Ok(RestoredContainer {
            container: main.expect("every sandbox has a main container").container_id,
            user: step.agent.user.clone(),
            workdir: restored.sandbox.workdir().to_owned(),
            variables: if network.is_allowlist() { restored.sandbox.proxy_variables() } else { Vars::new() },
            notes: restored.notes.into_iter().chain(restored.unhealthy).collect(),
            _sandbox: restored.sandbox,
        })
    }

    pub async fn remove(&self) -> Result<()> {
        self.sandboxes.remove(&self.trial, None).await
    }
}
