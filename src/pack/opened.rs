//! An archive that a stranger wrote, unpacked into a folder and checked.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::figures::{self, Check};
use super::manifest::{self, FIGURES, FORMAT, IMAGES, JOB, MANIFEST, Manifest, TASKS};
use super::{images, records};
use crate::dataset::{self, Allowance};
use crate::error::{Context, Error, Kind, Result};
use crate::job::StoredJob;
use crate::record::{JobDir, JobPlan, free_disk_mb, read_json};
use crate::task::{Fingerprint, Reader};

const MAX_FILES: u64 = 10_000_000;

pub struct Opened {
    root: PathBuf,
    manifest: Manifest,
    /// One sentence for each thing that is not as it was published.
    pub faults: Vec<String>,
    /// How many numbers were worked out again.
    pub numbers: usize,
}

impl Opened {
    /// `root` is absolute, and does not exist yet.
    pub fn new(archive: &Path, root: PathBuf) -> Result<Self> {
        if !archive.is_file() {
            return Err(
                Error::input(format!("{} is no file", archive.display())).hint("name what `lhtb-docker pack` wrote")
            );
        }
        let room = free_disk_mb(&root).map_or(u64::MAX, |mb| mb << 20);
        let unpacked = dataset::unpack(archive, &root, Allowance::new(room, MAX_FILES));
        let unreadable = || format!("cannot read {}", archive.display());
        let damage = match unpacked {
            Err(error) if error.kind != Kind::Failed => return Err(error.context(unreadable())),
            unpacked => unpacked.err(),
        };
        let found = manifest::digests(&root).context(unreadable)?;
        let manifest = match (read_json::<Value>(&root.join(MANIFEST)), &damage) {
            (Ok(Some(manifest)), _) if manifest["format"].as_u64() > Some(FORMAT.into()) && damage.is_none() => {
                let error = Error::input(format!("{} has format {}", archive.display(), manifest["format"]));
                return Err(error.hint("install a newer lhtb-docker"));
            }
            (Ok(Some(manifest)), _) => {
                serde_json::from_value::<Manifest>(manifest).context(|| format!("{MANIFEST} is damaged"))
            }
            (Err(error), _) => Err(error),
            (Ok(None), Some(damage)) => Err(damage.clone()),
            (Ok(None), None) => {
                Err(Error::input(format!("it has no {MANIFEST}")).hint("name what `lhtb-docker pack` wrote"))
            }
        };
        let manifest = manifest.context(unreadable)?;
        let mut faults = manifest.differences(&found);
        if let Some(damage) = &damage {
            // All that follows the damage is garbled or missing.
            faults.sort_by_key(|fault| !fault.ends_with("has changed"));
            faults.truncate(1);
            faults.push(damage.to_string());
        }
        let mut opened = Self { root, manifest, faults, numbers: 0 };
        if damage.is_none()
            && let Err(error) = opened.check_content()
        {
            opened.faults.push(error.to_string().replace(&format!("{}/", opened.root.display()), ""));
        }
        Ok(opened)
    }

    pub fn job_name(&self) -> &str {
        &self.manifest.job
    }

    pub fn packed_by(&self) -> &str {
        &self.manifest.packed_by
    }

    pub fn files(&self) -> usize {
        self.manifest.files.len()
    }

    pub fn is_public(&self) -> bool {
        self.manifest.public
    }

    pub fn unchecked_tasks(&self) -> &[String] {
        &self.manifest.masked_tasks
    }

    pub fn job(&self) -> JobDir {
        JobDir(self.root.join(JOB))
    }

    fn check_content(&mut self) -> Result<()> {
        let job = self.job();
        let plan = job.required_plan()?;
        self.faults.extend(records::contradictions(&job, &plan)?);
        let published = read_json::<Value>(&self.root.join(FIGURES))?.unwrap_or_default();
        let mut check = Check::default();
        check.compare("figures", &published, &figures::of(&job)?);
        self.numbers = check.numbers;
        self.faults.extend(check.differences);
        for name in plan.experiment.tasks.iter().map(|task| task.name()).filter(|it| plan.task_digest(it).is_some()) {
            let changed = plan.changed_parts(&name, &Fingerprint::of(&self.root.join(TASKS).join(&name))?);
            let is_packed = |part: &Reader| *part == Reader::Agent || (*part == Reader::Tests && !self.manifest.public);
            // A credential in a task is masked, and only its owner can undo that.
            let is_masked = self.manifest.masked_tasks.contains(&name);
            if !is_masked && let Some(part) = changed.into_iter().find(is_packed) {
                self.faults.push(format!("the {} of {TASKS}/{name} are not those that the job ran", part.part()));
            }
        }
        Ok(())
    }

    /// Loads its images and moves it to `root`, where the job then finds its tasks.
    pub async fn settle(self, root: &Path) -> Result<StoredJob> {
        let job = self.job();
        let mut plan = job.required_plan()?;
        let tar = self.root.join(IMAGES);
        if tar.is_file() {
            images::load(&tar, &mut plan).await.context(|| "cannot load the archive's images")?;
            fs_err::remove_file(tar)?;
        }
        point_into(root, &mut plan);
        job.write_plan(&plan)?;
        fs_err::rename(&self.root, root)?;
        StoredJob::open(root.join(JOB))
    }
}

fn point_into(root: &Path, plan: &mut JobPlan) {
    plan.folder = Some(root.join(JOB));
    plan.slurm_array = None;
    for task in &mut plan.experiment.tasks {
        task.path = root.join(TASKS).join(task.name());
        task.origin = None;
    }
    for (index, path) in manifest::files_of_settings(&mut plan.experiment).into_iter().enumerate() {
        *path = root.join(manifest::place_of_setting(index, path));
    }
}
