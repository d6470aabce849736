//! The folder that a leaderboard takes: `metadata.yaml`, and one arm of a job.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::job::{Arm, Job};
use super::{format, rules};
use crate::error::{Error, Result};
use crate::record::{JobDir, PROCESS_REWARD_FILES, copy_tree, read_json, write_json};

const OF_A_JOB: [&str; 4] = ["config.json", "lock.json", "result.json", "plan.json"];
/// The rest of a trial's folder is the runner's own, or holds the whole container.
const OF_A_TRIAL: [&str; 8] =
    ["config.json", "lock.json", "result.json", "requests.jsonl", "agent", "verifier", "artifacts", "steps"];

/// What the user says of an entry.
#[derive(Clone, Default, Serialize)]
pub struct Entrant {
    pub agent: Option<String>,
    pub model: Option<String>,
    pub organization: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub docs: Option<String>,
}

/// An arm that meets the rules.
pub struct Submission<'a> {
    job: &'a Job,
    arm: &'a Arm,
    metadata: Entrant,
    /// Below the leaderboard's root.
    pub folder: PathBuf,
}

impl<'a> Submission<'a> {
    /// `arm` is needed where the job has several.
    pub fn new(job: &'a Job, arm: Option<&str>, mut metadata: Entrant) -> Result<Self> {
        let edition = job.edition().ok_or_else(|| {
            Error::input(format!("{} is not a run of an edition of LHTB", job.name))
                .hint("`lhtb-docker full` runs one; docs/editions.md lists them")
        })?;
        let Some(place) = &edition.submission else {
            return Err(Error::input(format!("{} has no leaderboard that takes a folder", edition.title)));
        };
        let arm = choose(job, arm)?;
        let broken = rules::departures(job, arm).into_iter().filter(|departure| departure.breaks_a_rule);
        let causes = Vec::from_iter(broken.map(|it| format::printable(&format!("{}: {}", it.rule, it.sentence()))));
        if !causes.is_empty() {
            let error = Error::failed(format!("{} breaks the submission rules of {}", job.name, edition.title));
            return Err(Error { causes, ..error }.hint("docs/reports.md explains each rule"));
        }
        let agent = metadata.agent.get_or_insert_with(|| arm.agent.clone());
        let model = metadata.model.get_or_insert_with(|| arm.settings.model_name.clone().unwrap_or_default());
        let name = format!("{}__{}", folder_name(agent), folder_name(model.rsplit('/').next().unwrap_or_default()));
        let folder = place.split('/').map(folder_name).chain([name]).collect();
        Ok(Self { job, arm, metadata, folder })
    }

    /// All of it or nothing. Returns the links that it left out, since an upload would follow them.
    pub fn write(&self, source: &JobDir, root: &Path) -> Result<Vec<PathBuf>> {
        let target = root.join(&self.folder);
        if std::path::absolute(root)?.starts_with(std::path::absolute(&source.0)?) {
            return Err(Error::input("-o names a place inside the job's folder").hint("name another folder"));
        }
        if target.exists() {
            return Err(Error::input(format!("{} exists already", target.display()))
                .hint("remove it, or name the entry with --agent-name"));
        }
        let parent = target.parent().unwrap_or(root);
        fs_err::create_dir_all(parent)?;
        let scratch = tempfile::tempdir_in(parent)?;
        let draft = scratch.path().join("entry");
        let copy = draft.join(folder_name(&self.job.name));
        fs_err::create_dir(&draft)?;
        fs_err::write(draft.join("metadata.yaml"), serde_yaml::to_string(&self.metadata)?)?;
        let links = RefCell::new(Vec::new());
        copy_tree(&source.0, &copy, &|place| {
            if !self.holds(place) {
                return false;
            }
            let is_link = source.0.join(place).is_symlink();
            if is_link {
                links.borrow_mut().push(place.to_owned());
            }
            !is_link
        })?;
        if self.job.arms.len() > 1 {
            self.write_files_of_arm(source, &copy)?;
        }
        fs_err::rename(draft, target)?;
        Ok(links.into_inner())
    }

    /// `place` is within the job's folder.
    fn holds(&self, place: &Path) -> bool {
        let mut names = place.iter().map(|name| name.to_str().unwrap_or_default());
        let first = names.next().unwrap_or_default();
        if self.arm.trials.iter().any(|trial| trial.name.as_deref() == Some(first)) {
            names.next().is_none_or(|name| OF_A_TRIAL.contains(&name) || PROCESS_REWARD_FILES.contains(&name))
        } else {
            self.job.arms.len() == 1 && OF_A_JOB.contains(&first)
        }
    }

    /// The job's own speak of the other arms too.
    fn write_files_of_arm(&self, source: &JobDir, copy: &Path) -> Result<()> {
        let read = |folder: &Path, name: &str| read_json::<Value>(&folder.join(name)).map(Option::unwrap_or_default);
        let trials = Vec::from_iter(self.arm.trials.iter().filter_map(|trial| trial.folder.as_ref()));
        let mut config = read(&source.0, "config.json")?;
        let agents = trials.iter().take(1).map(|trial| Ok(read(&trial.0, "config.json")?["agent"].clone()));
        config["agents"] = agents.collect::<Result<_>>()?;
        write_json(&copy.join("config.json"), &config)?;
        let mut lock = read(&source.0, "lock.json")?;
        lock["trials"] = trials.iter().map(|trial| read(&trial.0, "lock.json")).collect::<Result<_>>()?;
        write_json(&copy.join("lock.json"), &lock)
    }
}

fn choose<'a>(job: &'a Job, name: Option<&str>) -> Result<&'a Arm> {
    let found = match (name, job.arms.as_slice()) {
        (None, [only]) => Some(only),
        (name, arms) => arms.iter().find(|arm| Some(arm.name.as_str()) == name),
    };
    found.ok_or_else(|| {
        let names = Vec::from_iter(job.arms.iter().map(|arm| arm.name.as_str())).join(", ");
        Error::input(format!("a submission is of one arm of {}", job.name))
            .hint(format!("pass --arm with one of: {names}"))
    })
}

fn folder_name(text: &str) -> String {
    let plain = text.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
    if plain.starts_with(|c: char| c.is_ascii_alphanumeric()) { plain } else { format!("x{plain}") }
}
