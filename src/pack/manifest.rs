//! `manifest.json`: the digest of each file in an archive.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::{Experiment, ScriptedModel};
use crate::error::{Error, Result};
use crate::syntax::sha256_of;

pub const FORMAT: u32 = 1;
pub const MANIFEST: &str = "manifest.json";
pub const FIGURES: &str = "figures.json";
pub const JOB: &str = "job";
pub const TASKS: &str = "tasks";
/// The job's own Compose files and its model's script, each in a folder with its number.
pub const SETTINGS: &str = "settings";
pub const IMAGES: &str = "images.tar";
pub const LOOPX: &str = "loopx.tar";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub job: String,
    pub packed_by: String,
    pub public: bool,
    /// By place: `sha256:…`, or `link:` and the target.
    pub files: BTreeMap<String, String>,
    /// Those whose files hold a credential, so that they no longer have their digest.
    pub masked_tasks: Vec<String>,
    /// By place, with the reason.
    pub left_out: BTreeMap<String, String>,
}

/// Of all below `root` but the manifest.
pub fn digests(root: &Path) -> Result<BTreeMap<String, String>> {
    let mut digests = BTreeMap::new();
    for entry in walkdir::WalkDir::new(root) {
        let entry = entry?;
        let place = entry.path().strip_prefix(root)?;
        let digest = if entry.path_is_symlink() {
            let target = fs_err::read_link(entry.path())?;
            if !stays_inside(place, &target) {
                return Err(Error::input(format!("the archive has the link {place:?}, which leads out of its folder")));
            }
            format!("link:{}", target.display())
        } else if entry.file_type().is_file() && place != Path::new(MANIFEST) {
            format!("sha256:{}", sha256_of(entry.path())?)
        } else {
            continue;
        };
        digests.insert(place.to_string_lossy().into_owned(), digest);
    }
    Ok(digests)
}

/// Whether a link stays within its task or its trial, whatever other links it passes. It may go up only at its start.
pub fn stays_inside(place: &Path, target: &Path) -> bool {
    let parts = Vec::from_iter(target.components().filter(|part| *part != Component::CurDir));
    let ups = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    let only_goes_down = parts[ups..].iter().all(|part| matches!(part, Component::Normal(_)));
    only_goes_down && place.components().count() >= ups + 3
}

impl Manifest {
    /// One sentence for each file that is not as it was packed.
    pub fn differences(&self, found: &BTreeMap<String, String>) -> Vec<String> {
        let mut differences = Vec::new();
        for (place, digest) in &self.files {
            match found.get(place) {
                None => differences.push(format!("{place} is missing")),
                Some(other) if other != digest => differences.push(format!("{place} has changed")),
                Some(_) => {}
            }
        }
        let added = found.keys().filter(|place| !self.files.contains_key(*place));
        differences.extend(added.map(|place| format!("{place} was added")));
        differences
    }
}

/// The files outside the job and the tasks that its settings name.
pub fn files_of_settings(experiment: &mut Experiment) -> Vec<&mut PathBuf> {
    let script = match &mut experiment.scripted_model {
        Some(ScriptedModel::File(path)) => Some(path),
        _ => None,
    };
    experiment.environment.extra_docker_compose.iter_mut().chain(script).collect()
}

/// Where the one with this index is in an archive.
pub fn place_of_setting(index: usize, path: &Path) -> PathBuf {
    Path::new(SETTINGS).join(index.to_string()).join(path.file_name().unwrap_or("file".as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_chain_of_allowed_links_leads_out_of_a_trial() {
        let mut made = 0;
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let root = tempfile::tempdir().unwrap();
            let trial = root.path().canonicalize().unwrap().join("job/trial");
            fs_err::create_dir_all(trial.join("x/x")).unwrap();
            let mut links = Vec::new();
            for name in ["a", "b", "x/a", "x/b", "x/x/a", "x/x/b"] {
                let parts =
                    (0..random.usize(1..4)).map(|_| random.choice(["..", "..", ".", "x", "a", "b", "/"]).unwrap());
                let target = PathBuf::from_iter(parts);
                if stays_inside(&Path::new("job/trial").join(name), &target) {
                    fs_err::os::unix::fs::symlink(target, trial.join(name)).unwrap();
                    links.push(trial.join(name));
                }
            }
            for real in links.iter().filter_map(|link| link.canonicalize().ok()) {
                assert!(real.starts_with(&trial), "seed {seed}: {real:?}");
                made += 1;
            }
        }
        assert!(made > 100, "{made}");
    }
}
