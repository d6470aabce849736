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

/// The task that the demo regrades, and the test that it gets for that.
pub const REGRADED_TASK: &str = "offline-log-report";
const STRICTER_TEST: &str = include_str!("stricter/test.sh");

/// Returns the folder of the tasks.
pub async fn unpack_tasks() -> Result<PathBuf> {
    unpack(FILES).await
}

/// Returns a folder with only the regraded task, which has its stricter test.
pub async fn unpack_stricter_task() -> Result<PathBuf> {
    let of_task = FILES.iter().filter(|(path, _)| path.starts_with(REGRADED_TASK));
    let files = of_task.map(|&(path, text)| (path, if path.ends_with("test.sh") { STRICTER_TEST } else { text }));
    unpack(&Vec::from_iter(files)).await
}

/// The folder outlives the run, because a resume reads the tasks again.
async fn unpack(files: &[(&str, &str)]) -> Result<PathBuf> {
    let cache = Cache::open()?;
    let workshop = cache.workshop("demo", &|_| {}).await?;
    let release = cache.demos().join(short_hash(files.iter().flat_map(|(path, text)| [path, text])));
    // The folder's name is the dataset's name in the results.
    let tasks = release.join("demo");
    if !tasks.exists() {
        for (path, text) in files {
            let path = workshop.folder().join(path);
            path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
            fs_err::write(path, text)?;
        }
        fs_err::create_dir_all(release)?;
        fs_err::rename(workshop.folder(), &tasks)?;
    }
    Ok(tasks)
}
