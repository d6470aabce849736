//! `demo`: the main job on four bundled tasks, with the scripted model.

use std::process::ExitCode;

use super::messages::print_warnings;
use super::runner;
use crate::config::{self, Entry, Override, Overrides, var};
use crate::error::Result;
use crate::job::Request;

/// They describe this machine. Every other setting belongs to the user's own jobs, and is ignored.
const HONOURED: &[&str] = &[
    var::CONCURRENCY,
    var::LHTB_MIN_FREE_DISK_MB,
    var::LHTB_MODELONLY_NETWORK,
    var::LHTB_MODELONLY_SUBNET,
    var::LHTB_MODELONLY_GATEWAY,
    var::LHTB_GATEWAY_PORT,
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
    let tasks = crate::demo::unpack_tasks().await?;
    let default_name = || format!("demo__{}", chrono::Local::now().format("%Y-%m-%d__%H-%M-%S"));
    let flags = Overrides {
        paths: vec![tasks.clone()],
        agent: Some("codex".to_owned()),
        job: vec![
            Override::new("--jobs-dir", "jobs_dir", args.jobs_dir),
            Override::new("--job-name", "job_name", args.job_name.unwrap_or_else(default_name)),
            Override::new("demo", "lhtb_docker.scripted_model", true),
        ],
        ignored_variables: var::ALL.iter().copied().filter(|name| !HONOURED.contains(name)).collect(),
        ..Overrides::default()
    };
    let loaded = config::load(&flags, Entry::Run)?;
    print_warnings(&loaded.warnings);
    eprintln!("Docker, Codex and LoopX are real in this demo. The model is scripted: it runs the commands that");
    eprintln!("each instruction holds, and needs no key. The tasks are in {}", tasks.display());
    runner::run_to_end(Request::new(loaded), args.quiet).await
}
