//! `files`: what a trial's agent added, changed and deleted.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::derived::PointFlags;
use super::messages::{print_answer, print_warnings, say};
use crate::checkpoint::{self, Difference};
use crate::error::{Error, Result};
use crate::job::StoredJob;
use crate::record::CheckpointRecord;
use crate::report::{bytes, count, export, printable, printable_lines};
use crate::task::MAIN_SERVICE;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    point: PointFlags,
    /// Extract what was added and changed into this new folder, under its full paths
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Only this service's files [default: every service's, and with -o those of main]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// All that differs from the image, with the task's set-up and the agent's own files
    #[arg(long)]
    all: bool,
    /// Print the changes as a patch
    #[arg(long, conflicts_with_all = ["output", "json"])]
    diff: bool,
    /// Set the work against this checkpoint [default: what the agent found]
    #[arg(long, value_name = "POINT", conflicts_with = "all")]
    from: Option<String>,
    /// Print JSON
    #[arg(long, conflicts_with = "output")]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = StoredJob::open(args.point.job)?;
    let trial = job.plan.find_trial(&args.point.trial)?;
    let mut work = job.work(trial, &args.point.at)?;
    if args.all {
        work = work.whole();
    }
    if let Some(point) = args.from.filter(|point| !point.eq_ignore_ascii_case(CheckpointRecord::START)) {
        work.start = Some(job.checkpoint(trial, &point)?.1);
    }
    if work.start.is_none() && !args.all {
        print_warnings(["what the agent found at its start was not saved, so the task's set-up is listed too"]);
    }
    let checkpoint = &work.checkpoint;
    let snapshot = &work.snapshot;
    let service = args.service.as_deref().or(args.output.as_ref().map(|_| MAIN_SERVICE));
    if let Some(unknown) = service.filter(|name| !snapshot.services().contains(name)) {
        let error = Error::input(format!("the checkpoint has no service {unknown:?}"));
        return Err(error.hint(format!("give --service one of {}", printable(&snapshot.services().join(", ")))));
    }

    let mut differences = work.differences();
    differences.retain(|it| service.is_none_or(|service| it.service == service));
    match &args.output {
        Some(folder) => {
            checkpoint::extract(snapshot, &differences, folder)?;
            let sizes = Vec::from_iter(differences.iter().filter_map(Difference::size));
            let total = bytes(sizes.iter().copied().fold(0, u64::saturating_add));
            say(&format!("{} with {total} are in {}", count(sizes.len(), "file"), folder.display()));
        }
        None if args.json => {
            let files = Vec::from_iter(differences.iter().map(as_json));
            let document =
                json!({"format": export::FORMAT, "trial": trial.name, "point": checkpoint.name, "files": files});
            print_answer(&export::pretty(&document))?;
        }
        None if differences.is_empty() => say("the agent changed no file"),
        None if args.diff => {
            // A patch that goes to a file keeps every byte.
            let is_terminal = std::io::stdout().is_terminal();
            for difference in &differences {
                let patch = work.patch(difference)?;
                print_answer(&if is_terminal { printable_lines(&patch) } else { patch })?;
            }
        }
        None => print_answer(&String::from_iter(differences.iter().map(as_line)))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn as_line(difference: &Difference) -> String {
    let service = if difference.service == MAIN_SERVICE { String::new() } else { format!("{}:", difference.service) };
    let ending = match difference.target() {
        Some(target) => format!(" -> {}", target.display()),
        None => if difference.is_folder() { "/" } else { "" }.to_owned(),
    };
    let size = difference.size().map(bytes).unwrap_or_default();
    let path = difference.path().display();
    format!("{:<8}{size:>9}  {}\n", difference.verb.word(), printable(&format!("{service}{path}{ending}")))
}

fn as_json(difference: &Difference) -> Value {
    json!({
        "service": difference.service,
        "change": difference.verb.word(),
        "path": difference.path().to_string_lossy(),
        "folder": difference.is_folder(),
        "size": difference.size(),
        "target": difference.target().map(|target| target.to_string_lossy()),
    })
}
