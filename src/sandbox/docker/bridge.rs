//! The container beside a task's in which one of Harbor's agent classes runs.

use std::sync::Mutex;

use super::fence::Fence;
use super::session::Session;
use crate::engine::{JOB_DIR_LABEL, ToolContainer};
use crate::error::{Context, Error, Result};
use crate::image::demo;
use crate::runtime::{Part, Runtime};
use crate::warden::{self, Op};

pub struct Bridge {
    runtime: Runtime,
    container: Mutex<Option<String>>,
}

impl Bridge {
    pub fn new(runtime: Runtime) -> Self {
        Self { runtime, container: Mutex::default() }
    }

    /// Only an idle warden runs in it until it is fenced.
    pub async fn start(&self, fence: &Fence, parts: &[Part], ops: &[Op]) -> Result<Session> {
        let containers = &fence.containers;
        let engine = &fence.containers.engine;
        let access = fence.access.as_ref().ok_or_else(|| Error::failed("the job has no gateway"))?;
        let labels = containers.labels_of_tool("bridge");
        let mut of_earlier_bridges = labels.clone();
        of_earlier_bridges.remove(JOB_DIR_LABEL);
        engine.remove_labelled(&of_earlier_bridges).await?;

        let mut volumes = self.runtime.read_only_mounts(parts);
        volumes.push((containers.warden_volume.clone(), format!("{}:ro", warden::FOLDER)));
        let tool = ToolContainer {
            image: demo::ensure(engine, &|_| {}).await?.id,
            command: vec![containers.warden.clone(), warden::IDLE.to_owned()],
            labels,
            volumes,
            network: Some(access.route.network.id.clone()),
            ..ToolContainer::default()
        };
        let id = engine.create_tool_container(&tool).await?;
        *self.container.lock().unwrap() = Some(id.clone());
        engine.start_container(&id).await?;

        let facts = engine.service_facts(&id).await?.ok_or_else(|| Error::failed("the bridge was removed"))?;
        if !facts.networks.values().map(|endpoint| &endpoint.network_id).eq([&access.route.network.id]) {
            let names = Vec::from_iter(facts.networks.into_keys()).join(", ");
            return Err(Error::failed(format!("the bridge is on {names}, and not on the model-only network alone")));
        }
        fence.put_around_bridge(&id).await.context(|| "cannot fence the bridge")?;
        Session::open(containers, &id, &containers.warden, None, ops).await
    }

    pub fn container(&self) -> Option<String> {
        self.container.lock().unwrap().clone()
    }
}
