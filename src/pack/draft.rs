//! Gathers what an archive is to hold in a folder, and writes the archive.

use std::collections::BTreeMap;
use std::io::BufWriter;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::manifest::{self, FIGURES, FORMAT, IMAGES, JOB, LOOPX, MANIFEST, Manifest, TASKS};
use super::{figures, images, public};
use crate::config::{Overrides, Redactor};
use crate::engine::Archive;
use crate::error::{Context, Error, Result};
use crate::job::{Request, StoredJob};
use crate::record::{JobDir, sync, write_json};
use crate::runtime::read_checkout;
use crate::syntax::sha256_of;
use crate::task::{Fingerprint, Reader, Task};

/// What a task is made of. Its folder may hold more, such as a `.env`.
const OF_A_TASK: [&str; 10] = [
    "task.toml",
    "instruction.md",
    "README.md",
    "trajectory.json",
    ".gitignore",
    ".harborignore",
    "environment",
    "tests",
    "solution",
    "steps",
];
/// They mean something only where the job ran.
const LOCKS: [&str; 2] = ["runner.lock", "turn.lock"];

pub struct Packing<'a> {
    pub job: &'a StoredJob,
    pub flags: &'a Overrides,
    pub output: &'a Path,
    pub has_images: bool,
    pub is_public: bool,
}

pub struct Packed {
    pub files: usize,
    pub bytes: u64,
    pub sha256: String,
    /// By place, with the reason.
    pub left_out: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Draft {
    root: PathBuf,
    left_out: BTreeMap<String, String>,
    masked_tasks: Vec<String>,
    warnings: Vec<String>,
}

/// The archive appears whole or not at all.
pub async fn pack(packing: Packing<'_>) -> Result<Packed> {
    let Packing { job, flags, output, has_images, is_public } = packing;
    let folder = output_folder(output, &job.dir)?;
    require_rest(&job.dir)?;
    let request = job.as_planned(flags)?;
    let scratch = tempfile::Builder::new().prefix(".packing-").tempdir_in(folder)?;
    let mut draft = Draft { root: scratch.path().join("study"), ..Draft::default() };
    let redactor = request.secrets().work;
    let is_no_lock = |place: &Path| !LOCKS.iter().any(|it| place.ends_with(it));
    draft.add_tree(&job.dir.0, Path::new(JOB), &Redactor::default(), &is_no_lock)?;
    require_rest(&job.dir)?;
    for task in &request.tasks {
        draft.add_task(job, task, &redactor)?;
    }
    for (index, path) in manifest::files_of_settings(&mut request.experiment.clone()).into_iter().enumerate() {
        copy(path, &draft.root.join(manifest::place_of_setting(index, path)), &redactor)?;
    }
    draft.add_loopx(job, &request)?;
    if is_public {
        draft.left_out.extend(public::censor(&draft.root, &job.plan, &request.tasks)?);
    }
    if has_images {
        images::save(&job.plan, is_public, &draft.root.join(IMAGES)).await?;
    }
    write_json(&draft.root.join(FIGURES), &figures::of(&JobDir(draft.root.join(JOB)))?)?;
    let manifest = Manifest {
        format: FORMAT,
        job: job.plan.name.clone(),
        packed_by: format!("lhtb-docker {}", env!("CARGO_PKG_VERSION")),
        public: is_public,
        files: manifest::digests(&draft.root)?,
        masked_tasks: draft.masked_tasks,
        left_out: draft.left_out,
    };
    write_json(&draft.root.join(MANIFEST), &manifest)?;
    let archive = scratch.path().join("archive");
    write_archive(&draft.root, &archive)?;
    fs_err::rename(archive, output)?;
    let bytes = fs_err::metadata(output)?.len();
    Ok(Packed {
        files: manifest.files.len(),
        bytes,
        sha256: sha256_of(output)?,
        left_out: manifest.left_out,
        warnings: draft.warnings,
    })
}

fn output_folder(output: &Path, job: &JobDir) -> Result<PathBuf> {
    let refuse = |why: &str| {
        Err(Error::input(format!("{} {why}", output.display())).hint("give -o another file, such as study.tar.gz"))
    };
    let Some(folder) = std::path::absolute(output)?.parent().and_then(|folder| folder.canonicalize().ok()) else {
        return refuse("is in no folder that exists");
    };
    if output.exists() {
        return refuse("exists already");
    }
    if folder.starts_with(job.0.canonicalize()?) { refuse("is inside the job") } else { Ok(folder) }
}

fn require_rest(job: &JobDir) -> Result<()> {
    if job.has_runner() {
        return Err(
            Error::input(format!("{} is running", job.0.display())).hint("wait for its end, or park it with Ctrl-C")
        );
    }
    Ok(())
}

impl Draft {
    fn add_task(&mut self, job: &StoredJob, task: &Task, redactor: &Redactor) -> Result<()> {
        let name = &task.dir_name;
        let fingerprint = task.fingerprint()?;
        match job.plan.changed_parts(name, &fingerprint)[..] {
            [] => {}
            [Reader::Solution] => {
                self.warnings.push(format!("the solution of {name} is gone, or is not the planned one"))
            }
            _ => {
                return Err(Error::input(format!("the task {} has changed since the job ran it", task.dir.display()))
                    .hint("pass -p with a folder that has it as it was"));
            }
        }
        let is_of_task = |place: &Path| OF_A_TASK.iter().any(|name| place.starts_with(name));
        let place = Path::new(TASKS).join(name);
        self.add_tree(&task.dir, &place, redactor, &is_of_task)?;
        if Fingerprint::of(&self.root.join(place))?.digest() != fingerprint.digest() {
            self.warnings
                .push(format!("{name} holds a credential or a link out of it, so its digest cannot be checked"));
            self.masked_tasks.push(name.clone());
        }
        Ok(())
    }

