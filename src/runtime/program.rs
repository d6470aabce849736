//! Runs a program of the runtime on the host.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Error, Result};

pub fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok()).collect()
}

/// The number in the first line of `--version`.
pub fn version_of(program: &Path) -> Result<String> {
    // Codex writes into its home folder even for this.
    let home = tempfile::tempdir()?;
    let output = output_of(Command::new(program).arg("--version").env("CODEX_HOME", home.path()))?;
    let text = String::from_utf8_lossy(&output);
    let words = text.lines().take(1).flat_map(str::split_whitespace);
    let version = words.map(|word| word.trim_start_matches('v')).find(|word| numbers(word).len() > 1);
    version
        .map(str::to_owned)
        .ok_or_else(|| Error::failed(format!("{} --version prints no version", program.display())))
}

/// What a command prints, or its complaint as an error.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| Error::from(error).context(format!("cannot run {program}")))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::failed(format!("{program} ended with {}: {}", output.status, complaint.trim())));
    }
    Ok(output.stdout)
}
