//! The checks of the engine and of what `prepare` puts into it.

use std::collections::BTreeSet;

use super::{Finding, Preflight, Status, loopx};
use crate::agent;
use crate::engine::{Engine, EngineInfo, Limits};
use crate::error::Error;
use crate::gateway::Gateway;
use crate::image::{self, Store};
use crate::job::Request;
use crate::network::{self, Route};
use crate::report::{count, some};
use crate::runtime::{Runtime, Warden};
use crate::sandbox::docker::images;
use crate::task::MAIN_SERVICE;

const ARCHITECTURE: &str = "amd64";

pub async fn check_engine() -> (Finding, Option<Engine>) {
    let engine = match Engine::connect().await {
        Ok(engine) => engine,
        Err(error) => return (Finding::failed("engine", error), None),
    };
    let EngineInfo { endpoint, version, api_version, os, architecture, store, is_rootless, .. } = &engine.info;
    let rootless = if *is_rootless { ", rootless" } else { "" };
    let description =
        format!("Docker {version} (API {api_version}) on {os}/{architecture} with {store}{rootless}, at {endpoint}");
    let fault = match Warden::binary(architecture) {
        Ok(_) if os == "linux" => None,
        Ok(_) => Some(Error::failed(&description).hint("use an engine that runs Linux containers")),
        Err(error) => Some(error.context(&description)),
    };
    match fault {
        Some(error) => (Finding::failed("engine", error), None),
        None if architecture == ARCHITECTURE => (Finding::of("engine", Ok(description)), Some(engine)),
        None => {
            let message = format!("{description}; it has to emulate x86-64 images and agents, which can move a score");
            (
                Finding::warning("engine", message, Some("use an engine on x86-64 Linux, through DOCKER_HOST")),
                Some(engine),
            )
        }
    }
}

impl Preflight {
    /// `None` is an engine that failed its own check.
    pub async fn check_machine(&self, engine: Option<&Engine>, consults_registries: bool) -> Vec<Finding> {
        let Some(engine) = engine else {
            let reason = "the networks, the runtime, the images and the disk cannot be checked without the engine";
            return vec![Finding::new("engine", Status::Skipped, reason)];
        };
        let Request { experiment, host, .. } = &self.request;
        let runtime = async {
            if !experiment.calls_model() {
                return None;
            }
            let missing =
                Error::failed("the agents' programs are not in the engine yet").hint("run `lhtb-docker prepare`");
            let found =
                async { Runtime::planned(host, &agent::staged_parts(&experiment.arms)).await?.find(engine).await };
            Some(found.await.and_then(|found| found.ok_or(missing)))
        };
        let warden = Warden::find(engine).await.ok().flatten();
        let (mut findings, runtime, (images, an_image), inside) = tokio::join!(
            self.networks(engine, warden.as_ref()),
            runtime,
            self.images(engine, consults_registries),
            self.look_inside(engine, warden.as_ref())
        );
        findings.extend(images);
        findings.extend(self.request.check_features(engine).err().map(|error| Finding::failed("compose", error)));
        if let Some(runtime) = runtime {
            findings.push(Finding::of(
                "runtime",
                runtime.clone().map(|runtime| format!("{}, for x86-64", runtime.describe())),
            ));
            findings.extend(loopx::check(engine, experiment, runtime.ok().zip(an_image)).await);
        }
        findings.extend(self.resources(&engine.info).into_iter().chain(inside));
        findings
    }

    async fn networks(&self, engine: &Engine, warden: Option<&Warden>) -> Vec<Finding> {
        let Request { experiment, host, .. } = &self.request;
        let mut findings = Vec::new();
        if experiment.calls_model() || self.request.has_allowlist() {
            let found = network::check(engine, host).await;
            let described =
                found.clone().map(|it| format!("{} ({:.12}) is internal, on {}", it.name, it.id, it.subnet));
            findings.push(Finding::of("network", described));
            if let Some((network, warden)) = found.ok().zip(warden) {
                let opened = async {
                    let gateway = Gateway::start([])?;
                    Route::open(engine, warden, network, host, gateway.acceptor(), gateway.proof_path()).await
                };
                let described = opened.await.map(|route| {
                    let relay = if route.is_relayed() { ", through a relay" } else { "" };
                    format!("a container reaches it at {}{relay}", route.address.ip())
                });
                findings.push(Finding::of("gateway", described));
            }
        }
        findings.extend(network::check_online(engine).await.err().map(|error| Finding::failed("network", error)));
        findings
    }

