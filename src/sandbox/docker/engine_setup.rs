//! What every sandbox on an engine shares, and what must be asked of the engine's own machine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::GatewayAccess;
use crate::compose::{CheckedProject, MountKind};
use crate::config::Host;
use crate::engine::{Engine, Labels, SHARED_LABEL, ToolContainer};
use crate::error::{Error, Kind, Result};
use crate::gateway::Gateway;
use crate::network::{self, Route};
use crate::record::{check_disk, require_room};
use crate::runtime::Warden;

/// Measuring from inside takes a container, so its result is kept for so long.
const MEASURE_PAUSE: Duration = Duration::from_secs(20);
const BOUND: &str = "/bound";

#[derive(Clone)]
pub struct EngineSetup {
    pub engine: Engine,
    pub warden: Warden,
    pub(super) online_network: String,
    /// The free MiB, and when they were measured.
    free_disk: Arc<Mutex<Option<(u64, Instant)>>>,
}

impl EngineSetup {
    pub async fn prepare(engine: &Engine) -> Result<Self> {
        let (warden, online_network) = tokio::try_join!(Warden::ensure(engine), network::ensure_online(engine))?;
        Ok(Self { engine: engine.clone(), warden, online_network, free_disk: Arc::default() })
    }

    pub async fn open_route_to(&self, gateway: &Gateway, host: &Host) -> Result<GatewayAccess> {
        let network = network::ensure(&self.engine, host).await?;
        let route =
            Route::open(&self.engine, &self.warden, network, host, gateway.acceptor(), gateway.proof_path()).await?;
        Ok(GatewayAccess { route: Arc::new(route), proxy: gateway.proxy() })
    }

    pub(super) async fn check_disk(&self, min_free_mb: u64) -> Result<()> {
        let info = &self.engine.info;
        // The containerd store keeps its layers in a folder that the engine does not tell.
        if info.is_local && !info.is_rootless && !info.uses_containerd_store() {
            return check_disk(&[&info.data_dir], min_free_mb);
        }
        let mut last = self.free_disk.lock().await;
        if last.is_none_or(|(_, at)| at.elapsed() > MEASURE_PAUSE) {
            let measures = self.warden.measure(&self.engine, ToolContainer::default()).await?;
            *last = Some((measures.free_disk_bytes.map_or(u64::MAX, |bytes| bytes >> 20), Instant::now()));
        }
        require_room("Docker's containers and volumes", last.map(|(free_mb, _)| free_mb), min_free_mb)
    }
}

/// Refuses a bind mount whose source is not the same on the engine's machine as on ours.
pub async fn check_binds(engine: &Engine, warden: &Warden, project: &CheckedProject) -> Result<()> {
    let services = project.definition().services.iter().filter(|_| !engine.info.is_local);
    for (name, service) in services {
        for mount in service.volumes.iter().filter(|mount| mount.kind == MountKind::Bind) {
            let source = mount.source.as_deref().unwrap_or_default();
            if !is_shared(engine, warden, source).await? {
                let target = &mount.target;
                let endpoint = &engine.info.endpoint;
                return Err(Error::input(format!(
                    "`services.{name}.volumes` binds {source} to {target}, but the engine at {endpoint} does not see our {source}"
                ))
                .hint("run lhtb-docker on the engine's machine, share the folder under the same path, or COPY it into the image"));
            }
        }
    }
    Ok(())
}

/// A socket, a device or what we lack can only mean the engine's own.
async fn is_shared(engine: &Engine, warden: &Warden, source: &str) -> Result<bool> {
    let Some(ours) = Path::new(source).metadata().ok().filter(|it| it.is_file() || it.is_dir()) else {
        return Ok(true);
    };
    let reader = ToolContainer {
        image: warden.image_id.clone(),
        command: vec!["/never-started".to_owned()],
        labels: Labels::from([(SHARED_LABEL.to_owned(), "reader".to_owned())]),
        bind: Some((source.to_owned(), BOUND.to_owned())),
        ..ToolContainer::default()
    };
    let id = match engine.create_tool_container(&reader).await {
        Err(error) if error.kind == Kind::Rejected => return Ok(false),
        created => created?,
    };
    let theirs = engine.size_and_time(&id, BOUND).await;
    engine.remove_container(&id).await?;
    let (size, changed) = theirs?;
    Ok(changed == Some(ours.mtime()) && (ours.is_dir() || size == ours.len()))
}
