//! What every sandbox on an engine shares.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::GatewayAccess;
use crate::config::Host;
use crate::engine::{Engine, ToolContainer};
use crate::error::Result;
use crate::gateway::Gateway;
use crate::network::{self, Route};
use crate::record::{check_disk, require_room};
use crate::runtime::Warden;

/// Measuring from inside takes a container, so its result is kept for so long.
const MEASURE_PAUSE: Duration = Duration::from_secs(20);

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
