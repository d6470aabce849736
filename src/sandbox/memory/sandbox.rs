//! The two traits, over containers in memory.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::browse::MemoryBrowser;
use super::process::MemoryProcess;
use super::sentinel::MemorySentinel;
use super::watch::MemoryWatch;
use super::world::Container;
use super::{Call, Machine, World};
use crate::config::Secrets;
use crate::engine::Archive;
use crate::error::{Error, Result};
use crate::record::{ServiceReadBack, TaskImages};
use crate::sandbox::interface::Fill;
use crate::sandbox::paths::{AGENT_LOGS, ARTIFACT_LOGS, VERIFIER_LOGS};
use crate::sandbox::unpack::unpack;
use crate::sandbox::{
    Adoption, Areas, Filter, Halt, Loss, LossKind, Process, Role, Sandbox, SandboxSpec, Sandboxes, Unpacked,
};
use crate::syntax::Vars;
use crate::task::{MAIN_SERVICE, Network, Task};
use crate::warden::{Command, Op, Reply, Spare};

const WORKDIR: &str = "/app";
/// A task with a Compose file has this one sidecar.
const SIDECAR: &str = "side";
const ANY: Call = Call::Other(None);

pub struct MemorySandboxes(pub Machine);

struct MemorySandbox {
    machine: Machine,
    /// The main container first.
    services: Vec<ServiceReadBack>,
    env: Vars,
}

impl MemorySandboxes {
    fn sandbox(&self, services: Vec<ServiceReadBack>) -> Arc<dyn Sandbox> {
        Arc::new(MemorySandbox { machine: self.0.clone(), services, env: Vars::new() })
    }
}

#[async_trait]
impl Sandboxes for MemorySandboxes {
    async fn images(&self, _: &Task, _: &Path) -> Result<TaskImages> {
        self.0.call(ANY, |_| Ok(TaskImages::new())).await
    }

    fn settled_images(&self) -> BTreeMap<String, TaskImages> {
        BTreeMap::new()
    }

    fn warden_volume(&self) -> &str {
        ""
    }

    fn writable_folders(&self, _: &Task) -> Vec<PathBuf> {
        Vec::new()
    }

    async fn start(&self, spec: &SandboxSpec<'_>) -> Result<Arc<dyn Sandbox>> {
        let has_sidecar = spec.task.environment_dir().join(crate::compose::FILE_NAME).exists();
        let mut services = Vec::new();
        for service in [MAIN_SERVICE].into_iter().chain(has_sidecar.then_some(SIDECAR)) {
            let create = |world: &mut World| {
                let id = world.create(spec.trial, spec.purpose.role(), service);
                Ok(read_back(&id, world.running(&id)?))
            };
            services.push(self.0.call(ANY, create).await?);
        }
        let sandbox = self.sandbox(services);
        let folders = [WORKDIR, AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS].map(|path| Op::OpenUp { path: path.into() });
        sandbox.perform_as_root(folders.into()).await?;
        sandbox.fence(&spec.network).await?;
        if let Some(folder) = spec.task.workdir_upload() {
            sandbox.upload_to_workdir(folder).await?;
        }
        Ok(sandbox)
    }

    async fn adopt(&self, _: &SandboxSpec<'_>, recorded: &[ServiceReadBack]) -> Result<Adoption> {
        let adopt = |world: &mut World| {
            let losses = losses(world, recorded);
            if let Some(removal) = losses.iter().find(|loss| loss.kind == LossKind::Removed) {
                return Ok(Adoption::Gone(removal.clone()));
            }
            let mut services = Vec::new();
            for ServiceReadBack { container_id: id, .. } in recorded {
                let container = world.containers.get_mut(id).expect("none was removed");
                container.starts += u32::from(!container.is_running);
                container.is_running = true;
                services.push(read_back(id, container));
            }
            let restarted = losses.into_iter().map(|loss| loss.service).collect();
            Ok(Adoption::Running { sandbox: self.sandbox(services), restarted })
        };
        self.0.call(ANY, adopt).await
    }

