//! Starts, adopts and removes one job's sandboxes on a Docker engine.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::containers::Containers;
use super::fence::Fence;
use super::firewall::Firewall;
use super::pinned::PinnedImages;
use super::project::{Placement, Project, save_logs_labelled};
use super::sandbox::DockerSandbox;
use super::{Blueprint, EngineSetup, GatewayAccess, images};
use crate::compose::{CheckedProject, MountKind};
use crate::config::{Experiment, Host, Secrets, Templates};
use crate::engine::{JOB_DIR_LABEL, JOB_LABEL, Labelled, Labels, Object, ROLE_LABEL, TRIAL_LABEL};
use crate::error::{Error, Result};
use crate::gateway::HostLog;
use crate::image::Store;
use crate::record::{Hosts, JobDir, ServiceReadBack, TaskImages};
use crate::runtime::Runtime;
use crate::sandbox::{Adoption, Purpose, Role, Sandbox, SandboxSpec, Sandboxes};
use crate::task::{Environment, MAIN_SERVICE, Network, Task};
use crate::warden;

pub struct DockerSandboxes {
    engine_setup: EngineSetup,
    experiment: Experiment,
    host: Host,
    job_id: uuid::Uuid,
    job_dir: JobDir,
    images: PinnedImages,
    pub runtime: Runtime,
    /// Present when an arm calls a model, or a task has an allowlist.
    pub gateway: Option<GatewayAccess>,
    /// By the trial's name.
    host_logs: Mutex<HashMap<String, HostLog>>,
}

impl DockerSandboxes {
    /// `settled_images` are those of the job's earlier runners.
    pub fn new(
        engine_setup: EngineSetup,
        experiment: &Experiment,
        host: &Host,
        job_id: uuid::Uuid,
        job_dir: &JobDir,
        settled_images: BTreeMap<String, TaskImages>,
    ) -> Result<Self> {
        Ok(Self {
            images: PinnedImages::new(&engine_setup.engine, Store::new(&engine_setup.engine, host)?, settled_images),
            engine_setup,
            experiment: experiment.clone(),
            host: host.clone(),
            job_id,
            job_dir: job_dir.clone(),
            runtime: Runtime::default(),
            gateway: None,
            host_logs: Mutex::default(),
        })
    }

    /// For a runner, whose build logs go into the job's folder.
    pub fn prepare_images(&mut self, secrets: &Secrets, accepts_rebuilds: bool) {
        self.images.store.log_redactor = secrets.text.clone();
        self.images.accepts_rebuilds = accepts_rebuilds;
    }

    /// The labels that find a trial's objects, also after the job's folder has moved.
    fn labels(&self, trial: &str, role: Option<Role>) -> Labels {
        let mut labels = self.job_label();
        labels.insert(TRIAL_LABEL.to_owned(), trial.to_owned());
        if let Some(role) = role {
            labels.insert(ROLE_LABEL.to_owned(), role.name().to_owned());
        }
        labels
    }

    fn job_label(&self) -> Labels {
        Labels::from([(JOB_LABEL.to_owned(), self.job_id.to_string())])
    }

    /// Every policy that the sandbox can meet.
    fn networks(&self, spec: &SandboxSpec) -> Vec<Network> {
        match spec.purpose {
            Purpose::Agent { .. } | Purpose::Copy { .. } => self.experiment.networks_of_agent(spec.task),
            Purpose::SeparateVerifier(step) => self.experiment.networks_of_verifier(spec.task, step),
        }
    }

    fn access(&self, spec: &SandboxSpec) -> Option<GatewayAccess> {
        let calls_model = matches!(spec.purpose, Purpose::Agent { calls_model: true, .. });
        let needs_gateway = calls_model || self.networks(spec).iter().any(Network::is_allowlist);
        if needs_gateway { self.gateway.clone() } else { None }
    }

    fn firewall(&self, spec: &SandboxSpec, placement: &Placement) -> Firewall {
        Firewall::new(
            &self.engine_setup.engine,
            &self.engine_setup.warden,
            &placement.labels,
            self.access(spec).map(|access| access.route),
        )
    }

