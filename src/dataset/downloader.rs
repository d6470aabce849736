//! What the settings may ask of the network.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};

use super::converted::Converter;
use super::git::{self, Checkout};
use super::hub::Hub;
use super::registry::Registries;
use super::repository::Repository;
use super::store::Store;
use crate::config::{Downloads, GitFolder, Host, Package, PinnedDataset, Remote, TaskOrigin, TaskRef};
use crate::error::{Context, Error, Result};
use crate::fetch::{Progress, blocking};
use crate::record::JobDir;
use crate::task::MANIFEST;

const AT_ONCE: usize = 8;
const PROGRESS_PAUSE: Duration = Duration::from_secs(2);
const TASKS_FOLDER: &str = "tasks";

pub struct Downloader<'a> {
    hub: Hub,
    converter: Converter,
    progress: Progress<'a>,
}

impl<'a> Downloader<'a> {
    pub fn new(host: &Host, progress: Progress<'a>) -> Self {
        Self { hub: Hub::new(host), converter: Converter::new(host), progress }
    }

    async fn resolve_now(&self, remote: &Remote) -> Result<PinnedDataset> {
        let single = |origin| PinnedDataset { tasks: vec![origin], ..PinnedDataset::default() };
        match remote {
            Remote::HubDataset { name, reference } => self.hub.dataset(name, reference, self.progress).await,
            Remote::HubTask { name, reference } => {
                Ok(single(TaskOrigin::Package(self.hub.task(name, reference, self.progress).await?.package)))
            }
            Remote::Registry { place, name, version } => {
                Registries { hub: &self.hub, progress: self.progress }.dataset(place, name, version.as_deref()).await
            }
            Remote::Repository { address, folder } => tasks_of_repository(address, folder.as_deref()).await,
            Remote::GitTask { url, revision, path } => {
                let commit = git::resolve(url, revision.as_deref()).await?;
                Ok(single(TaskOrigin::Git(git::folder(url, &commit, path)?)))
            }
        }
    }

    async fn fetch_packages(&self, store: &Store, packages: Vec<&Package>) -> Result<()> {
        let missing = Vec::from_iter(packages.into_iter().filter(|package| !store.has_package(package)));
        if missing.is_empty() {
            return Ok(());
        }
        let done = AtomicUsize::new(0);
        let tell = || {
            let megabytes = self.hub.received_bytes() as f64 / 1e6;
            let done = done.load(Ordering::Relaxed);
            (self.progress)(&format!("fetching tasks: {done} of {}, {megabytes:.1} MB downloaded", missing.len()));
        };
        let fetch = async |package: &Package| {
            self.fetch_package(store, package).await.context(|| format!("cannot fetch the task {}", package.name))?;
            done.fetch_add(1, Ordering::Relaxed);
            Ok(())
        };
        let all =
            futures::stream::iter(missing.iter().copied()).map(Ok::<_, Error>).try_for_each_concurrent(AT_ONCE, fetch);
        let mut all = std::pin::pin!(all);
        let mut pause = tokio::time::interval(PROGRESS_PAUSE);
        loop {
            tokio::select! {
                outcome = &mut all => return outcome.inspect(|()| tell()),
                _ = pause.tick() => tell(),
            }
        }
    }

    async fn fetch_package(&self, store: &Store, package: &Package) -> Result<()> {
        let workshop = store.workshop(&[&package.name, &package.digest], self.progress).await?;
        let work = workshop.folder().to_owned();
        if store.has_package(package) || store.take_from_harbor(package, &work) {
            return Ok(());
        }
        let archive = work.join("dist.tar.gz");
        let version = self.hub.task(&package.name, &package.digest, self.progress).await?;
        self.hub.download(&version.archive_path, &archive).await?;
        let store = store.clone();
        let package = package.clone();
        blocking(move || store.take_archive(&package, &archive, &work)).await
    }

    /// With one checkout for each commit.
    async fn fetch_folders(&self, store: &Store, folders: Vec<&GitFolder>) -> Result<()> {
        let mut by_commit = BTreeMap::<_, Vec<_>>::new();
        for folder in folders.into_iter().filter(|folder| !store.has_folder(folder)) {
            by_commit.entry([folder.git_url.as_str(), &folder.git_commit_id]).or_default().push(folder);
        }
        for ([url, commit], mut folders) in by_commit {
            let workshop = store.workshop(&[url, commit], self.progress).await?;
            folders.retain(|folder| !store.has_folder(folder));
            if folders.is_empty() {
                continue;
            }
            (self.progress)(&format!("fetching {} of the folders of {url} at {commit:.12}", folders.len()));
            let checkout = Checkout::new(url, commit, workshop.folder().join("checkout")).await?;
            checkout.write_out(&Vec::from_iter(folders.iter().map(|folder| folder.path.as_str()))).await?;
            for folder in folders {
                let taken = store.take_folder(folder, &checkout.folder, workshop.folder());
                taken.context(|| format!("cannot use `{}` of {url}", folder.path))?;
            }
        }
        Ok(())
    }
}

