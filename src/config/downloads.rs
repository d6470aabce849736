//! What the settings ask of the network and of the cache, which lie above them.

use std::path::{Path, PathBuf};

use super::{PinnedDataset, Remote, TaskOrigin, TaskRef};
use crate::error::Result;

pub trait Downloads {
    /// What the job in `job` has pinned for it, if there is such a job. Otherwise what it stands for now.
    fn resolve(&self, remote: &Remote, job: &Path) -> Result<PinnedDataset>;

    /// The task at a path of this machine, or else the tasks in it. One in another format gets a folder in the cache.
    fn tasks_at(&self, path: &Path) -> Result<Vec<TaskRef>>;

    /// Where the task is once it has been fetched. The folder has the task's name.
    fn folder(&self, origin: &TaskOrigin) -> Result<PathBuf>;

    /// Those that are not in the cache, or are not as they should be.
    fn fetch(&self, origins: &[&TaskOrigin]) -> Result<()>;

    /// Fetches the folder that `address` names, or else the `usual` one of that repository.
    fn folder_of_repository(&self, address: &str, usual: &str) -> Result<PathBuf>;
}
