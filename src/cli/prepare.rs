//! `prepare`: puts into the engine what a job's trials share.

use std::process::ExitCode;

use super::flags::{self, JobFlags};
use super::messages::{print_error, print_warnings, say};
use crate::config::Preset;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::image::Store;
use crate::job::Request;
use crate::report::count;
use crate::runtime::Runtime;
use crate::sandbox::docker::EngineSetup;
use crate::sandbox::docker::images::{self, JobImage};
use crate::{agent, network};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let flags = args.job.overrides();
    let loaded = flags::load(&flags, Preset::implied(&flags))?;
    print_warnings(&loaded.warnings);
    let request = Request::new(loaded).narrowed_to(args.job.shard)?;
    let engine = Engine::connect().await?;
    let store = Store::new(&engine, &request.host)?;
    let wanted = images::of_job(&store, &request.experiment, &request.host, &request.tasks)?;
    let ready = prepare(&request, &engine, &store, &wanted).await?;
    println!("Ready: {}.", ready.join(", "));
    Ok(ExitCode::SUCCESS)
}

/// Returns what is ready, in words. Every image is tried, whatever became of the others.
pub async fn prepare(request: &Request, engine: &Engine, store: &Store, wanted: &[JobImage]) -> Result<Vec<String>> {
    let Request { experiment, host, .. } = request;
    EngineSetup::prepare(engine).await?;
    let mut ready = Vec::new();
    if experiment.calls_model() || request.has_allowlist() {
        ready.push(format!("the network {}", network::ensure(engine, host).await?.name));
    }
    if experiment.calls_model() {
        let runtime = Runtime::ensure(engine, host, &agent::staged_parts(&experiment.arms), &say).await?;
        agent::try_out(engine, &runtime, &experiment.arms, host, &say).await?;
        ready.push(runtime.describe());
    }
    let outcomes = images::obtain_all(store, wanted, &say).await;
    let mut failures = 0;
    for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        print_error(error);
        failures += 1;
    }
    if failures > 0 {
        return Err(Error::failed(format!("{failures} of {} could not be had", count(wanted.len(), "image"))));
    }
    ready.push(count(wanted.len(), "image"));
    Ok(ready)
}
