//! `scripted-model`: serves the stand-in for the model provider.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use super::runner::INTERRUPTED;
use crate::error::Result;
use crate::gateway::scripted::{Script, ScriptedModel};

#[derive(clap::Args)]
pub struct Args {
    /// A script in YAML or JSON; without one, the model runs the bundled agent and nothing fails
    file: Option<PathBuf>,
    /// Address and port to serve on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Append one JSON line per model request to this file, the key that was sent included
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let script = args.file.as_deref().map(Script::load).transpose()?.unwrap_or_default();
    let model = ScriptedModel::start(Script { log: args.log, ..script }, args.listen).await?;
    println!("{}", model.base_url());
    tokio::signal::ctrl_c().await?;
    Ok(INTERRUPTED.into())
}
