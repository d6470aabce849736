//! `audit`: tests a benchmark's tasks, with no model.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::consent::agree_to_variables;
use super::flags::{self, SelectFlags};
use super::messages::{as_argument, print_answer, print_warnings, say};
use super::runner;
use super::setting_flags::{OfJob, SettingFlags};
use super::slurm::PlaceFlags;
use crate::audit::{Audit, waivers};
use crate::config::{AuditScope, Flaw, Override, Overrides, Preset};
use crate::error::{Context, Result};
use crate::job::Request;
use crate::record::JobDir;
use crate::report;
use crate::task::{self, Task};

/// In the audit's folder.
const PAGE: &str = "audit.html";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A task's folder, or a folder of tasks
    #[arg(value_name = "TASKS")]
    folders: Vec<PathBuf>,
    /// Leave out the repeats and the busy CPU
    #[arg(long)]
    quick: bool,
    /// Look only for this kind of flaw, in a new job
    #[arg(long, value_name = "KIND", value_delimiter = ',', ignore_case = true)]
    only: Vec<Flaw>,
    #[command(flatten)]
    form: FormFlags,
    /// Give tasks the host variables that they ask for, without a question
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    select: SelectFlags,
    #[command(flatten)]
    job: SettingFlags<OfJob>,
    #[command(flatten)]
    place: PlaceFlags,
}

#[derive(clap::Args, Default)]
pub struct FormFlags {
    /// Print one JSON document in place of the table
    #[arg(long, group = "form")]
    json: bool,
    /// Print the page, which is also in the audit's folder
    #[arg(long, group = "form")]
    html: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let flags = args.overrides();
    let loaded = flags::load(&flags, Preset::Run)?;
    print_warnings(&loaded.warnings);
    task::load_all(loaded.tasks.iter().map(with_valid_waivers))?;
    let quiet = loaded.quiet;
    let names = Vec::from_iter(loaded.tasks.iter().map(|task| task.dir_name.clone()));
    let request = Request::new(loaded);
    let review = request.review()?;
    request.check_exposures()?;
    print_warnings(&review.warnings);
    agree_to_variables(&review, args.yes)?;
    let request = request.into_update_of_audit(&flags, &say).await?;
    let conclude = |dir: &JobDir| conclude(dir, Some(&names), &args.form);
    if request.is_finished()? {
        say("No task has changed since this audit.");
        return conclude(&request.dir);
    }
    if args.place.is_slurm()? {
        let status = args.place.submit(request, args.select.host.env_file.as_deref()).await?;
        say("For the findings, run this command again when they have ended.");
        return Ok(status);
    }
    runner::run_and_then(request, quiet, |dir, _| conclude(dir)).await
}

/// Writes the page and prints the findings, of the named tasks or else of all.
pub fn conclude(dir: &JobDir, names: Option<&[String]>, form: &FormFlags) -> Result<ExitCode> {
    let mut audit = Audit::read(dir, as_argument)?;
    audit.tasks.retain(|task| names.is_none_or(|names| names.contains(&task.task)));
    let page = report::html::audit(&audit)?;
    fs_err::write(dir.0.join(PAGE), &page)?;
    print_answer(&match form {
        FormFlags { json: true, .. } => report::audit::json(&audit, &dir.0),
        FormFlags { html: true, .. } => page,
        _ => report::audit::text(&audit),
    })?;
    say(&format!("For a card of each task, open {}", as_argument(&dir.0.join(PAGE))));
    Ok(u8::from(!audit.is_passed()).into())
}

fn with_valid_waivers(task: &Task) -> Result<Task> {
    waivers(&task.metadata).context(|| format!("{} is not valid", task.dir.join("task.toml").display()))?;
    Ok(task.clone())
}

impl Args {
    fn overrides(&self) -> Overrides {
        let scope = AuditScope { is_quick: self.quick, only: self.only.clone() };
        let mut flags = self.select.overrides();
        flags.paths.extend(self.folders.clone());
        flags.agents.push("oracle".to_owned());
        if scope.covers_any(&Flaw::OF_NO_WORK) {
            flags.agents.push("nop".to_owned());
        }
        let name = usual_name(&flags, &scope);
        // The job file may be that of the audit whose finding is repeated, with that audit's name.
        if !scope.only.is_empty() {
            flags.job.push(Override::new("--only", "job_name", name.as_str()));
        }
        flags.job.extend(self.job.given.clone());
        flags.usual_job_name = Some(name);
        Overrides { audit: Some(scope), ..flags }
    }
}

/// The same tasks give the same name, so that a second audit finds the first. A finding is repeated in a new job.
fn usual_name(flags: &Overrides, scope: &AuditScope) -> String {
    let of_path = |path: &Path| Some(task::absolute(path).ok()?.file_name()?.to_string_lossy().into_owned());
    let of_paths = flags.paths.iter().chain(&flags.job_files).filter_map(|path| of_path(path));
    let subject = flags.named.datasets.iter().chain(&flags.named.tasks).cloned().chain(of_paths).next();
    let subject = subject.unwrap_or_else(|| "tasks".to_owned()).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let ending = if !scope.only.is_empty() {
        chrono::Local::now().format("__%Y-%m-%d__%H-%M-%S%3f").to_string()
    } else if scope.is_quick {
        "__quick".to_owned()
    } else {
        String::new()
    };
    format!("audit__{subject:.40}{ending}")
}
