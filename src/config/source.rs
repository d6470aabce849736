//! One entry of a job's `datasets` or `tasks`, from the job file, the flags or an edition.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::fields::{file, path};
use super::remote::{Package, RegistryPlace, Remote};
use super::{Edition, Host, Overrides};
use crate::error::{Error, Result};
use crate::syntax::{Field, Table, Warnings};

const DATASET_KEYS: &[&str] = &[
    "path",
    "name",
    "version",
    "ref",
    "registry",
    "registry_url",
    "registry_path",
    "repo",
    "task_names",
    "exclude_task_names",
    "n_tasks",
];
const TASK_KEYS: &[&str] = &["path", "source", "name", "ref", "git_url", "git_commit_id"];
/// Downloads go to one cache, and what is there is checked at each use.
const CACHE_KEYS: &[&str] = &["overwrite", "download_dir"];
const LATEST: &str = "latest";

/// A task or a dataset, with its filters.
pub(super) struct Source {
    pub place: Place,
    /// What a single task's dataset is called.
    pub name: Option<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub n_tasks: Option<usize>,
}

pub(super) enum Place {
    /// As it was written.
    Local(PathBuf),
    Remote(Remote),
}

impl Source {
    fn at(place: Place) -> Self {
        Self { place, name: None, include: Vec::new(), exclude: Vec::new(), n_tasks: None }
    }

    pub fn read_dataset(field: &Field, host: &Host) -> Result<Self> {
        let table = field.table_with_inert(DATASET_KEYS, CACHE_KEYS)?;
        for pair in [["version", "ref"], ["name", "path"], ["registry_url", "registry_path"], ["registry_url", "repo"]]
        {
            refuse_both(&table, pair)?;
        }
        let place = match (table.field("name"), table.get("repo", Field::word)?) {
            (Some(name), address) => Place::Remote(named_dataset(&table, &name, address, host)?),
            (None, address) => {
                table.refuse(&["version", "ref", "registry", "registry_url", "registry_path"], "give a `name` too")?;
                match address {
                    Some(address) => {
                        Place::Remote(Remote::Repository { address, folder: table.get("path", Field::word)? })
                    }
                    None => Place::Local(table.require("path", Field::word)?.into()),
                }
            }
        };
        Ok(Self {
            include: table.list("task_names", Field::word)?,
            exclude: table.list("exclude_task_names", Field::word)?,
            n_tasks: table.get("n_tasks", |field| field.whole(1..=1_000_000))?,
            ..Self::at(place)
        })
    }

    pub fn read_task(field: &Field) -> Result<Self> {
        let table = field.table_with_inert(TASK_KEYS, CACHE_KEYS)?;
        for other in ["path", "git_url", "git_commit_id"] {
            refuse_both(&table, ["name", other])?;
        }
        let place = if let Some(name) = table.get("name", Package::read_name)? {
            let reference = table.get("ref", version)?.unwrap_or_else(|| LATEST.to_owned());
            Place::Remote(Remote::HubTask { name, reference })
        } else if let Some(url) = table.get("git_url", Field::word)? {
            table.refuse(&["ref"], "name the commit with `git_commit_id`")?;
            let revision = table.get("git_commit_id", Field::word)?;
            Place::Remote(Remote::GitTask { url, revision, path: table.require("path", Field::word)? })
        } else {
            table.refuse(&["ref", "git_commit_id"], "give the task's `name` or its `git_url` too")?;
            Place::Local(table.require("path", Field::word)?.into())
        };
        Ok(Self { name: table.get("source", Field::word)?, ..Self::at(place) })
    }

    /// Those that replace the job file's.
    pub fn of_flags(flags: &Overrides, host: &Host) -> Result<Vec<Self>> {
        let named = &flags.named;
        let warnings = Warnings::default();
        let dataset = |flag: &str, entry: serde_json::Value| {
            Self::read_dataset(&Field::new(flag, &serde_yaml::to_value(entry)?, &warnings), host)
        };
        let task = |flag: &str, entry| Self::read_task(&Field::new(flag, &serde_yaml::to_value(entry)?, &warnings));
        let mut sources = Vec::new();
        for (name, version) in named.datasets.iter().map(|it| split_reference(it)) {
            let entry = json!({
                "name": name, "version": version, "repo": named.repository,
                "registry_url": named.registry_url, "registry_path": named.registry_path,
            });
            sources.push(dataset("--dataset", entry)?);
        }
        for (name, reference) in named.tasks.iter().map(|it| split_reference(it)) {
            sources.push(task("--task", json!({"name": name, "ref": reference}))?);
        }
        for path in &flags.paths {
            sources.push(if named.repository.is_some() {
                dataset("--repo", json!({"repo": named.repository, "path": path}))?
            } else if named.git_url.is_some() {
                task(
                    "--task-git-url",
                    json!({"git_url": named.git_url, "git_commit_id": named.git_commit, "path": path}),
                )?
            } else {
                Self::at(Place::Local(path.clone()))
            });
        }
        if sources.is_empty() && named.repository.is_some() {
            sources.push(dataset("--repo", json!({"repo": named.repository}))?);
        }
        Ok(sources)
    }