    async fn remove(&self, trial: &str, role: Option<Role>) -> Result<()> {
        let goes = |container: &Container| container.trial == trial && role.is_none_or(|role| role == container.role);
        remove_where(&self.0, |_, container| goes(container)).await
    }

    async fn sweep(&self, finished_trials: &[&str]) -> Result<()> {
        remove_where(&self.0, |_, container| finished_trials.contains(&container.trial.as_str())).await
    }

    async fn save_logs(&self, _: &str, _: &Path, _: &Secrets) -> Result<()> {
        self.0.call(ANY, |_| Ok(())).await
    }

    async fn memory_in_use(&self, _: &str) -> Option<u64> {
        None
    }

    async fn check_disk(&self, _: u64) -> Result<()> {
        Ok(())
    }

    async fn ping(&self) -> Result<()> {
        self.0.call(Call::Ping, |_| Ok(())).await
    }
}

impl MemorySandbox {
    fn id_of(&self, service: &str) -> Result<&str> {
        let found = self.services.iter().find(|it| it.service == service);
        found
            .map(|it| it.container_id.as_str())
            .ok_or_else(|| Error::rejected(format!("the task has no service {service}")))
    }

    async fn in_container<T>(&self, service: &str, change: impl FnOnce(&mut Container) -> Result<T>) -> Result<T> {
        let id = self.id_of(service)?;
        self.machine.call(Call::Other(Some(id)), |world| change(world.running(id)?)).await
    }
}

#[async_trait]
impl Sandbox for MemorySandbox {
    fn workdir(&self) -> &str {
        WORKDIR
    }

    fn env(&self) -> &Vars {
        &self.env
    }

    fn read_back(&self) -> Vec<ServiceReadBack> {
        self.services.clone()
    }

    async fn start(&self, user: Option<&str>, before: Vec<Op>, command: Command) -> Result<Box<dyn Process>> {
        if !before.is_empty() {
            self.perform(user, before).await?;
        }
        self.start_in(MAIN_SERVICE, user, command).await
    }

    async fn start_in(&self, service: &str, _: Option<&str>, command: Command) -> Result<Box<dyn Process>> {
        Ok(Box::new(MemoryProcess::start(&self.machine, self.id_of(service)?, command).await?))
    }

    async fn start_bridge(&self, _: &[crate::runtime::Part], _: Vec<Op>, _: Command) -> Result<Box<dyn Process>> {
        Err(Error::rejected("a sandbox in memory runs no Python"))
    }

    async fn perform(&self, _: Option<&str>, ops: Vec<Op>) -> Result<Vec<Reply>> {
        self.in_container(MAIN_SERVICE, |main| Ok(ops.into_iter().filter_map(|op| main.perform(op)).collect())).await
    }

    async fn start_guard(&self, _: Spare) -> Result<Box<dyn Process>> {
        self.in_container(MAIN_SERVICE, |_| Ok(())).await?;
        Ok(Box::new(MemoryProcess::guard(&self.machine, self.id_of(MAIN_SERVICE)?)))
    }

    async fn upload(&self, directory: &str, fill: Fill) -> Result<()> {
        let tar = tar_of(fill)?;
        self.in_container(MAIN_SERVICE, |main| main.unpack(directory, &tar)).await
    }

    async fn download(&self, service: Option<&str>, source: &str, target: &Path, filter: Filter) -> Result<Unpacked> {
        let tar = self.in_container(service.unwrap_or(MAIN_SERVICE), |it| it.pack(Path::new(source))).await?;
        unpack(&mut &tar[..], target, &filter)
    }

    fn areas(&self) -> Areas {
        Areas {
            services: self.services.iter().map(|it| (it.service.clone(), Vec::new())).collect(),
            ..Areas::default()
        }
    }

