//! What a build is made from: its Dockerfile, its arguments and the files that are sent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::dockerfile::{self, Needs};
use super::dockerignore::Ignore;
use crate::compose::Build;
use crate::engine::Tree;
use crate::error::{Context, Error, Result};
use crate::syntax::read_text;
use crate::task::NAME_DIRECTIVE;

const MAX_TEXT_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 1_000_000;
const IGNORE_FILE: &str = ".dockerignore";
/// The name under which a Dockerfile travels when it is not part of the context.
const GUEST_DOCKERFILE: &str = ".lhtb-docker.Dockerfile";

#[derive(Clone)]
pub struct Plan {
    /// The repository in which the image is named.
    pub repository: String,
    pub dockerfile: String,
    pub args: BTreeMap<String, String>,
    pub target: Option<String>,
    pub network: Option<String>,
    pub needs: Needs,
    pub files: Files,
}

#[derive(Clone)]
pub enum Files {
    /// A folder less what its `.dockerignore` excludes, with the modes that it has.
    Context { folder: PathBuf, dockerfile: PathBuf },
    /// Folders laid over one another as `tests/`, readable by all.
    Tests(Vec<PathBuf>),
}

/// What goes to the engine.
pub struct Upload {
    pub files: Tree,
    pub dockerfile: String,
    /// `COPY . .` must not see the Dockerfile. Only the classic builder can take it out of an uploaded context.
    pub hides_dockerfile: bool,
}

pub fn dockerfile_of(build: &Build) -> PathBuf {
    build.context.join(build.dockerfile.as_deref().unwrap_or(Path::new("Dockerfile"))).components().collect()
}

impl Plan {
    pub fn of_build(build: &Build) -> Result<Self> {
        if !build.context.is_dir() {
            return Err(Error::input(format!("the build context {} is not a folder", build.context.display())));
        }
        let path = dockerfile_of(build);
        let dockerfile = read_text(&path, MAX_TEXT_BYTES)?;
        Ok(Self {
            repository: "lhtb-docker/build".to_owned(),
            needs: dockerfile::needs(&dockerfile, &build.args, build.target.as_deref()),
            dockerfile,
            args: build.args.clone(),
            target: build.target.clone(),
            network: build.network.clone(),
            files: Files::Context { folder: build.context.clone(), dockerfile: path },
        })
    }

    /// The name that its Dockerfile asks for. It may only be one of SForge's, or a task could plant any image.
    pub fn own_name(&self) -> Option<&str> {
        let name = self.dockerfile.lines().next()?.strip_prefix(NAME_DIRECTIVE)?;
        let (repository, tag) = name.split_once(':')?;
        let is_hash = tag.len() == 12 && tag.bytes().all(|digit| digit.is_ascii_hexdigit());
        let has_role = [".work.", ".judge."].iter().any(|role| repository.contains(role));
        (is_hash && has_role && !repository.contains('/')).then_some(name)
    }

    pub fn upload(&self) -> Result<Upload> {
        match &self.files {
            Files::Context { folder, dockerfile } => self.upload_context(folder, dockerfile),
            Files::Tests(folders) => {
                let mut files = Tree::default();
                folders.iter().try_for_each(|folder| files.contents("tests", folder))?;
                files.open_to_all();
                files.bytes("Dockerfile", 0o644, self.dockerfile.clone());
                Ok(Upload { files, dockerfile: "Dockerfile".to_owned(), hides_dockerfile: false })
            }
        }
    }

    fn upload_context(&self, folder: &Path, dockerfile: &Path) -> Result<Upload> {
        let candidates = [dockerfile.with_added_extension("dockerignore"), folder.join(IGNORE_FILE)];
        let ignore = match candidates.iter().find(|path| path.is_file()) {
            Some(path) => Ignore::parse(&read_text(path, MAX_TEXT_BYTES)?)
                .context(|| format!("cannot read {}", path.display()))?,
            None => Ignore::default(),
        };
        let mut files = gather(folder, &ignore)?;
        let inside = dockerfile.strip_prefix(folder).ok().and_then(Path::to_str);
        if let Some(name) = inside.filter(|name| files.has_file(name)) {
            return Ok(Upload { files, dockerfile: name.to_owned(), hides_dockerfile: false });
        }
        // The builder removes the Dockerfile, and this list itself, if the list names them.
        let list = if files.has_file(IGNORE_FILE) {
            read_text(&folder.join(IGNORE_FILE), MAX_TEXT_BYTES)?
        } else {
            IGNORE_FILE.to_owned()
        };
        files.bytes(IGNORE_FILE, 0o644, format!("{list}\n{GUEST_DOCKERFILE}\n"));
        files.bytes(GUEST_DOCKERFILE, 0o644, self.dockerfile.clone());
        Ok(Upload { files, dockerfile: GUEST_DOCKERFILE.to_owned(), hides_dockerfile: true })
    }
}

fn gather(folder: &Path, ignore: &Ignore) -> Result<Tree> {
    let excluded = |path: &Path| path.strip_prefix(folder).is_ok_and(|name| ignore.excludes(&name.to_string_lossy()));
    let walk = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
    let mut files = Tree::default();
    for (count, entry) in walk.filter_entry(|entry| ignore.has_exceptions() || !excluded(entry.path())).enumerate() {
        if count == MAX_ENTRIES {
            return Err(Error::input(format!("the build context {} has over {MAX_ENTRIES} files", folder.display()))
                .hint("exclude what the build does not need in .dockerignore"));
        }
        let entry = match entry {
            Err(error) if error.path().is_some_and(excluded) => continue,
            other => other?,
        };
        if !excluded(entry.path()) {
            files.entry(entry.path().strip_prefix(folder)?, entry.path())?;
        }
    }
    Ok(files)
}