    /// Also gives the ID of an image in which an agent will work, if one is present.
    async fn images(&self, engine: &Engine, consults_registries: bool) -> (Vec<Finding>, Option<String>) {
        let Request { experiment, host, tasks, .. } = &self.request;
        let sound = tasks.iter().zip(&self.projects).filter(|(_, projects)| projects.is_ok());
        let sound = Vec::from_iter(sound.map(|(task, _)| task.clone()));
        let listed = Store::new(engine, host).and_then(|mut store| {
            store.consults_registries = consults_registries;
            let wanted = images::of_job(&store, experiment, host, &sound)?;
            Ok((store, wanted))
        });
        let (store, wanted) = match listed {
            Ok(listed) => listed,
            Err(error) => return (vec![Finding::failed("images", error)], None),
        };
        let mut findings = Vec::new();
        let mut warnings = BTreeSet::new();
        let mut present = Vec::new();
        for (image, check) in wanted.iter().zip(images::check_all(&store, &wanted).await) {
            match check {
                Ok(check) => {
                    warnings.extend(check.warnings);
                    if let image::Status::Present(found) = check.status {
                        present.push((&image.source, found.id));
                    }
                }
                Err(mut error) => {
                    error.message += &format!(", for {}", some(&image.tasks));
                    findings.push(Finding::failed("images", error));
                }
            }
        }
        findings.extend(warnings.into_iter().map(|warning| Finding::warning("images", warning, None)));
        let summary = match wanted.len() - present.len() {
            0 => format!("{} present", count(wanted.len(), "image")),
            absent => format!("{} present, {absent} to be pulled or built", count(present.len(), "image")),
        };
        let of_agents = sound.iter().flat_map(|task| images::wanted(&store, experiment, host, task)).flatten();
        let mut of_agents = of_agents.filter(|wanted| wanted.key == MAIN_SERVICE);
        let an_image = of_agents.find_map(|wanted| present.iter().find(|(source, _)| **source == wanted.source));
        (Finding::unless_failed("images", summary, findings), an_image.map(|(_, id)| id.clone()))
    }

    fn resources(&self, engine: &EngineInfo) -> Vec<Finding> {
        let Request { schedule, tasks, .. } = &self.request;
        let mut too_wide = Vec::new();
        let mut memory = Vec::new();
        for (task, projects) in tasks.iter().zip(&self.projects) {
            let services = projects.iter().flatten().flat_map(|project| project.definition().services.values());
            let limits = Vec::from_iter(services.map(Limits::of));
            let is_too_wide = limits.iter().any(|it| it.nano_cpus.unsigned_abs() > engine.cpus * 1_000_000_000);
            if is_too_wide {
                too_wide.push(&task.dir_name);
            }
            memory.push(limits.iter().map(|it| it.memory_bytes.unsigned_abs() >> 20).sum::<u64>());
        }
        let cpus = count(engine.cpus as usize, "CPU");
        let memory_mb = engine.memory_bytes >> 20;
        let mut findings = Vec::new();
        if !too_wide.is_empty() {
            let error = Error::failed(format!("the engine has {cpus}, fewer than the limit of {}", some(&too_wide)));
            findings.push(Finding::failed("resources", error.hint("use a larger machine, or pass --override-cpus")));
        }
        memory.sort_unstable();
        let at_once = memory.iter().rev().take(schedule.concurrency).sum::<u64>();
        let admitted = schedule.clone().on_machine(engine.cpus, engine.memory_bytes).admit_memory_mb;
        if at_once.min(admitted.unwrap_or(u64::MAX)) > memory_mb {
            let message = format!("trials that run at once may use {at_once} MiB, and the engine has {memory_mb}");
            findings.push(Finding::warning("resources", message, Some("lower -n, or pass --admit-memory-mb")));
        }
        let declares_storage = tasks.iter().any(|task| task.environment.storage_mb.is_some());
        let storage = if declares_storage { "; storage_mb is not enforced" } else { "" };
        Finding::unless_failed("resources", format!("{cpus} and {memory_mb} MiB of memory{storage}"), findings)
    }
}
