//! The command line: arguments, one file per command, and the exit status.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod amend;
mod checkpoints;
mod clean;
mod clean_checkpoints;
mod compare;
mod consent;
mod demo;
mod derived;
mod files;
mod flags;
mod fork;
mod images;
mod logs;
mod merge;
mod messages;
mod preflight;
mod prepare;
mod print_config;
mod regrade;
mod render;
mod report;
mod resume;
mod run;
mod runner;
mod scripted_model;
mod setting_flags;
mod shell;
mod show;
mod slurm;
mod status;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::messages::print_error;
use crate::config::Preset;
use crate::error::{Kind, Result};

#[derive(Parser)]
#[command(version, about, max_term_width = 120)]
struct Cli {
    /// Log every step to stderr
    #[arg(long, global = true)]
    debug: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run four bundled tasks with Codex, LoopX and a scripted model; needs no key
    Demo(demo::Args),
    /// Create the network, the runtime volume and the images that a job needs
    Prepare(prepare::Args),
    /// Check everything that a job needs, and change nothing
    Preflight(preflight::Args),
    /// Print a task's final, checked Compose file
    Render(render::Args),
    /// Prepare, check and run one task of LHTB
    Smoke(run::SmokeArgs),
    /// Prepare, check and run all of LHTB
    Full(run::Args),
    /// Run any tasks in Harbor's format
    Run(run::Args),
    /// Go on with a job that was parked, or whose runner died
    Resume(resume::Args),
    /// Change a job's plan: run trials again, take mended tasks, add attempts, tasks or arms; accept or void a reward
    Amend(amend::Args),
    /// Show where a job and each of its trials stand, or list all jobs
    Status(status::Args),
    /// Explain one trial's reward
    Show(show::Args),
    /// Print what a trial's agent says and runs
    Logs(logs::Args),
    /// List the checkpoints of a job's trials
    Checkpoints(checkpoints::Args),
    /// Run the present tests on a job's saved work, as a new job; needs no model
    Regrade(regrade::Args),
    /// List or extract what a trial's agent added, changed and deleted
    Files(files::Args),
    /// Open a throwaway container with a trial's saved work in it
    Shell(shell::Args),
    /// Go on from a trial's checkpoint as a new job, with the same or other options
    Fork(fork::Args),
    /// Remove the containers, networks and volumes that jobs left behind, or a job's checkpoints
    Clean(clean::Args),
    /// List, build and pin the images of a job
    Images(images::Args),
    /// Show a job's results as a table, JSON, CSV or a page
    Report(report::Args),
    /// Compare jobs, or the arms of one job, task by task
    Compare(compare::Args),
    /// Join the shards of a job into one job folder
    Merge(merge::Args),
    /// Serve a stand-in for the model provider, for rehearsals and tests
    ScriptedModel(scripted_model::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    SlurmElement(slurm::ElementArgs),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.debug {
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::DEBUG);
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(tracing::Level::DEBUG);
        log.finish().with(ours).init();
    }
    let runtime = tokio::runtime::Runtime::new().expect("the system can start threads");
    let outcome = runtime.block_on(dispatch(cli.command));
    runtime.shutdown_background();
    outcome.unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::from(if error.kind == Kind::Input { 2 } else { 1 })
    })
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Prepare(args) => prepare::run(args).await,
        Command::Preflight(args) => preflight::run(args).await,
        Command::Render(args) => render::run(args).await,
        Command::Smoke(args) => run::smoke(args).await,
        Command::Full(args) => run::run(args, Preset::Full).await,
        Command::Run(args) => run::run(args, Preset::Run).await,
        Command::Resume(args) => resume::run(args).await,
        Command::Amend(args) => amend::run(args).await,
        Command::Show(args) => show::run(args),
        Command::Status(args) => status::run(args).await,
        Command::Logs(args) => logs::run(args).await,
        Command::Checkpoints(args) => checkpoints::run(args),
        Command::Regrade(args) => regrade::run(args).await,
        Command::Files(args) => files::run(args),
        Command::Shell(args) => shell::run(args).await,
        Command::Fork(args) => fork::run(args).await,
        Command::Clean(args) => clean::run(args).await,
        Command::Images(args) => images::run(args).await,
        Command::Report(args) => report::run(args).await,
        Command::Compare(args) => compare::run(args).await,
        Command::Merge(args) => merge::run(args),
        Command::SlurmElement(args) => slurm::run_element(args).await,
        Command::ScriptedModel(args) => scripted_model::run(args).await,
        Command::Completions { shell } => {
            let mut command = <Cli as clap::CommandFactory>::command();
            clap_complete::generate(shell, &mut command, env!("CARGO_PKG_NAME"), &mut std::io::stdout());
            Ok(ExitCode::SUCCESS)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_line_in_the_manual_parses() {
        let docs = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
        let mut parsed = 0;
        for page in docs.filter(|path| path.is_file()).chain(["README.md".into()]) {
            let text = std::fs::read_to_string(&page).unwrap();
            let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
            for line in blocks.flat_map(str::lines).filter(|line| line.starts_with("lhtb-docker ")) {
                let words = shlex::split(line).unwrap().into_iter().take_while(|word| word != "|");
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{}: {line}\n{error}", page.display());
                }
                parsed += 1;
            }
        }
        assert!(parsed > 0);
    }
}
