//! `init`: a new task to start from.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{as_argument, say};
use crate::audit::write_task;
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The new task's folder
    task: PathBuf,
}

pub fn run(Args { task }: Args) -> Result<ExitCode> {
    write_task(&task)?;
    let folder = as_argument(&task);
    say(&format!("{folder} is a small task. Make it yours, and test it with: lhtb-docker audit {folder}"));
    Ok(ExitCode::SUCCESS)
}