impl Downloads for Downloader<'_> {
    fn resolve(&self, remote: &Remote, job: &Path) -> Result<PinnedDataset> {
        let asked = remote.key();
        // What is wrong with that job is reported when it is opened.
        let plan = JobDir(job.to_owned()).plan().ok().flatten();
        let pinned = plan.into_iter().flat_map(|plan| plan.experiment.datasets).find(|dataset| dataset.asked == asked);
        match pinned {
            Some(pinned) => Ok(pinned),
            None => Ok(PinnedDataset { asked, ..wait_for(|| self.resolve_now(remote))? }),
        }
    }

    fn tasks_at(&self, path: &Path) -> Result<Vec<TaskRef>> {
        self.converter.tasks_at(path, self.progress)
    }

    fn folder(&self, origin: &TaskOrigin) -> Result<PathBuf> {
        match origin {
            TaskOrigin::Package(package) => Store::open()?.place_of_package(package),
            TaskOrigin::Git(folder) => Store::open()?.place_of_folder(folder),
            TaskOrigin::Local { path } => Ok(path.clone()),
            TaskOrigin::Converted { file, name } => self.converter.refresh(file, name),
        }
    }

    fn fetch(&self, origins: &[&TaskOrigin]) -> Result<()> {
        let mut packages = Vec::new();
        let mut folders = Vec::new();
        for origin in origins {
            match origin {
                TaskOrigin::Package(package) => packages.push(package),
                TaskOrigin::Git(folder) => folders.push(folder),
                TaskOrigin::Local { .. } | TaskOrigin::Converted { .. } => {}
            }
        }
        if packages.is_empty() && folders.is_empty() {
            return Ok(());
        }
        let store = Store::open()?;
        wait_for(|| async {
            self.fetch_packages(&store, packages).await?;
            self.fetch_folders(&store, folders).await
        })
    }

    fn folder_of_repository(&self, address: &str, usual: &str) -> Result<PathBuf> {
        let repository = Repository::parse(address)?;
        let commit = wait_for(|| git::resolve(&repository.url, repository.revision.as_deref()))?;
        let origin =
            TaskOrigin::Git(git::folder(&repository.url, &commit, repository.folder.as_deref().unwrap_or(usual))?);
        self.fetch(&[&origin])?;
        self.folder(&origin)
    }
}

async fn tasks_of_repository(address: &str, folder: Option<&str>) -> Result<PinnedDataset> {
    let repository = Repository::parse(address)?;
    if folder.is_some() && repository.folder.is_some() {
        return Err(
            Error::input("the repository's address names a folder, and so does the path").hint("keep one of them")
        );
    }
    let folder = folder.or(repository.folder.as_deref()).unwrap_or(TASKS_FOLDER);
    let url = &repository.url;
    let commit = git::resolve(url, repository.revision.as_deref()).await?;
    let above = git::folder(url, &commit, folder)?.path;
    let work = tempfile::tempdir()?;
    let mut paths = Checkout::new(url, &commit, work.path().join("checkout")).await?.files().await?;
    paths.retain(|path| path.ends_with(MANIFEST) && path.ancestors().nth(2) == Some(Path::new(&above)));
    paths.sort();
    if paths.is_empty() {
        return Err(Error::input(format!("`{folder}` of {url} holds no task at {commit:.12}"))
            .hint("name the folder that holds the tasks with -p, or a dataset of its registry.json with -d"));
    }
    let task =
        |path: &PathBuf| git::folder(url, &commit, &path.with_file_name("").to_string_lossy()).map(TaskOrigin::Git);
    Ok(PinnedDataset {
        name: Some(format!("{}/tree/{commit}/{folder}", repository.name)),
        version: Some(format!("{commit:.12}")),
        tasks: paths.iter().map(task).collect::<Result<_>>()?,
        ..PinnedDataset::default()
    })
}

/// Settings are read without awaiting, also on a thread of another runtime.
fn wait_for<T: Send, F: Future<Output = Result<T>>>(work: impl FnOnce() -> F + Send) -> Result<T> {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work());
    std::thread::scope(|scope| scope.spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
