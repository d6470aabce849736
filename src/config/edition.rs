//! A benchmark's edition: its tasks, its budget, its rules and its score. Each is one file.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fields::file;
use super::remote::Package;
use super::shape::Shape;
use super::{Host, Services, seconds};
use crate::error::{Context, Error, Result};
use crate::syntax::{Field, Warnings, yaml};

/// Of two editions that share tasks, the later comes first.
const FILES: [&str; 4] = [
    include_str!("../../configs/editions/lhtb-2.0.yaml"),
    include_str!("../../configs/editions/lhtb-1.0.yaml"),
    include_str!("../../configs/editions/terminal-bench-4.0.yaml"),
    include_str!("../../configs/editions/terminal-bench-2.1.yaml"),
];
const KEYS: &[&str] = &[
    "name",
    "title",
    "dataset",
    "folders",
    "task_names",
    "shape",
    "smoke_task",
    "budget_sec",
    "grading_interval_sec",
    "attempts",
    "allows_more_attempts",
    "services",
    "score",
    "tolerated",
    "unchecked",
    "submission",
];

static BUILT_IN: LazyLock<Vec<Edition>> = LazyLock::new(|| {
    let read = |text| Edition::read(&yaml::parse(text)?);
    FILES.into_iter().map(read).collect::<Result<_>>().expect("the built-in editions are valid")
});

/// A job stores it whole, and so is judged by the rules that it ran under.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edition {
    pub name: String,
    pub title: String,
    /// On the Hub.
    pub dataset: Option<Package>,
    /// Those of a checkout that hold its tasks.
    pub folders: Vec<String>,
    /// As far as they are known.
    pub task_names: Vec<String>,
    pub shape: Shape,
    pub smoke_task: Option<String>,
    /// Without one, each task keeps its own.
    #[serde(rename = "budget_sec", with = "seconds::optional")]
    pub budget: Option<Duration>,
    #[serde(rename = "grading_interval_sec", with = "seconds::optional")]
    pub grading_interval: Option<Duration>,
    pub attempts: u32,
    pub allows_more_attempts: bool,
    pub services: Option<Services>,
    pub score: Scoring,
    /// The departures that break none of its rules.
    pub tolerated: Vec<String>,
    /// The rules of which a job's folder holds no evidence.
    pub unchecked: Vec<String>,
    /// Where its leaderboard keeps submissions.
    pub submission: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scoring {
    /// Of the rewards.
    #[default]
    Mean,
    /// The share of trials with the full reward.
    Accuracy,
}

/// What is known of a job's tasks.
#[derive(Default)]
pub struct Signs<'a> {
    pub task_names: BTreeSet<String>,
    /// The names of their datasets, or the paths of those.
    pub sources: BTreeSet<String>,
    /// The folder above their own, if that can be looked into.
    pub checkout: Option<&'a Path>,
}

impl Edition {
    pub fn built_in() -> &'static [Self] {
        &BUILT_IN
    }

    /// From a name, the start or the end of one, or a file. `None` for `auto`.
    pub(super) fn choose(field: &Field, host: &Host) -> Result<Option<Self>> {
        let written = field.value.as_f64().map_or_else(|| field.word(), |version| Ok(format!("{version:.1}")))?;
        let wanted = written.trim().to_lowercase();
        if [".yaml", ".yml", ".json"].iter().any(|ending| wanted.ends_with(ending)) {
            let path = file(field, host)?;
            return Self::read(&yaml::load(&path)?).context(|| format!("{} is not valid", path.display())).map(Some);
        }
        let is_meant = |edition: &&Self| {
            let (family, version) = edition.name.rsplit_once('-').unwrap_or_default();
            [edition.name.as_str(), family, version].contains(&wanted.as_str())
        };
        match BUILT_IN.iter().find(is_meant) {
            None if wanted != "auto" => {
                let names = Vec::from_iter(BUILT_IN.iter().map(|edition| edition.name.as_str())).join(", ");
                Err(field.expected(format!("one of auto, {names}, or an edition's YAML file")))
            }
            found => Ok(found.cloned()),
        }
    }

    fn read(document: &serde_yaml::Value) -> Result<Self> {
        let warnings = Warnings::default();
        let table = Field::new("", document, &warnings).table(KEYS)?;
        let name = table.require("name", Field::word)?;
        let scorings = [("mean", Scoring::Mean), ("accuracy", Scoring::Accuracy)];
        let edition = Self {
            title: table.get("title", Field::word)?.unwrap_or_else(|| name.clone()),
            name,
            dataset: table.get("dataset", Package::read)?,
            folders: table.list("folders", Field::folder_name)?,
            task_names: table.list("task_names", Field::word)?,
            shape: table.require("shape", Shape::read)?,
            smoke_task: table.get("smoke_task", Field::word)?,
            budget: table.get("budget_sec", Field::timeout)?,
            grading_interval: table.get("grading_interval_sec", super::timed_gradings::interval)?,
            attempts: table.get("attempts", |field| field.whole(1..=10_000))?.unwrap_or(1),
            allows_more_attempts: table.get("allows_more_attempts", Field::boolean)?.unwrap_or(false),
            services: table.get("services", Services::read)?,
            score: table.get("score", |field| field.choice(&scorings))?.unwrap_or_default(),
            tolerated: table.list("tolerated", Field::word)?,
            unchecked: table.list("unchecked", Field::word)?,
            submission: table.get("submission", Field::word)?,
        };
        // A rule that is misspelt must not be dropped.
        if let Some(warning) = warnings.take().first() {
            return Err(Error::input(warning.replace(", and is ignored", "")).hint("docs/editions.md lists the keys"));
        }
        Ok(edition)
    }

    /// The one whose folders the checkout has.
    pub(super) fn of_checkout(checkout: &Path) -> Option<&'static Self> {
        BUILT_IN.iter().find(|edition| edition.is_in(checkout))
    }

    pub(super) fn is_in(&self, checkout: &Path) -> bool {
        !self.folders.is_empty() && self.folders.iter().all(|folder| checkout.join(folder).is_dir())
    }

    pub fn of_dataset(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|edition| edition.dataset.as_ref().is_some_and(|dataset| dataset.name == name))
    }

    /// By its dataset's name, by a folder that only it has, or by most of its tasks' names.
    pub fn recognise(signs: &Signs) -> Option<&'static Self> {
        let has_source = |folder: &String| signs.sources.iter().any(|source| Path::new(source).ends_with(folder));
        let has_folder = |folder: &String| signs.checkout.is_some_and(|checkout| checkout.join(folder).is_dir());
        let fits = |edition: &&Self| {
            let own_folders = edition.folders.get(1..).unwrap_or_default();
            let known = edition.task_names.iter().filter(|name| signs.task_names.contains(*name)).count();
            let has_most_names = 2 * known > edition.task_names.len();
            own_folders.iter().any(has_source) || (has_most_names && own_folders.iter().all(has_folder))
        };
        signs.sources.iter().find_map(|source| Self::of_dataset(source)).or_else(|| BUILT_IN.iter().find(fits))
    }

    pub fn tolerates(&self, departure: &str) -> bool {
        self.tolerated.iter().any(|name| name == departure)
    }

    /// Its tasks' names, if all of them are known.
    pub fn all_task_names(&self) -> Option<&[String]> {
        (self.shape.tasks == Some(self.task_names.len())).then_some(&self.task_names)
    }
}
