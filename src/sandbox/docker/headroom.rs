//! No warden can start in a container that is at its limit of processes. So the agent is frozen from outside, and the
//! limit is raised until it is thawed.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use super::containers::Containers;
use crate::engine::ToolContainer;
use crate::error::{Error, Result};
use crate::warden;

const PATIENCE: Duration = Duration::from_secs(60);
/// For our wardens. The tests get as many as the task allows, besides.
const OWN_PROCESSES: i64 = 64;

#[derive(Default)]
pub struct Headroom {
    /// How often the limit has been raised since it was last as planned.
    raises: AtomicI64,
}

impl Headroom {
    pub fn is_raised(&self) -> bool {
        self.raises.load(Ordering::SeqCst) > 0
    }

    /// The freeze comes first, or the agent would fill the new room too.
    pub async fn raise(&self, containers: &Containers) -> Result<()> {
        signal_agent(containers, warden::FREEZE).await?;
        let raises = self.raises.fetch_add(1, Ordering::SeqCst) + 1;
        let main = containers.project.main_facts();
        let room = raises * (main.limits.pids + OWN_PROCESSES);
        containers.engine.limit_processes(&main.id, main.limits.pids + room).await
    }

    pub async fn lower_and_thaw(&self, containers: &Containers) -> Result<()> {
        let main = containers.project.main_facts();
        containers.engine.limit_processes(&main.id, main.limits.pids).await?;
        signal_agent(containers, warden::THAW).await?;
        self.raises.store(0, Ordering::SeqCst);
        Ok(())
    }
}

async fn signal_agent(containers: &Containers, argument: &str) -> Result<()> {
    let Containers { engine, project, warden_volume, .. } = containers;
    let helper = ToolContainer {
        image: project.main_facts().image_id.clone(),
        command: vec![containers.warden.clone(), argument.to_owned()],
        labels: containers.labels_of_tool("signaller"),
        volumes: vec![(warden_volume.clone(), warden::FOLDER.to_owned())],
        reads_every_file: true,
        signals_processes_of: Some(project.main().to_owned()),
        ..ToolContainer::default()
    };
    let id = engine.create_tool_container(&helper).await?;
    match engine.run_tool_container(&id, PATIENCE, 5).await? {
        (0, _) => Ok(()),
        (status, _) => Err(Error::failed(format!("the helper that was to {argument} the agent exited with {status}"))),
    }
}
