//! The real binary against a newer Docker beside the machine's own: `tests/engines/run.sh`. `DOCKER_HOST` is the newer.

#[path = "../support/mod.rs"]
mod support;

mod any;
mod podman;
mod remote;
mod rootless;
mod two;

use std::path::PathBuf;
use std::process::Command;

/// The newer engine's own files.
fn engine_folder() -> PathBuf {
    std::env::var_os("LHTB_TEST_ENGINE_FOLDER").expect("tests/engines/run.sh sets it").into()
}

fn on_machines_engine(mut command: Command) -> Command {
    command.env_remove("DOCKER_HOST");
    command
}

/// The Docker CLI's stdout, from the machine's own engine.
#[track_caller]
fn machines_docker(args: &[&str]) -> String {
    support::finish(on_machines_engine(Command::new("docker")).args(args)).exits(0).stdout.trim().to_owned()
}