    fn project(&self, task: &Task, purpose: Purpose) -> Result<CheckedProject> {
        let experiment = &self.experiment;
        let host = &self.host;
        let templates = Templates::Strict(&self.host.vars);
        let blueprint = match purpose {
            Purpose::Agent { calls_model, .. } => Blueprint::agent(task, experiment, host, calls_model, templates),
            Purpose::Copy { .. } => Blueprint::agent(task, experiment, host, false, templates),
            Purpose::SeparateVerifier(step) => Blueprint::verifier(task, step, experiment, host, templates),
        };
        Ok(blueprint?.project)
    }

    fn placement(&self, spec: &SandboxSpec, project: &CheckedProject) -> Result<Placement> {
        let (verifier_of, mut volumes) = match spec.purpose {
            Purpose::Agent { staged, .. } | Purpose::Copy { staged } => (None, self.runtime.mounts(staged)),
            Purpose::SeparateVerifier(step) => (Some(step), Vec::new()),
        };
        volumes.push((spec.warden_volume.clone(), warden::FOLDER.to_owned()));
        let mut image_ids = BTreeMap::new();
        for service in project.definition().services.keys() {
            let image = spec.images.get(&images::key(verifier_of, service));
            let image = image.ok_or_else(|| Error::failed(format!("{service} has no image")))?;
            image_ids.insert(service.clone(), image.id.clone());
        }
        let mut labels = self.labels(spec.trial, Some(spec.purpose.role()));
        labels.insert(JOB_DIR_LABEL.to_owned(), self.job_dir.0.to_string_lossy().into_owned());
        Ok(Placement {
            name: spec.name.clone(),
            labels,
            images: image_ids,
            model_network: self.access(spec).map(|access| access.route.network.id.clone()),
            online_network: self.engine_setup.online_network.clone(),
            volumes,
            holder_image: self.engine_setup.warden.image_id.clone(),
            has_offline_phase: self.networks(spec).iter().any(|network| *network != Network::Public),
        })
    }

    fn containers(&self, spec: &SandboxSpec, project: Project, placement: Placement, warden: String) -> Containers {
        let engine = self.engine_setup.engine.clone();
        let warden_volume = spec.warden_volume.clone();
        Containers { engine, project, labels: placement.labels, warden, warden_volume, residents: Default::default() }
    }

    fn sandbox(&self, spec: &SandboxSpec, containers: Containers, firewall: Firewall) -> DockerSandbox {
        let host_log = self.host_logs.lock().unwrap().entry(spec.trial.to_owned()).or_default().clone();
        let fence = Fence::new(containers, firewall, self.access(spec), host_log);
        DockerSandbox::new(fence, self.runtime.clone(), environment(spec).workdir.clone(), spec.images)
    }

    async fn take_over(&self, spec: &SandboxSpec<'_>, recorded: &[ServiceReadBack]) -> Result<Adoption> {
        let engine = &self.engine_setup.engine;
        let checked = self.project(spec.task, spec.purpose)?;
        let placement = self.placement(spec, &checked)?;
        let firewall = self.firewall(spec, &placement);
        let adoption = Project::adopt(engine, &checked, &placement, &firewall, &spec.network, recorded);
        let (project, restarted) = match adoption.await? {
            Ok(adopted) => adopted,
            Err(loss) => return Ok(Adoption::Gone(loss)),
        };
        let file_name = self.engine_setup.warden.put_into(engine, &spec.warden_volume).await?;
        let warden = format!("{}/{file_name}", warden::FOLDER);
        let containers = self.containers(spec, project, placement, warden);
        Ok(Adoption::Running { sandbox: Arc::new(self.sandbox(spec, containers, firewall)), restarted })
    }
}

#[async_trait]
impl Sandboxes for DockerSandboxes {
    async fn images(&self, task: &Task, build_log: &Path) -> Result<TaskImages> {
        self.images.of_task(&self.experiment, &self.host, task, build_log).await
    }

    async fn images_of_earlier_verifiers(&self, task: &Task, build_log: &Path) -> Result<TaskImages> {
        self.images.of_earlier_verifiers(&self.experiment, &self.host, task, build_log).await
    }

    fn settled_images(&self) -> BTreeMap<String, TaskImages> {
        self.images.recorded()
    }

    fn warden_volume(&self) -> &str {
        &self.engine_setup.warden.volume
    }

