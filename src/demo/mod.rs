//! The demo's tasks, which travel inside the program.

use std::path::PathBuf;

use crate::error::Result;
use crate::fetch::{Cache, short_hash};

macro_rules! embedded {
    ($($path:literal)*) => {
        &[$(($path, include_str!(concat!("tasks/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded! {
    "offline-log-report/environment/Dockerfile"
    "offline-log-report/instruction.md"
    "offline-log-report/task.toml"
    "offline-log-report/tests/test.sh"
    "online-default-route/instruction.md"
    "online-default-route/task.toml"
    "online-default-route/tests/test.sh"
    "separate-roman-numerals/instruction.md"
    "separate-roman-numerals/task.toml"
    "separate-roman-numerals/tests/Dockerfile"
    "separate-roman-numerals/tests/test.sh"
    "unprivileged-dedupe/environment/Dockerfile"
    "unprivileged-dedupe/instruction.md"
    "unprivileged-dedupe/task.toml"
    "unprivileged-dedupe/tests/test.sh"
};

/// Returns the folder of the tasks. It outlives the run, because a resume reads them again.
pub async fn unpack_tasks() -> Result<PathBuf> {
    let cache = Cache::open()?;
    let workshop = cache.workshop("demo", &|_| {}).await?;
    let release = cache.demos().join(short_hash(FILES.iter().flat_map(|(path, text)| [path, text])));
    // The folder's name is the dataset's name in the results.
    let tasks = release.join("demo");
    if !tasks.exists() {
        for (path, text) in FILES {
            let path = workshop.folder().join(path);
            path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
            fs_err::write(path, text)?;
        }
        fs_err::create_dir_all(release)?;
        fs_err::rename(workshop.folder(), &tasks)?;
    }
    Ok(tasks)
}