    async fn attend(&self, service: &str, op: Op) -> Result<Option<Box<dyn Process>>> {
        if let Op::Watch { plan, .. } = op {
            return Ok(Some(Box::new(MemoryWatch::begin(&self.machine, self.id_of(service)?, plan.services).await?)));
        }
        if op == Op::Desk {
            return Ok(None);
        }
        if let Op::Sentinel { .. } = op {
            return Ok(Some(Box::new(MemorySentinel::begin(&self.machine, self.id_of(service)?).await?)));
        }
        Ok(Some(Box::new(MemoryBrowser::of_container(&self.machine, self.id_of(service)?).await?)))
    }

    async fn browse_image(&self, _: &str) -> Result<Box<dyn Process>> {
        Ok(Box::new(MemoryBrowser::of_image()))
    }

    async fn close_images(&self) -> Result<()> {
        Ok(())
    }

    async fn stop(&self, service: &str) -> Result<()> {
        let id = self.id_of(service)?;
        let stop = |world: &mut World| {
            world.running(id)?;
            world.stop(id);
            Ok(())
        };
        self.machine.call(Call::Other(Some(id)), stop).await
    }

    async fn upload_to_root(&self, service: &str, fill: Fill) -> Result<()> {
        let id = self.id_of(service)?;
        let tar = tar_of(fill)?;
        let unpack = |world: &mut World| match world.containers.get_mut(id) {
            Some(container) => container.unpack("/", &tar),
            None => Err(Error::failed(format!("there is no container {id}"))),
        };
        self.machine.call(Call::Other(Some(id)), unpack).await
    }

    async fn image_has_tests(&self) -> Result<bool> {
        Ok(false)
    }

    async fn restore_image_tests(&self) -> Result<()> {
        Ok(())
    }

    async fn fence(&self, network: &Network) -> Result<Vec<String>> {
        self.in_container(MAIN_SERVICE, |main| Ok(main.fence.replace(network.clone()))).await.map(|_| Vec::new())
    }

    async fn reach_gateway(&self) -> Result<(), Halt> {
        Ok(())
    }

    async fn loss(&self) -> Result<Option<Loss>> {
        let losses = self.machine.call(ANY, |world| Ok(losses(world, &self.services))).await?;
        Ok(losses.into_iter().min_by_key(|loss| loss.kind != LossKind::Removed))
    }

    async fn settled_loss(&self) -> Result<Option<Loss>> {
        self.loss().await
    }

    async fn save_logs(&self, _: &Path, _: &Secrets) -> Result<()> {
        self.machine.call(ANY, |_| Ok(())).await
    }

    async fn remove(&self) -> Result<()> {
        remove_where(&self.machine, |id, _| self.services.iter().any(|it| it.container_id == id)).await
    }
}

fn tar_of(fill: Fill) -> Result<Vec<u8>> {
    let mut file = tempfile::tempfile()?;
    let mut tar = Vec::new();
    Archive::write(std::io::BufWriter::new(file.try_clone()?), fill)?;
    file.rewind()?;
    file.read_to_end(&mut tar)?;
    Ok(tar)
}

async fn remove_where(machine: &Machine, goes: impl Fn(&str, &Container) -> bool) -> Result<()> {
    let remove = |world: &mut World| {
        world.containers.retain(|id, container| !goes(id, container));
        Ok(())
    };
    machine.call(ANY, remove).await
}

fn read_back(id: &str, container: &Container) -> ServiceReadBack {
    ServiceReadBack {
        service: container.service.clone(),
        container_id: id.to_owned(),
        started_at: container.starts.to_string(),
        ..ServiceReadBack::default()
    }
}

fn losses(world: &World, recorded: &[ServiceReadBack]) -> Vec<Loss> {
    let loss = |record: &ServiceReadBack| {
        let kind = match world.containers.get(&record.container_id) {
            None => LossKind::Removed,
            Some(it) if it.is_running && it.starts.to_string() == record.started_at => return None,
            Some(_) => LossKind::Stopped,
        };
        Some(Loss { service: record.service.clone(), kind })
    };
    recorded.iter().filter_map(loss).collect()
}
