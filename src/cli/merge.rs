//! `merge`: one job folder from the shards of an experiment.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::as_argument;
use super::runner::summarise;
use crate::error::{Error, Result};
use crate::record::JobDir;
use crate::report::{count, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The folders of jobs that were run with --shard; they are only read
    #[arg(required = true, value_name = "SHARD")]
    shards: Vec<PathBuf>,
    /// The new job's folder
    #[arg(short = 'o', long, value_name = "DIR")]
    into: PathBuf,
}

pub fn run(Args { shards, into }: Args) -> Result<ExitCode> {
    let missing = crate::job::merge(shards.into_iter().map(JobDir).collect(), &into)?;
    summarise(&JobDir(into.clone()))?;
    if missing.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let causes = missing.iter().map(|it| {
        let why = match &it.part {
            Some(part) => format!("unfinished in {}", part.display()),
            None => "its shard was not given".to_owned(),
        };
        printable(&format!("{} (arm {}, attempt {}): {why}", it.trial.task, it.trial.arm, it.trial.attempt))
    });
    let error = Error::failed(format!("the merged job lacks {}, counted as 0", count(missing.len(), "trial")));
    let hint = format!(
        "finish the shards and merge again, or run those trials with `lhtb-docker resume {}`",
        as_argument(&into)
    );
    Err(Error { causes: causes.collect(), ..error }.hint(hint))
}
