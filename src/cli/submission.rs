//! `submission`: the folder that a leaderboard takes.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{print_answer, print_warnings, say};
use crate::error::Result;
use crate::record::JobDir;
use crate::report::submission::{Entrant, Submission};
use crate::report::{Job, printable, some};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a finished job, written by this program or by Harbor
    job: PathBuf,
    /// Where to write, such as a clone of the leaderboard
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The arm to submit, if the job has several
    #[arg(long, value_name = "NAME")]
    arm: Option<String>,
    /// Who submits it
    #[arg(long, value_name = "NAME")]
    organization: Option<String>,
    /// What the leaderboard is to call the agent [default: its name in the job]
    #[arg(long, value_name = "NAME")]
    agent_name: Option<String>,
    /// What the leaderboard is to call the model [default: its name in the job]
    #[arg(long, value_name = "NAME")]
    model_name: Option<String>,
    /// The address of the agent's source
    #[arg(long, value_name = "URL")]
    repo_url: Option<String>,
    /// The address of the agent's documentation
    #[arg(long, value_name = "URL")]
    docs_url: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let dir = JobDir(args.job);
    let job = Job::read(&dir)?;
    let entrant = Entrant {
        agent: args.agent_name,
        model: args.model_name,
        organization: args.organization.clone().unwrap_or_default(),
        repo: args.repo_url,
        docs: args.docs_url,
    };
    let submission = Submission::new(&job, args.arm.as_deref(), entrant)?;
    let links = submission.write(&dir, &args.output)?;
    let mut warnings = Vec::new();
    if args.organization.is_none() {
        warnings.push("`organization` in metadata.yaml is empty: fill it in, or pass --organization".to_owned());
    }
    if !links.is_empty() {
        let names = Vec::from_iter(links.iter().map(|link| link.to_string_lossy()));
        warnings.push(printable(&format!("these links are left out: {}", some(&names))));
    }
    print_warnings(warnings);
    print_answer(&format!("{}\n", args.output.join(&submission.folder).display()))?;
    say("Nothing was uploaded. The agent's logs may reveal solutions, so read them before you publish them.");
    Ok(ExitCode::SUCCESS)
}
