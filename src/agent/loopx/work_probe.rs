//! `execution_observation: local_probe`: stages `work_probe.py` for the agent, and tells the agent of it.

use std::time::Duration;

use crate::agent::codex::CodexOptions;
use crate::agent::shell::write_file;
use crate::agent::wake::Wakes;
use crate::error::{Context, Result};
use crate::sandbox::Output;
use crate::warden::Op;

/// For the end of the agent's PATH. It is not in the runtime, which arms without the option share.
pub const FOLDER: &str = "/lhtb/tools";
const ENTRY_POINT: &str = "/lhtb/tools/loopx-research-probe";
const CHECK_LIMIT: Duration = Duration::from_secs(120);
const NOTE: &str = "\n\n`loopx-research-probe` is on your PATH; see its `--help`. It runs one experiment of yours and writes an \
                    execution observation, which says which files and which method were measured. Reuse an observation \
                    that matches the present files, input and method. Probe only when a measurement that matters to \
                    your next decision is missing.";

pub fn is_wanted(options: &CodexOptions) -> bool {
    options.execution_observation.is_some()
}

/// What the planning and heartbeat prompts end with.
pub fn note(options: &CodexOptions) -> &'static str {
    if is_wanted(options) { NOTE } else { "" }
}

/// Writes the entry point, and proves that it runs as the agent's user and that the agent's PATH leads to it.
pub async fn stage(wakes: &Wakes<'_>) -> Result<()> {
    let files = vec![
        Op::Directory { path: FOLDER.to_owned(), mode: 0o755 },
        write_file(ENTRY_POINT, include_str!("work_probe.py")),
        Op::MakeExecutable { path: ENTRY_POINT.to_owned() },
    ];
    wakes.work.sandbox.perform_as_root(files).await?;
    let argv = vec![ENTRY_POINT.to_owned(), "--check-entry-point".to_owned()];
    let checked = wakes.shell.run(Vec::new(), argv, CHECK_LIMIT).await.and_then(Output::require_success);
    checked.context(|| format!("`execution_observation` is set, and the agent cannot call {ENTRY_POINT}"))
}