    fn writable_folders(&self, task: &Task) -> Vec<PathBuf> {
        // A task that cannot be read now has changed, and the check of its files says so.
        let Ok(project) = self.project(task, Purpose::Agent { staged: &[], calls_model: false }) else {
            return Vec::new();
        };
        let mounts = project.definition().services.values().flat_map(|service| &service.volumes);
        let writable = mounts.filter(|mount| mount.kind == MountKind::Bind && !mount.read_only);
        writable.filter_map(|mount| mount.source.as_deref().map(PathBuf::from)).collect()
    }

    async fn start(&self, spec: &SandboxSpec<'_>) -> Result<Arc<dyn Sandbox>> {
        let engine = &self.engine_setup.engine;
        let checked = self.project(spec.task, spec.purpose)?;
        let placement = self.placement(spec, &checked)?;
        let firewall = self.firewall(spec, &placement);
        let project = Project::start(engine, &checked, &placement, &firewall, &spec.network).await?;
        let containers = self.containers(spec, project, placement, warden::PROGRAM.into());
        let sandbox = self.sandbox(spec, containers, firewall);
        sandbox.make_ready(&spec.network).await?;

        let sandbox: Arc<dyn Sandbox> = Arc::new(sandbox);
        let has_own_image = matches!(spec.purpose, Purpose::SeparateVerifier(step) if step.verifier_brings_image());
        if let Some(folder) = spec.task.workdir_upload()
            && !has_own_image
        {
            sandbox.upload_to_workdir(folder).await?;
        }
        Ok(sandbox)
    }

    async fn adopt(&self, spec: &SandboxSpec<'_>, recorded: &[ServiceReadBack]) -> Result<Adoption> {
        self.take_over(spec, recorded).await.map_err(|error| {
            let main = recorded.iter().find(|it| it.service == MAIN_SERVICE).map_or("", |it| &it.container_id);
            let hint = format!("mend that, or give up the trial's work with `docker rm -f {main:.12}`");
            error.context("its containers cannot be adopted").hint(hint)
        })
    }

    async fn remove(&self, trial: &str, role: Option<Role>) -> Result<()> {
        self.engine_setup.engine.remove_labelled(&self.labels(trial, role)).await
    }

    async fn sweep(&self, finished_trials: &[&str]) -> Result<()> {
        let engine = &self.engine_setup.engine;
        let is_finished = |it: &Object| it.labels.get(TRIAL_LABEL).is_some_and(|it| finished_trials.contains(&&**it));
        let Labelled { mut containers, mut networks, mut volumes } = engine.labelled(&self.job_label()).await?;
        for objects in [&mut containers, &mut networks, &mut volumes] {
            objects.retain(is_finished);
        }
        engine.remove_all(&Labelled { containers, networks, volumes }).await?;
        // These belong to no job, and another runner may be removing them too.
        let _ = engine.remove_all(&engine.abandoned_tool_containers().await?).await;
        Ok(())
    }

    async fn save_logs(&self, trial: &str, folder: &Path, secrets: &Secrets) -> Result<()> {
        save_logs_labelled(&self.engine_setup.engine, &self.labels(trial, None), folder, secrets).await
    }

    async fn memory_in_use(&self, container: &str) -> Option<u64> {
        self.engine_setup.engine.memory_in_use(container).await
    }

    async fn check_disk(&self, min_free_mb: u64) -> Result<()> {
        self.engine_setup.check_disk(min_free_mb).await
    }

    fn take_hosts(&self, trial: &str) -> Hosts {
        self.host_logs
            .lock()
            .unwrap()
            .get(trial)
            .map(|log| std::mem::take(&mut *log.lock().unwrap()))
            .unwrap_or_default()
    }

    async fn ping(&self) -> Result<()> {
        self.engine_setup.engine.ping().await
    }
}

fn environment<'a>(spec: &SandboxSpec<'a>) -> &'a Environment {
    let separate = match spec.purpose {
        Purpose::SeparateVerifier(step) => step.verifier.separate.as_ref(),
        Purpose::Agent { .. } | Purpose::Copy { .. } => None,
    };
    separate.map_or(&spec.task.environment, |separate| &separate.environment)
}