    fn add_tree(
        &mut self,
        from: &Path,
        to: &Path,
        redactor: &Redactor,
        is_wanted: &dyn Fn(&Path) -> bool,
    ) -> Result<()> {
        let walk = walkdir::WalkDir::new(from).min_depth(1).into_iter();
        for entry in walk.filter_entry(|entry| entry.path().strip_prefix(from).is_ok_and(is_wanted)) {
            let entry = entry?;
            let place = to.join(entry.path().strip_prefix(from)?);
            let target = self.root.join(&place);
            fs_err::create_dir_all(target.parent().unwrap_or(&self.root))?;
            if entry.file_type().is_dir() {
                fs_err::create_dir_all(target)?;
            } else if entry.file_type().is_file() {
                copy(entry.path(), &target, redactor)?;
            } else if let Ok(leads_to) = fs_err::read_link(entry.path()) {
                if manifest::stays_inside(&place, &leads_to) {
                    fs_err::os::unix::fs::symlink(leads_to, target)?;
                } else {
                    self.left_out.insert(place.display().to_string(), format!("a link to {}", leads_to.display()));
                }
            }
        }
        Ok(())
    }

    /// The job keeps the files of the user's other agents itself.
    fn add_loopx(&mut self, job: &StoredJob, request: &Request) -> Result<()> {
        let Some(commit) = job.plan.provenance.runtime.get("loopx_commit") else { return Ok(()) };
        let checkout = request.host.loopx_src_dir.as_ref().map(|folder| read_checkout(folder, None)).transpose()?;
        match checkout.filter(|(_, now)| now == commit) {
            Some((tree, _)) => Archive::write(fs_err::File::create(self.root.join(LOOPX))?, |it| tree.append_to(it))?,
            None => {
                self.warnings.push(format!("LoopX's source is left out: set LOOPX_SRC_DIR to its checkout at {commit}"))
            }
        }
        Ok(())
    }
}

/// As a hard link where nothing is to be masked, so whoever changes a draft's file must replace it.
fn copy(source: &Path, target: &Path, redactor: &Redactor) -> Result<()> {
    fs_err::create_dir_all(target.parent().unwrap_or(target))?;
    if redactor.is_empty() && !source.is_symlink() && fs_err::hard_link(source, target).is_ok() {
        return Ok(());
    }
    let file = fs_err::File::open(source)?;
    let mode = file.metadata()?.permissions().mode();
    std::io::copy(&mut redactor.reader(file), &mut fs_err::File::create(target)?)?;
    Ok(fs_err::set_permissions(target, PermissionsExt::from_mode(mode | 0o600))?)
}

/// The manifest comes first, so that damage further on can be named.
fn write_archive(root: &Path, archive: &Path) -> Result<()> {
    let file = fs_err::File::create(archive)?;
    let mut tar = tar::Builder::new(GzEncoder::new(BufWriter::new(file), Compression::fast()));
    tar.follow_symlinks(false);
    tar.sparse(false);
    tar.mode(tar::HeaderMode::Deterministic);
    let walk = walkdir::WalkDir::new(root)
        .min_depth(1)
        .sort_by_key(|it| (it.file_name() != MANIFEST, it.file_name().to_owned()));
    for entry in walk {
        let entry = entry?;
        let place = entry.path().strip_prefix(root)?;
        tar.append_path_with_name(entry.path(), place).context(|| format!("cannot pack {}", place.display()))?;
    }
    let file = tar.into_inner()?.finish()?.into_inner().map_err(|failure| failure.into_error())?;
    Ok(sync(file.file())?)
}
