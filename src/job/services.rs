//! What a job's trials run on: Docker, the runtime, and the gateway with its providers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Request, provider};
use crate::agent::{self, ArmProvider};
use crate::config::{Arm, Secrets};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fetch::Progress;
use crate::gateway::{Gateway, Meter, ModelSource};
use crate::record::{JobPlan, Provenance, Refusal, Spend};
use crate::runtime::Runtime;
use crate::sandbox::Sandboxes;
use crate::sandbox::docker::{DockerSandboxes, EngineSetup};
use crate::task;
use crate::trial::ModelService;

pub struct Services {
    pub sandboxes: Arc<dyn Sandboxes>,
    pub model: Option<ModelService>,
    /// Why no trial of an arm may start, by its name.
    pub provider_faults: BTreeMap<String, Error>,
    pub servers: Servers,
}

/// They serve for as long as they are kept.
#[derive(Default)]
pub struct Servers {
    _gateway: Option<Gateway>,
    _source: Option<ModelSource>,
}

impl Services {
    /// Records in `plan` what it settles. `spent` is what earlier runners paid, or `None` if no trial is left to run.
    pub async fn start(
        engine: &Engine,
        request: &Request,
        plan: &mut JobPlan,
        secrets: &Secrets,
        spent: Option<Spend>,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let Request { experiment, schedule, host, dir, .. } = request;
        let engine_setup = EngineSetup::prepare(engine).await?;
        let mut docker =
            DockerSandboxes::new(engine_setup.clone(), experiment, host, plan.id, dir, plan.images.clone())?;
        // Each of Slurm's nodes builds its own, and a checkpoint may be restored anywhere. Reports show both.
        docker.prepare_images(secrets, request.only_trial.is_some() || plan.derived.is_some());
        if spent.is_some() {
            request.check_features(engine)?;
            request.check_binds(engine, &engine_setup.warden).await?;
        }
        let Some(spent) = spent.filter(|_| request.calls_model()) else {
            if !request.runs_agents {
                // The agent's work may link to the programs that it was given.
                docker.runtime =
                    Runtime::of_job(engine, &engine_setup.warden, &plan.provenance).await?.unwrap_or_default();
            }
            let gateway = Gateway::start([])?;
            if spent.is_some() && request.has_allowlist() {
                docker.gateway = Some(engine_setup.open_route_to(&gateway, host).await?);
            }
            let sandboxes = Arc::new(docker);
            let servers = Servers { _gateway: Some(gateway), _source: None };
            return Ok(Self { sandboxes, model: None, provider_faults: BTreeMap::new(), servers });
        };
        let new_arms = Vec::from_iter(experiment.arms.iter().filter(|arm| !has_begun(arm, &plan.provenance)));
        let source = ModelSource::of(experiment, schedule, host).await?;
        let provider_faults = provider::settle(&source, experiment, host, &mut plan.provenance, progress).await;
        docker.runtime = runtime(&engine_setup, request, &mut plan.provenance, progress).await?;
        let tried = agent::try_out(engine, &docker.runtime, &experiment.arms, host, progress).await?;
        // In an arm that has begun, only the trials of such a task fail, and the others go on.
        for arm in new_arms {
            let refusals = request.tasks.iter().filter_map(|task| tried[&arm.name].profile.check(arm, task).err());
            task::refuse_all(refusals.collect(), "need what an agent cannot use")?;
        }
        let identities = tried.into_iter().filter_map(|(arm, tried)| Some((arm, tried.identity?)));
        plan.provenance.agents.extend(identities);

        let gateway = Gateway::start(source.upstreams.values())?;
        let access = engine_setup.open_route_to(&gateway, host).await?;
        let model = ModelService {
            gateway: access.route.address.into(),
            job_meter: Meter::new(spent, schedule.job_caps, Refusal::JobCap),
            providers: arm_providers(&source, &gateway, &plan.provenance),
        };
        docker.gateway = Some(access);
        let servers = Servers { _gateway: Some(gateway), _source: Some(source) };
        Ok(Self { sandboxes: Arc::new(docker), model: Some(model), provider_faults, servers })
    }
}

fn has_begun(arm: &Arm, recorded: &Provenance) -> bool {
    recorded.arm_providers.contains_key(&arm.name) || recorded.agents.contains_key(&arm.name)
}

fn arm_providers(source: &ModelSource, gateway: &Gateway, recorded: &Provenance) -> BTreeMap<String, ArmProvider> {
    let providers = source.upstreams.iter().map(|(arm, upstream)| {
        let sharers = source.upstreams.iter().filter(|(_, other)| other.is_same_account(upstream));
        let provider = ArmProvider {
            arm: arm.clone(),
            leases: gateway.leases_of(upstream),
            address: source.address(arm),
            request_model: recorded.arm_providers.get(arm).map(|it| it.request_model.clone()).unwrap_or_default(),
            url_setting: upstream.url_setting.clone(),
            key_setting: upstream.key_setting.clone(),
            arms: sharers.map(|(arm, _)| arm.clone()).collect(),
            failed_trials: Arc::default(),
        };
        (arm.clone(), provider)
    });
    providers.collect()
}

/// A job keeps the programs that it began with, whatever the settings and this release would now give it.
async fn runtime(
    engine_setup: &EngineSetup,
    request: &Request,
    recorded: &mut Provenance,
    progress: Progress<'_>,
) -> Result<Runtime> {
    let mut parts = agent::staged_parts(&request.experiment.arms);
    if let Some(mut runtime) = Runtime::of_job(&engine_setup.engine, &engine_setup.warden, recorded).await? {
        // An arm that was added may need more.
        parts.retain(|part| !runtime.versions.contains_key(&part.name()));
        if !parts.is_empty() {
            let more = Runtime::ensure(&engine_setup.engine, &request.host, &parts, progress).await?;
            recorded.runtime.extend(more.versions.clone());
            runtime.add(&engine_setup.engine, &engine_setup.warden, more).await?;
            recorded.runtime_parts = runtime.parts.clone();
        }
        return Ok(runtime);
    }
    let runtime = Runtime::ensure(&engine_setup.engine, &request.host, &parts, progress).await?;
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
