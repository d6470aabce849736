//! `clean --checkpoints`: frees the disk that a job's checkpoints take. Its results stay.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{print_answer, say};
use crate::checkpoint;
use crate::error::{Error, Result};
use crate::job::StoredJob;
use crate::report::{bytes, count};

pub fn run(folder: PathBuf, is_dry_run: bool, takes_unfinished: bool) -> Result<ExitCode> {
    let job = StoredJob::open(folder)?;
    let running = || Error::failed(format!("{} is running", job.dir.0.display())).hint("wait for its end, or park it");
    let _lock = job.dir.lock()?.ok_or_else(running)?;
    let mut cleaned = 0;
    let mut kept = 0;
    let mut freed = 0;
    for planned in &job.plan.trials {
        let dir = job.dir.trial(&planned.name);
        let record = job.record(planned)?;
        let folders = dir.earlier_checkpoints(&record).chain([dir.checkpoints()]);
        let folders = Vec::from_iter(folders.filter(|folder| folder.is_dir()));
        if folders.is_empty() {
            continue;
        }
        if !dir.result_path().exists() && !takes_unfinished {
            kept += 1;
            continue;
        }
        cleaned += 1;
        freed += folders.iter().map(|folder| checkpoint::remove_all(folder, is_dry_run)).sum::<Result<u64>>()?;
    }
    let (removed, frees) = if is_dry_run { ("would remove", "would free") } else { ("removed", "freed") };
    print_answer(&format!(
        "{removed} the checkpoints of {}, which {frees} {}\n",
        count(cleaned, "trial"),
        bytes(freed)
    ))?;
    if kept > 0 {
        say(&format!(
            "keeping those of {}, which a resume may need; -y removes them too",
            count(kept, "unfinished trial")
        ));
    }
    Ok(ExitCode::SUCCESS)
}
