//! `demo`: the main job on four bundled tasks, with the scripted model, and then a regrade of one.

use std::process::ExitCode;

use super::flags;
use super::messages::{as_argument, print_warnings};
use super::runner;
use crate::config::{Override, Overrides, Preset, settings, var};
use crate::demo;
use crate::error::Result;
use crate::job::{Regrade, Request, StoredJob};
use crate::record::CheckpointRecord;

/// They describe this machine. Every other setting belongs to the user's own jobs, and is ignored.
const HONOURED: &[&str] = &[
    var::CONCURRENCY,
    var::LHTB_MIN_FREE_DISK_MB,
    var::LHTB_MODELONLY_NETWORK,
    var::LHTB_MODELONLY_SUBNET,
    var::LHTB_MODELONLY_GATEWAY,
    var::LHTB_GATEWAY_PORT,
    var::LHTB_GATEWAY_ROUTE,
    var::CODEX_BIN,
    var::LOOPX_PORTABLE_PYTHON,
    var::LOOPX_NODE_DIR,
    var::LOOPX_SRC_DIR,
    var::LOOPX_EXPECTED_COMMIT,
];

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder is DIR/NAME
    #[arg(short = 'o', long, value_name = "DIR", default_value = "jobs")]
    jobs_dir: String,
    /// Running a name again resumes that job [default: demo__ and the date and time]
    #[arg(long, value_name = "NAME")]
    job_name: Option<String>,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let tasks = demo::unpack_tasks().await?;
    let default_name = || format!("demo__{}", chrono::Local::now().format("%Y-%m-%d__%H-%M-%S"));
    let flags = Overrides {
        paths: vec![tasks.clone()],
        agents: vec!["codex".to_owned()],
        job: vec![
            Override::new("--jobs-dir", "jobs_dir", args.jobs_dir),
            Override::new("--job-name", "job_name", args.job_name.unwrap_or_else(default_name)),
            Override::new("demo", "lhtb_docker.scripted_model", true),
        ],
        ignored_variables: settings::variables().into_iter().filter(|name| !HONOURED.contains(name)).collect(),
        ..Overrides::default()
    };
    let loaded = flags::load(&flags, Preset::Run)?;
    print_warnings(&loaded.warnings);
    eprintln!("Docker, Codex and LoopX are real in this demo. The model is scripted: it runs the commands that");
    eprintln!("each instruction holds, and needs no key. The tasks are in {}", tasks.display());
    let request = Request::new(loaded);
    let dir = request.dir.clone();
    let status = runner::run_to_end(request, args.quiet).await?;
    if status != ExitCode::SUCCESS {
        return Ok(status);
    }
    let flags = Overrides { ignored_variables: flags.ignored_variables, ..Overrides::default() };
    show_regrade(StoredJob::open(dir.0)?, flags, args.quiet).await
}

async fn show_regrade(job: StoredJob, flags: Overrides, quiet: bool) -> Result<ExitCode> {
    let name = format!("{}__regrade", job.plan.name);
    if job.dir.0.with_file_name(&name).exists() {
        return Ok(ExitCode::SUCCESS);
    }
    let tasks = demo::unpack_stricter_task().await?;
    let dir = job.new_folder(None, &name)?;
    let job_argument = as_argument(&job.dir.0);
    let tasks_argument = as_argument(&tasks);
    let name = as_argument(name.as_ref());
    eprintln!("\nThe agents' work is kept. Now {} gets a stricter test, and no agent runs again:", demo::REGRADED_TASK);
    eprintln!("  lhtb-docker regrade {job_argument} -p {tasks_argument} --job-name {name}");
    let flags = Overrides { paths: vec![tasks], ..flags };
    let regrade = Regrade::plan(&job, &job.plan.trials, CheckpointRecord::FINAL, dir, &flags)?;
    runner::run_to_end(regrade.write()?, quiet).await
}
