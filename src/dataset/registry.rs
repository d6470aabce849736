//! Harbor's JSON registries: in a file, at an address, in a repository, or the hosted one.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::git::{self, Checkout};
use super::http::MAX_JSON_BYTES;
use super::hub::Hub;
use super::repository::Repository;
use super::version::latest;
use crate::config::{Metric, PinnedDataset, RegistryPlace, TaskOrigin};
use crate::error::{Context, Error, Kind, Result};
use crate::fetch::Progress;
use crate::syntax::{keys, read_text};

/// Harbor asks the hosted registry in place of this one.
const DEFAULT_URL: &str = "https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json";

pub struct Registries<'a> {
    pub hub: &'a Hub,
    pub progress: Progress<'a>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    version: String,
    tasks: Vec<TaskEntry>,
    #[serde(default)]
    metrics: Vec<Value>,
}

#[derive(Deserialize)]
struct TaskEntry {
    path: String,
    git_url: Option<String>,
    git_commit_id: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl Registries<'_> {
    pub async fn dataset(&self, place: &RegistryPlace, name: &str, version: Option<&str>) -> Result<PinnedDataset> {
        let entries = match place {
            RegistryPlace::Hosted => self.hosted(name, version).await?,
            RegistryPlace::Url(url) if url == DEFAULT_URL => self.hosted(name, version).await?,
            RegistryPlace::Url(url) => {
                self.at_address(url).await.context(|| "cannot read the registry at that address")?
            }
            RegistryPlace::File(path) => read(path)?,
            RegistryPlace::Repository { address, path } => in_repository(address, path.as_deref()).await?,
        };
        self.pin(choose(entries, name, version)?).await
    }

    async fn at_address(&self, url: &str) -> Result<Vec<Entry>> {
        let url = reqwest::Url::parse(url).map_err(|error| Error::input(error.to_string()))?;
        if url.scheme() == "file"
            && let Ok(path) = url.to_file_path()
        {
            return read(&path);
        }
        let http = &self.hub.http;
        parse(&String::from_utf8(http.receive(http.client().get(url), || Ok(Vec::new()), MAX_JSON_BYTES).await?)?)
    }

    async fn hosted(&self, name: &str, version: Option<&str>) -> Result<Vec<Entry>> {
        let service = &self.hub.hosted_registry;
        let mut rows = Vec::<Value>::new();
        if version.is_none() {
            let query = [("select", "version".to_owned()), ("name", format!("eq.{name}"))];
            rows = self.hub.select(service, "dataset", &query).await?;
        }
        let versions = Vec::from_iter(rows.iter().filter_map(|row| row["version"].as_str()));
        let Some(version) = version.or(latest(&versions)) else { return Ok(Vec::new()) };
        let arguments = json!({"p_name": name, "p_version": version});
        Ok(Vec::from_iter(self.hub.call::<Option<Entry>>(service, "get_dataset", arguments).await?))
    }

    /// A branch, or no commit at all, becomes the commit that it stands for now.
    async fn pin(&self, entry: Entry) -> Result<PinnedDataset> {
        let mut commits = BTreeMap::new();
        let mut tasks = Vec::new();
        for task in &entry.tasks {
            task.refuse_slips().context(|| format!("the task `{}` of the registry is not valid", task.path))?;
            let Some(url) = &task.git_url else {
                tasks.push(TaskOrigin::Local { path: std::path::absolute(&task.path)?.components().collect() });
                continue;
            };
            let asked = (url, task.git_commit_id.as_deref());
            let commit = match commits.remove(&asked) {
                Some(known) => known,
                None => git::resolve(url, task.git_commit_id.as_deref()).await?,
            };
            tasks.push(TaskOrigin::Git(git::folder(url, &commit, &task.path)?));
            commits.insert(asked, commit);
        }
        if tasks.is_empty() {
            return Err(Error::input(format!("the dataset {}@{} has no tasks", entry.name, entry.version)));
        }
        let mut metrics = Vec::new();
        for kind in entry.metrics.iter().map(|it| it["type"].as_str().or(it["name"].as_str()).unwrap_or("mean")) {
            match Metric::named(kind) {
                Some(metric) => metrics.push(metric),
                None => (self.progress)(&format!("warning: the dataset's metric {kind:?} is not computed")),
            }
        }
        Ok(PinnedDataset { name: Some(entry.name), version: Some(entry.version), metrics, tasks, ..Default::default() })
    }
}

impl TaskEntry {
    /// A misspelt commit would run another version of the task.
    fn refuse_slips(&self) -> Result<()> {
        for key in self.others.keys() {
            if let Some(real) = keys::near_miss(key, &["git_url", "git_commit_id"]) {
                return Err(Error::input(format!("`{key}` is not a known key")).hint(format!("did you mean `{real}`?")));
            }
        }
        Ok(())
    }
}

/// Its tasks lie in the same repository, unless they say otherwise.
async fn in_repository(address: &str, path: Option<&str>) -> Result<Vec<Entry>> {
    let repository = Repository::parse(address)?;
    let url = &repository.url;
    let commit = git::resolve(url, repository.revision.as_deref()).await?;
    let path = match path {
        Some(path) if path.ends_with(".json") => path.to_owned(),
        folder => format!("{}/{}", folder.unwrap_or("."), RegistryPlace::FILE),
    };
    let path = git::folder(url, &commit, &path)?.path;
    let work = tempfile::tempdir()?;
    let text = Checkout::new(url, &commit, work.path().join("checkout")).await?.read(&path).await;
    let mut entries = text.and_then(|text| parse(&text)).context(|| format!("cannot read {path} of {url}"))?;
    for task in entries.iter_mut().flat_map(|entry| &mut entry.tasks) {
        if task.git_url.get_or_insert_with(|| url.clone()) == url {
            task.git_commit_id.get_or_insert_with(|| commit.clone());
        }
    }
    Ok(entries)
}

fn read(path: &Path) -> Result<Vec<Entry>> {
    parse(&read_text(path, MAX_JSON_BYTES)?).context(|| format!("{} is not valid", path.display()))
}

fn parse(text: &str) -> Result<Vec<Entry>> {
    let read = || -> Result<Vec<Entry>> {
        let document: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        Ok(serde_path_to_error::deserialize(document)?)
    };
    let hint = "a registry is a JSON list of datasets, each with a `name`, a `version` and `tasks` that have a `path`";
    read().map_err(|error| error.with_kind(Kind::Input).hint(hint))
}

fn choose(mut entries: Vec<Entry>, name: &str, version: Option<&str>) -> Result<Entry> {
    let names = Vec::from_iter(entries.iter().map(|entry| entry.name.as_str()));
    let versions = Vec::from_iter(entries.iter().filter(|it| it.name == name).map(|it| it.version.as_str()));
    let Some(version) = version.or(latest(&versions)).filter(|version| versions.contains(version)) else {
        let hint = match keys::near_miss(name, &names) {
            _ if !versions.is_empty() => format!("its versions are {versions:?}"),
            Some(real) => format!("did you mean `{real}`?"),
            None => "a dataset on the Hub is named ORG/NAME".to_owned(),
        };
        let version = version.map(|version| format!("@{version}")).unwrap_or_default();
        return Err(Error::input(format!("the registry has no dataset {name}{version}")).hint(hint));
    };
    let index = entries.iter().position(|it| it.name == name && it.version == version).expect("it was listed");
    Ok(entries.swap_remove(index))
}
