//! `preflight`: every check of a job, each failure with its fix.

use std::fmt::Write;
use std::process::ExitCode;

use super::consent::agree_to_variables;
use super::flags::{self, JobFlags};
use super::messages::say;
use super::prepare::prepare;
use super::runner::{INTERRUPTED, on_interrupt};
use crate::config::Preset;
use crate::engine::Engine;
use crate::error::{Error, Kind, Result};
use crate::image::Store;
use crate::job::Request;
use crate::preflight::{Finding, Preflight, Status, check_engine, rehearse};
use crate::report::{count, printable};
use crate::sandbox::docker::images;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also start each task in a throwaway container, and run the staged programs in it
    #[arg(long)]
    deep: bool,
    #[command(flatten)]
    job: JobFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let flags = args.job.overrides();
    let loaded = flags::load(&flags, Preset::implied(&flags));
    let (of_engine, engine) = check_engine().await;
    let mut findings = vec![of_engine];
    let mut status = None;
    match loaded {
        Err(error) => {
            status = (error.kind == Kind::Input).then_some(2);
            findings.push(Finding::failed("settings", error));
        }
        Ok(loaded) => {
            findings.extend(loaded.warnings.iter().map(|warning| Finding::warning("settings", warning, None)));
            let shape = loaded.check_shape();
            let preflight = Preflight::new(Request::new(loaded).narrowed_to(args.job.shard)?, shape);
            let (of_settings, of_machine) =
                tokio::join!(preflight.check_settings(), preflight.check_machine(engine.as_ref(), true));
            findings.extend(of_settings.into_iter().chain(of_machine));
            match engine.filter(|_| failures(&findings) == 0) {
                _ if !args.deep => {}
                None => findings.push(Finding::new("rehearsal", Status::Skipped, "the other checks must pass first")),
                Some(engine) => {
                    agree_to_variables(&preflight.request.review()?, args.job.yes)?;
                    let interrupt = on_interrupt()?;
                    let rehearsed = rehearse(preflight.request, &engine, &interrupt, &say).await;
                    findings.extend(rehearsed.unwrap_or_else(|error| vec![Finding::failed("rehearsal", error)]));
                    if interrupt.is_cancelled() {
                        findings.push(Finding::failed("rehearsal", Error::failed("it was interrupted")));
                        status = Some(INTERRUPTED);
                    }
                }
            }
        }
    }
    let failed = failures(&findings);
    if args.json {
        println!("{:#}", serde_json::json!({"version": 1, "ok": failed == 0, "checks": findings}));
    } else if failed == 0 {
        println!("{}\nAll checks passed.", text(&findings));
    } else {
        println!("{}\n{} failed.", text(&findings), count(failed, "check"));
    }
    Ok(status.unwrap_or(u8::from(failed > 0)).into())
}

/// What `smoke` and `full` do first. A wrong checkout or key is found before any image is pulled. The images of later
/// trials are pulled from then on, beside the job.
pub async fn prepare_and_check(preflight: &Preflight) -> Result<Engine> {
    let ((of_engine, engine), of_settings) = tokio::join!(check_engine(), preflight.check_settings());
    require([of_engine].into_iter().chain(of_settings).collect())?;
    let engine = engine.expect("its check has passed");
    let request = &preflight.request;
    let tasks = request.tasks_in_order();
    let store = Store::new(&engine, &request.host)?;
    let mut wanted = images::of_job(&store, &request.experiment, &request.host, &tasks)?;
    let first = &tasks[..tasks.len().min(request.schedule.concurrency)];
    let later = images::take_later_pulls(&store, &mut wanted, first).await;
    prepare(request, &engine, &store, &wanted).await?;
    require(preflight.check_machine(Some(&engine), false).await)?;
    tokio::spawn(images::pull_ahead(store, later));
    Ok(engine)
}

/// Prints the findings, and fails if one of them did.
pub fn require(findings: Vec<Finding>) -> Result<()> {
    say(text(&findings).trim_end());
    match failures(&findings) {
        0 => Ok(()),
        failed => Err(Error::failed(format!("{} failed, so no trial was started", count(failed, "check")))),
    }
}

fn failures(findings: &[Finding]) -> usize {
    findings.iter().filter(|finding| finding.is_failure()).count()
}

fn text(findings: &[Finding]) -> String {
    let mut text = String::new();
    for Finding { check, status, message, details, fix } in findings {
        let mut label = match status {
            Status::Ok => format!("ok      {check}"),
            Status::Warning => format!("warning {check}"),
            Status::Failed => format!("FAILED  {check}"),
            Status::Skipped => format!("skipped {check}"),
        };
        let fix = fix.as_ref().map(|fix| format!("fix: {fix}"));
        for line in [message].into_iter().chain(details).chain(&fix).flat_map(|part| part.lines()) {
            let _ = writeln!(text, "{:19}{}", std::mem::take(&mut label), printable(line));
        }
    }
    text
}
