//! `images`: lists, builds and pins the images of a job.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::flags::{self, SelectFlags};
use super::messages::{print_error, print_warnings};
use crate::config::{Host, Preset};
use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::image::{Check, Status, Store};
use crate::runtime::{Part, Runtime, Versions};
use crate::sandbox::docker::images::{JobImage, check_all, obtain_all, of_job};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say which images are present, and which would be pulled or built; changes nothing
    List(ReportArgs),
    /// Pull and build the images that are missing
    Build(ReportArgs),
    /// Record in lhtb-docker.lock which image each tag names now
    Pin(SelectFlags),
}

#[derive(clap::Args)]
struct ReportArgs {
    /// Also the volumes with Codex, LoopX, Python and Node
    #[arg(long)]
    runtime: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    select: SelectFlags,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    images: Vec<ImageRow>,
    runtime: Option<RuntimeRow>,
}

#[derive(Serialize)]
struct ImageRow {
    /// A name, or the path of a Dockerfile.
    source: String,
    tasks: Vec<String>,
    status: &'static str,
    name: Option<String>,
    id: Option<String>,
    digest: Option<String>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct RuntimeRow {
    volume: String,
    parts: BTreeMap<String, String>,
    status: &'static str,
    versions: Option<Versions>,
    #[serde(skip)]
    description: String,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (Action::List(ReportArgs { select, .. }) | Action::Build(ReportArgs { select, .. }) | Action::Pin(select)) =
        &args.action;
    let mut flags = select.overrides();
    let preset = Preset::implied(&flags);
    if preset == Preset::Run && flags.job_files.is_empty() {
        // The usual agent would need each task's solution.
        flags.agents.push("nop".to_owned());
    }
    let job = flags::load(&flags, preset)?;
    print_warnings(&job.warnings);
    let engine = Engine::connect().await?;
    let mut store = Store::new(&engine, &job.host)?;
    store.consults_registries = matches!(args.action, Action::List(_));
    let images = of_job(&store, &job.experiment, &job.host, &job.tasks)?;
    let (args, build) = match &args.action {
        Action::Pin(_) => return pin(&store, &images).await,
        Action::List(args) => (args, false),
        Action::Build(args) => (args, true),
    };

    let runtime = if args.runtime { Some(runtime_row(&engine, &job.host, build).await?) } else { None };
    let checks = if build { obtain_all(&store, &images, &progress).await } else { check_all(&store, &images).await };
    let all_well = checks.iter().all(Result::is_ok);
    let rows = images.iter().zip(&checks).map(|(image, check)| image_row(image, check));
    let report = Report { version: 1, images: rows.collect(), runtime };
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print_table(&report);
    }
    for check in &checks {
        match check {
            Ok(check) => print_warnings(&check.warnings),
            Err(error) => print_error(error),
        }
    }
    Ok(if all_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn pin(store: &Store, images: &[JobImage]) -> Result<ExitCode> {
    let mut names = Vec::new();
    for image in images {
        names.extend(image.source.named_images().context(|| format!("cannot find the bases of {}", image.source))?);
    }
    for pinned in store.pin(&names).await? {
        let earlier = pinned.replaces.map(|earlier| format!(" (was {earlier})")).unwrap_or_default();
        println!("{} {}{earlier}", pinned.name, pinned.identity);
        print_warnings(pinned.warning);
    }
    Ok(ExitCode::SUCCESS)
}

fn progress(line: &str) {
    eprintln!("{line}");
}

async fn runtime_row(engine: &Engine, host: &Host, build: bool) -> Result<RuntimeRow> {
    let planned = Runtime::planned(host, &Part::OF_LOOPX).await?;
    let found = if build {
        Some(Runtime::ensure(engine, host, &Part::OF_LOOPX, &progress).await?)
    } else {
        planned.find(engine).await?
    };
    Ok(RuntimeRow {
        volume: planned.volume,
        parts: planned.parts,
        status: if found.is_some() { "present" } else { "will_build" },
        description: found.as_ref().map_or("will be built".to_owned(), |found| format!("has {}", found.describe())),
        versions: found.map(|found| found.versions),
    })
}

fn image_row(wanted: &JobImage, check: &Result<Check>) -> ImageRow {
    let (status, image) = match check.as_ref().map(|check| &check.status) {
        Ok(Status::Present(image)) => ("present", Some(image)),
        Ok(Status::WillPull) => ("will_pull", None),
        Ok(Status::WillBuild) => ("will_build", None),
        Err(_) => ("problem", None),
    };
    ImageRow {
        source: wanted.source.to_string(),
        tasks: wanted.tasks.clone(),
        status,
        name: image.map(|image| image.reference.clone()),
        id: image.map(|image| image.id.clone()),
        digest: image.and_then(|image| image.digest.clone()),
        problem: check.as_ref().err().map(Error::to_string),
    }
}

fn print_table(report: &Report) {
    let here = std::env::current_dir().unwrap_or_default();
    let short = |sum: &Option<String>| sum.iter().flat_map(|sum| sum.chars().skip("sha256:".len()).take(12)).collect();
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(["IMAGE", "TASKS", "STATUS", "ID", "DIGEST"]);
    for image in &report.images {
        let source = Path::new(&image.source);
        let tasks = match &image.tasks[..] {
            [only] => only.clone(),
            several => format!("{} tasks", several.len()),
        };
        let source = source.strip_prefix(&here).unwrap_or(source).display().to_string();
        table.add_row([source, tasks, image.status.replace('_', " "), short(&image.id), short(&image.digest)]);
    }
    println!("{}", table.trim_fmt());
    if let Some(runtime) = &report.runtime {
        println!("\nThe runtime {}", runtime.description);
    }
}
