//! Copies each task's settings, instructions and tests, and each agent's own files, into the job's folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::config::{Arm, Secrets};
use crate::error::{Context, Result};
use crate::job::Request;
use crate::record::{JobDir, JobPlan, KeptFolder, copy_tree};
use crate::task::{Fingerprint, Task};

/// Beside those in the folders of its steps.
const KEPT_FILES: [&str; 4] = ["task.toml", "instruction.md", "README.md", ".gitignore"];
const MAX_ENVIRONMENT_BYTES: u64 = 32 << 20;

/// Those that `job` lacks, if they are as `plan` has them.
pub fn keep_inputs(
    job: &JobDir,
    plan: &JobPlan,
    request: &Request,
    fingerprints: &HashMap<String, Fingerprint>,
    secrets: &Secrets,
) -> Result<()> {
    for task in &request.tasks {
        let Some(digest) = plan.task_digest(&task.dir_name) else { continue };
        let kept = KeptFolder::of_task(job, &task.dir_name, digest);
        // A copy lacks the solution, and was held to the plan when it was made.
        let is_copy = request.is_copy(&task.dir_name);
        let is_download = request.experiment.origin_of(task).is_some();
        if !kept.exists() && (is_copy || fingerprints[&task.dir_name].digest() == digest) {
            let keep = || kept.write(&kept_entries(task, is_download)?, &secrets.work);
            keep().context(|| format!("cannot keep the task {}", task.dir_name))?;
        }
    }
    if !request.runs_agents {
        return Ok(());
    }
    for files in request.experiment.arms.iter().flat_map(Arm::own_files) {
        let kept = KeptFolder::of_agent(job, &files.digest);
        if !kept.exists() && files.require_unchanged().is_ok() {
            kept.write(&files.entries()?, &secrets.work).context(|| "cannot keep the agent's own files")?;
        }
    }
    Ok(())
}

/// Whether a job keeps what is at this place of a task. The rest may be large, or gives the answer away.
pub(super) fn is_kept(place: &Path) -> bool {
    let names = Vec::from_iter(place.iter().map(|name| name.to_str().unwrap_or_default()));
    match names[..] {
        ["tests", ..] | ["steps"] | ["steps", _] | ["steps", _, "instruction.md"] | ["steps", _, "tests", ..] => true,
        [name] => KEPT_FILES.contains(&name),
        _ => false,
    }
}

/// A download lies in a cache, which may be cleared. So its environment is kept too, unless that is large.
fn kept_entries(task: &Task, is_download: bool) -> Result<Vec<(PathBuf, PathBuf)>> {
    let sizes = walkdir::WalkDir::new(task.environment_dir()).into_iter().flatten().flat_map(|it| it.metadata());
    let keeps_environment = is_download && sizes.map(|it| it.len()).sum::<u64>() <= MAX_ENVIRONMENT_BYTES;
    let is_wanted = |place: &Path| is_kept(place) || (keeps_environment && place.starts_with("environment"));
    let walk = walkdir::WalkDir::new(&task.dir).min_depth(1).into_iter();
    let mut entries = Vec::new();
    for entry in walk.filter_entry(|entry| entry.path().strip_prefix(&task.dir).is_ok_and(is_wanted)) {
        let source = entry?.into_path();
        entries.push((source.strip_prefix(&task.dir)?.to_owned(), source));
    }
    Ok(entries)
}

/// Gives `to` what `from` keeps. The same name stands for the same files.
pub fn copy_inputs(from: &JobDir, to: &JobDir) -> Result<()> {
    if from.inputs().is_dir() {
        copy_tree(&from.inputs(), &to.inputs(), &|_| true)?;
    }
    Ok(())
}