    /// From the checkout if that is of this edition, and else from the Hub.
    pub fn of_edition(edition: &Edition, host: &Host) -> Result<Vec<Self>> {
        let checkout = host.lhtb_checkout();
        let is_later = |other: &&Edition| other.folders.len() > edition.folders.len();
        let later = checkout.as_deref().ok().and_then(Edition::of_checkout).filter(is_later);
        let names = if edition.folders.len() == 1 { edition.all_task_names().unwrap_or_default() } else { &[] };
        let of_folder = |checkout: &Path, folder: &String| Self {
            include: names.to_vec(),
            ..Self::at(Place::Local(checkout.join(folder)))
        };
        let title = &edition.title;
        match (checkout, &edition.dataset) {
            (Ok(checkout), _) if edition.is_in(&checkout) && later.is_none() => {
                Ok(edition.folders.iter().map(|folder| of_folder(&checkout, folder)).collect())
            }
            (_, Some(Package { name, digest })) => {
                Ok(vec![Self::at(Place::Remote(Remote::HubDataset { name: name.clone(), reference: digest.clone() }))])
            }
            (Ok(checkout), None) => {
                let found = later.map_or("has other folders".to_owned(), |later| format!("is of {}", later.title));
                Err(Error::input(format!("the checkout {} {found}, and not of {title}", checkout.display()))
                    .hint(format!("check out a revision of {title} there, or name its tasks with -p")))
            }
            (Err(error), None) => Err(error.context(format!("{title} needs a checkout"))),
        }
    }
}

fn named_dataset(table: &Table, name: &Field, address: Option<String>, host: &Host) -> Result<Remote> {
    let version = table.get("version", version)?.or(table.get("ref", version)?);
    let older = table.table_with_inert("registry", &["url", "path"], &["name"])?;
    let url = table.field("registry_url").or(older.field("url"));
    let registry = table.field("registry_path").or(older.field("path"));
    if name.word()?.contains('/') {
        if address.is_some() || url.is_some() || registry.is_some() {
            return Err(name
                .error("has a slash, and so names a dataset on the Hub")
                .hint("drop the registry or the repository"));
        }
        let reference = version.unwrap_or_else(|| LATEST.to_owned());
        return Ok(Remote::HubDataset { name: Package::read_name(name)?, reference });
    }
    let place = match (address, registry, url) {
        (Some(address), registry, _) => {
            RegistryPlace::Repository { address, path: registry.as_ref().map(Field::word).transpose()? }
        }
        (None, Some(registry), _) => RegistryPlace::File(registry_file(&registry, host)?),
        (None, None, Some(url)) => RegistryPlace::Url(url.word()?.trim().to_owned()),
        (None, None, None) => RegistryPlace::Hosted,
    };
    Ok(Remote::Registry { place, name: name.word()?.trim().to_owned(), version })
}

fn registry_file(field: &Field, host: &Host) -> Result<PathBuf> {
    let in_folder = path(field, host)?.join(RegistryPlace::FILE);
    if in_folder.is_file() { Ok(in_folder) } else { file(field, host) }
}

/// It must be text, because YAML would read `2.10` as 2.1.
fn version(field: &Field) -> Result<String> {
    Ok(field.word()?.trim().to_owned())
}

fn split_reference(written: &str) -> (&str, Option<&str>) {
    written.split_once('@').map_or((written, None), |(name, reference)| (name, Some(reference)))
}

fn refuse_both(table: &Table, keys: [&str; 2]) -> Result<()> {
    match keys.map(|key| table.field(key)) {
        [Some(one), Some(other)] => {
            Err(one.error(format!("and `{}` are both set", other.name)).hint("keep one of them"))
        }
        _ => Ok(()),
    }
}
