//! `fork`: new trials that go on from one checkpoint.

use std::path::PathBuf;
use std::process::ExitCode;

use super::derived::{NewJobFlags, PointFlags};
use super::flags::kwargs;
use super::messages::print_warnings;
use super::setting_flags::pair;
use crate::config::Overrides;
use crate::error::Result;
use crate::job::{Fork, StoredJob};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    point: PointFlags,
    /// Run the present code of your own agent, module:Class or command [default: the code that the trial ran]
    #[arg(short, long, value_name = "NAME")]
    agent: Option<String>,
    /// Another model, as PROVIDER/MODEL; repeat it for an arm with each
    #[arg(short, long, value_name = "NAME")]
    model: Vec<String>,
    /// Another reasoning effort
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// Another value for an option of the agent
    #[arg(long = "ak", alias = "agent-kwarg", value_name = "KEY=VALUE", value_parser = pair)]
    kwargs: Vec<(String, String)>,
    /// Forks of each arm
    #[arg(short = 'k', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=1000))]
    n_attempts: u32,
    /// Where the task is now, if it has moved
    #[arg(short, long, value_name = "DIR")]
    path: Vec<PathBuf>,
    #[command(flatten)]
    new: NewJobFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let parent = StoredJob::open(args.point.job)?;
    let kwargs = kwargs(&args.effort, &args.kwargs);
    let agents = Vec::from_iter(args.agent);
    let flags = Overrides { agents, models: args.model, kwargs, paths: args.path, ..args.new.run.overrides() };
    let trial = parent.plan.find_trial(&args.point.trial)?;
    let fork = Fork { parent: &parent, trial, point: &args.point.at, attempts: args.n_attempts };
    let request = fork.write(args.new.folder(&parent, "fork")?, &flags)?;
    print_warnings(fork.old_code_warning(&request));
    args.new.run.start(request).await
}
