//! What a job's trials run on: Docker, the runtime, and the gateway with its provider.

use std::net::SocketAddrV4;
use std::sync::Arc;

use super::{Request, provider};
use crate::agent;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fetch::Progress;
use crate::gateway::{Gateway, Meter, ModelSource};
use crate::network;
use crate::record::{JobPlan, Provenance, Refusal, Spend};
use crate::runtime::Runtime;
use crate::sandbox::Sandboxes;
use crate::sandbox::docker::{DockerSandboxes, ModelRoute, Site};
use crate::trial::ModelService;

pub struct Services {
    pub sandboxes: Arc<dyn Sandboxes>,
    pub model: Option<ModelService>,
    /// Why no trial may start.
    pub provider_fault: Option<Error>,
    /// They serve for as long as they are kept.
    pub servers: Option<(Gateway, ModelSource)>,
}

impl Services {
    /// Records in `plan` what it settles. `spent` is what earlier runners paid, or `None` if no trial is left to run.
    pub async fn start(
        engine: &Engine,
        request: &Request,
        plan: &mut JobPlan,
        spent: Option<Spend>,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let Request { experiment, schedule, host, dir, .. } = request;
        let site = Site::prepare(engine).await?;
        let mut docker = DockerSandboxes::new(site.clone(), (experiment, host), (plan.id, dir), plan.images.clone())?;
        let Some(spent) = spent.filter(|_| request.calls_model()) else {
            if !request.runs_agents {
                // The agent's work may link to the programs that it was given.
                docker.runtime = Runtime::of_job(engine, &site.warden, &plan.provenance).await?.unwrap_or_default();
            }
            return Ok(Self { sandboxes: Arc::new(docker), model: None, provider_fault: None, servers: None });
        };
        let source = ModelSource::of(experiment, schedule, host).await?;
        let provider_fault = provider::settle(&source, experiment, &mut plan.provenance, progress).await.err();
        docker.runtime = runtime(&site, request, &mut plan.provenance, progress).await?;

        let network = network::ensure(engine, host).await?;
        network.check_bind(host)?;
        let gateway = Gateway::start(network.bind_address(host), source.upstream.clone()).await?;
        let address = SocketAddrV4::new(network.gateway, gateway.address().port());
        docker.model_route = Some(ModelRoute { network_id: network.id, subnet: network.subnet, gateway: address });
        let model = ModelService {
            passes: gateway.passes.clone(),
            gateway: gateway.address(),
            job_meter: Meter::new(spent, schedule.job_caps, Refusal::JobCap),
            provider: source.address(),
            request_models: plan.provenance.request_models.clone(),
        };
        Ok(Self { sandboxes: Arc::new(docker), model: Some(model), provider_fault, servers: Some((gateway, source)) })
    }
}

/// A job keeps the programs that it began with, whatever the settings and this release would now give it.
async fn runtime(site: &Site, request: &Request, recorded: &mut Provenance, progress: Progress<'_>) -> Result<Runtime> {
    let mut parts = agent::staged_parts(&request.experiment.arms);
    if let Some(mut runtime) = Runtime::of_job(&site.engine, &site.warden, recorded).await? {
        // An arm that was added may need more. A runtime of format 1 has everything.
        parts.retain(|part| !runtime.parts.is_empty() && !runtime.parts.contains_key(part.name()));
        if !parts.is_empty() {
            let more = Runtime::ensure(&site.engine, &request.host, &parts, progress).await?;
            runtime.parts.extend(more.parts);
            recorded.runtime.extend(more.versions);
            recorded.runtime_parts = runtime.parts.clone();
        }
        return Ok(runtime);
    }
    let runtime = Runtime::ensure(&site.engine, &request.host, &parts, progress).await?;
    if recorded.runtime_volume.is_some() && !recorded.has_same_programs(&runtime.versions) {
        let message =
            format!("the job began with {:?}, and the runtime is now {:?}", recorded.runtime, runtime.versions);
        return Err(Error::input(message).hint("set CODEX_BIN, LOOPX_SRC_DIR and the like to what the job began with"));
    }
    recorded.runtime = runtime.versions.clone();
    recorded.runtime_volume = Some(runtime.volume.clone());
    recorded.runtime_parts = runtime.parts.clone();
    Ok(runtime)
}
