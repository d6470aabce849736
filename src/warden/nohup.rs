//! Stands in front of the image's `nohup`, for an agent whose tool kills a command's process group when that ends.

use std::env;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use crate::protocol::FOLDER;
use crate::sys;

const NAME: &str = "nohup";
/// As a shell says that it cannot run a program, and that it cannot find one.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn is_called() -> bool {
    env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(NAME))
}

/// Leaves the process group and becomes the image's `nohup`. Nothing forks, so the shell's `$!` stays right.
#[allow(clippy::print_stderr, reason = "it speaks as the program that it stands for")]
pub fn run() -> ExitCode {
    sys::new_session();
    let Some(program) = next_on_path() else {
        eprintln!("{NAME}: command not found");
        return ExitCode::from(NOT_FOUND);
    };
    let error = Command::new(&program).arg0(NAME).args(env::args_os().skip(1)).exec();
    eprintln!("{}: {error}", program.display());
    ExitCode::from(CANNOT_RUN)
}

fn next_on_path() -> Option<PathBuf> {
    let this = env::current_exe().unwrap_or_default();
    let is_warden = |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(FOLDER) || real == this);
    let is_program =
        |path: &Path| fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders)
        .map(|folder| Path::new(".").join(folder).join(NAME))
        .find(|it| is_program(it) && !is_warden(it))
}
