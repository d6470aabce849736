//! `render`: a task's final, checked Compose file.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::HostFlags;
use super::messages::print_warnings;
use super::setting_flags::{OfContainers, SettingFlags};
use crate::config::{self, Arm, Overrides, Templates};
use crate::error::{Error, Result};
use crate::sandbox::docker::Blueprint;
use crate::task::{Step, Task};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds task.toml
    task_dir: PathBuf,
    /// The agent, as in `run`; one that calls a model joins the model-only network
    #[arg(short, long, value_name = "NAME", default_value = "codex")]
    agent: String,
    /// Print the project of the separate verifier instead
    #[arg(long)]
    verifier: bool,
    /// The step whose separate verifier to print [default: the first that has one]
    #[arg(long, value_name = "NAME", requires = "verifier")]
    step: Option<String>,
    /// A job file whose `environment` applies; a later one is laid over an earlier one
    #[arg(short, long, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    environment: SettingFlags<OfContainers>,
    #[command(flatten)]
    host: HostFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let flags = Overrides { job_files: args.config, job: args.environment.given, ..args.host.overrides() };
    let host = flags.host()?;
    let (mut experiment, job_warnings) = config::load_without_tasks(&flags, &host)?;
    let arm = Arm::of_agent(&args.agent)?;
    let calls_model = arm.agent.calls_model();
    experiment.arms.push(arm);
    let task = Task::load(&args.task_dir)?;
    let templates = Templates::Placeholders(&host.vars);
    let Blueprint { project } = if args.verifier {
        Blueprint::verifier(&task, verified_step(&task, args.step)?, &experiment, &host, templates)?
    } else {
        Blueprint::agent(&task, &experiment, &host, calls_model, templates)?
    };
    let leave = if experiment.allow_host_access { "reaches the host" } else { "needs --allow-host-access" };
    let reach = Vec::from_iter(project.host_reach().iter().map(|finding| format!("{leave}: {finding}")));
    print_warnings([&host.warnings, &job_warnings, &task.warnings, project.warnings(), &reach].concat());
    std::io::stdout().write_all(project.to_yaml()?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn verified_step(task: &Task, name: Option<String>) -> Result<&Step> {
    let mut steps = task.steps.iter().filter(|step| step.verifier.separate.is_some());
    steps.find(|step| name.is_none() || step.name == name).ok_or_else(|| {
        let step = name.map(|name| format!("step `{name}` with a ")).unwrap_or_default();
        Error::input(format!("{} has no {step}separate verifier", task.dir.display()))
            .hint("a shared verifier runs in the agent's project: leave out --verifier")
    })
}
