//! The command line: arguments, one file per command, and the exit status.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod amend;
mod audit;
mod calls;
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
mod help;
mod images;
mod init;
mod logs;
#[cfg(test)]
mod manual;
mod merge;
mod messages;
mod output;
mod pack;
mod preflight;
mod prepare;
mod print_config;
mod regrade;
mod render;
mod report;
mod resume;
mod run;
mod run_flags;
mod runner;
mod scripted_model;
mod search;
mod setting_flags;
mod shell;
mod show;
mod slurm;
mod status;
mod stop;
mod submission;
mod terminal;
mod unpack;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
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
    /// Prepare, check and run one task of LHTB, or of another edition
    Smoke(run::SmokeArgs),
    /// Prepare, check and run all of LHTB, or of another edition
    Full(run::Args),
    /// Run any tasks in Harbor's format
    Run(run::Args),
    /// Test tasks for flaws that make their rewards wrong; needs no model
    Audit(audit::Args),
    /// Write a small task that passes an audit
    Init(init::Args),
    /// Go on with a job that was parked, or whose runner died
    Resume(resume::Args),
    /// Change a job's plan: run trials again, take mended tasks, add attempts, tasks or arms; accept or void a reward
    Amend(amend::Args),
    /// Show where a job and each of its trials stand, or list all jobs
    Status(status::Args),
    /// End one agent's time now, and have its work graded
    Stop(stop::Args),
    /// Explain one trial's reward, or set a task's trials side by side
    Show(show::Args),
    /// Print what a trial's agent says and runs
    Logs(logs::Args),
    /// List a trial's calls of its model, or print one byte for byte
    Calls(calls::Args),
    /// Look for a pattern in commands, outputs, messages and graders' output, and count by arm
    Search(search::Args),
    /// List the checkpoints of a job's trials
    Checkpoints(checkpoints::Args),
    /// Run the present tests on a job's saved work, as a new job; needs no model
    Regrade(regrade::Args),
    /// List, diff or extract what a trial's agent added, changed and deleted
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
    /// Write the folder that LHTB's leaderboard takes, if the job meets its rules
    Submission(submission::Args),
    /// Write a job and its tasks into one archive that anyone can check
    Pack(pack::Args),
    /// Check an archive's digests and figures, and with --regrade its rewards
    Verify(verify::Args),
    /// Make a job that can be resumed and grown from an archive
    Unpack(unpack::Args),
    /// Join the shards of a job into one job folder
    Merge(merge::Args),
    /// Serve a stand-in for the model provider, for rehearsals and tests
    ScriptedModel(scripted_model::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    SlurmElement(slurm::ElementArgs),
    #[command(hide = true)]
    SlurmRest(slurm::RestArgs),
}

pub fn main() -> ExitCode {
    let matches = help::with_groups(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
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
        Command::Audit(args) => audit::run(args).await,
        Command::Init(args) => init::run(args),
        Command::Resume(args) => resume::run(args).await,
        Command::Amend(args) => amend::run(args).await,
        Command::Show(args) => show::run(args),
        Command::Status(args) => status::run(args).await,
        Command::Logs(args) => logs::run(args).await,
        Command::Calls(args) => calls::run(args),
        Command::Search(args) => search::run(args),
        Command::Stop(args) => stop::run(args),
        Command::Pack(args) => pack::run(args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Unpack(args) => unpack::run(args).await,
        Command::Checkpoints(args) => checkpoints::run(args),
        Command::Regrade(args) => regrade::run(args).await,
        Command::Files(args) => files::run(args),
        Command::Shell(args) => shell::run(args).await,
        Command::Fork(args) => fork::run(args).await,
        Command::Clean(args) => clean::run(args).await,
        Command::Images(args) => images::run(args).await,
        Command::Report(args) => report::run(args).await,
        Command::Compare(args) => compare::run(args).await,
        Command::Submission(args) => submission::run(args),
        Command::Merge(args) => merge::run(args),
        Command::SlurmElement(args) => slurm::run_element(args).await,
        Command::SlurmRest(args) => slurm::submit_rest(args).await,
        Command::ScriptedModel(args) => scripted_model::run(args).await,
        Command::Completions { shell } => {
            let mut command = Cli::command();
            clap_complete::generate(shell, &mut command, env!("CARGO_PKG_NAME"), &mut std::io::stdout());
            Ok(ExitCode::SUCCESS)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group_of_the_help() {
        let program = Cli::command();
        let mut visible =
            Vec::from_iter(program.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name()));
        let mut grouped = Vec::from_iter(help::GROUPS.iter().flat_map(|(_, names)| names.iter().copied()));
        visible.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, visible);
    }

    #[test]
    fn the_reference_of_commands_is_current() {
        manual::check(Cli::command());
    }

    #[test]
    fn every_command_line_in_the_manual_parses() {
        let docs = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
        let mut parsed = 0;
        for page in docs.filter(|path| path.is_file()).chain(["README.md".into()]) {
            let text = std::fs::read_to_string(&page).unwrap();
            let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
            for line in blocks.flat_map(str::lines).filter(|line| line.starts_with("lhtb-docker ")) {
                let words = shlex::split(line).unwrap().into_iter().take_while(|word| word != "|");
                if let Err(error) = Cli::try_parse_from(words)
                    && error.kind() != clap::error::ErrorKind::DisplayHelp
                {
                    panic!("{}: {line}\n{error}", page.display());
                }
                parsed += 1;
            }
        }
        assert!(parsed > 0);
    }
}
