//! Downloads wheels with pip, so that the user's index, proxy and certificate settings apply.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

use super::{Cache, Progress, blocking, conda, environment, pip_settings};
use crate::error::{Context, Error, Result};
use crate::syntax::Vars;

/// Wheels are chosen for the oldest system that they must run on, not for the host.
const NEWEST_GLIBC_MINOR: u32 = 28;
/// Runs pip, with the folders and wheels in its first argument on the path.
const LAUNCHER: &str = "import json, runpy, sys
sys.path[:0] = json.loads(sys.argv.pop(1))
runpy.run_module('pip', run_name='__main__', alter_sys=True)";

#[derive(Clone, Copy)]
pub struct Wheel {
    file_name: &'static str,
    pub sha256: &'static str,
}

impl Wheel {
    pub fn project(&self) -> &'static str {
        self.file_name.split('-').next().unwrap_or_default()
    }

    pub fn version(&self) -> &'static str {
        self.file_name.split('-').nth(1).unwrap_or_default()
    }

    fn pin(&self) -> String {
        format!("{}=={}", self.project(), self.version())
    }
}

/// The wheels of `wheels.txt` that belong to `set`.
pub fn wheels(set: &str) -> Vec<Wheel> {
    let rows = include_str!("wheels.txt").lines().filter(|line| !line.starts_with('#'));
    rows.filter_map(|row| {
        let [file_name, sha256, member_of] = row.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a row of wheels.txt has three fields: {row}")
        };
        (member_of == set).then_some(Wheel { file_name, sha256 })
    })
    .collect()
}

pub struct Pip<'a> {
    pub cache: &'a Cache,
    /// The root of the Python whose pip this is.
    pub python: PathBuf,
    pub progress: Progress<'a>,
}

impl Pip<'_> {
    /// Unpacks pinned wheels into `folder`.
    pub async fn unpack(&self, wheels: &[Wheel], folder: &Path) -> Result<()> {
        let mut missing = Vec::new();
        for wheel in wheels {
            if self.cache.verified(wheel.file_name, wheel.sha256).await?.is_none() {
                missing.push(*wheel);
            }
        }
        match missing[..] {
            [] => {}
            [wheel] => {
                (self.progress)(&format!("downloading {} {}", wheel.project().replace('_', "-"), wheel.version()));
                self.download(&missing).await.context(|| format!("cannot download {}", wheel.file_name))?;
            }
            _ => {
                (self.progress)(&format!("downloading {} Python packages", missing.len()));
                self.download(&missing).await.context(|| "cannot download the Python packages")?;
            }
        }
        let archives = Vec::from_iter(wheels.iter().map(|wheel| self.cache.downloads().join(wheel.file_name)));
        let folder = folder.to_owned();
        let unpack = move |archive| Ok(zip::ZipArchive::new(fs_err::File::open(archive)?)?.extract(&folder)?);
        blocking(move || archives.into_iter().try_for_each(unpack)).await
    }

    /// Installs `requirements` and what they need in `folder`, in versions that go with the wheels of `beside`.
    pub async fn install(&self, requirements: &[String], beside: &[Wheel], folder: &Path) -> Result<()> {
        (self.progress)(&format!("installing {}", requirements.join(", ")));
        let constraints = tempfile::NamedTempFile::new()?;
        fs_err::write(&constraints, Vec::from_iter(beside.iter().map(Wheel::pin)).join("\n"))?;
        let scratch = tempfile::tempdir()?;
        let mut pip = self.command("install", scratch.path()).await?;
        pip.args(["--no-compile", "--constraint"]).arg(constraints.path()).arg("--target").arg(folder);
        let hint = "each package needs a wheel for Python 3.12 that goes with Harbor's own packages";
        run(pip.arg("--").args(requirements)).await.map(drop).map_err(|error| error.hint(hint))
    }

    async fn download(&self, wheels: &[Wheel]) -> Result<()> {
        let downloads = self.cache.downloads();
        let scratch = tempfile::tempdir_in(&downloads)?;
        let requirements = scratch.path().join("requirements.txt");
        let lines = wheels.iter().map(|wheel| format!("{} --hash=sha256:{}\n", wheel.pin(), wheel.sha256));
        fs_err::write(&requirements, String::from_iter(lines))?;
        let mut pip = self.command("download", scratch.path()).await?;
        pip.args(["--no-deps", "--require-hashes", "--requirement"]).arg(&requirements);
        let hint = format!("set PIP_INDEX_URL to a mirror, or put the file in {}", downloads.display());
        run(pip.arg("--dest").arg(scratch.path())).await.map_err(|error| error.hint(hint))?;
        for wheel in wheels {
            fs_err::rename(scratch.path().join(wheel.file_name), downloads.join(wheel.file_name))?;
        }
        Ok(())
    }

    async fn command(&self, action: &str, scratch: &Path) -> Result<Command> {
        let environment = environment();
        let mut list = self.launch(&environment, None)?;
        list.envs(environment.get_key_value(pip_settings::CONFIG_FILE)).env("PIP_QUIET", "0").args(["config", "list"]);
        let listing = run(&mut list).await.map_err(|error| error.hint("mend pip's configuration file"))?;
        let settings = pip_settings::about_sources(&listing, &environment, action);

        let is_socks = |(name, value): (&String, &String)| {
            name.to_uppercase().ends_with("_PROXY") && value.to_lowercase().starts_with("socks")
        };
        let mut socks_library = None;
        if environment.iter().chain(&settings).any(is_socks) {
            // Pip comes without it.
            let target = conda::Target { folder: scratch.to_owned(), prefix: String::new(), keep: |_| true };
            conda::install(self.cache, &conda::packages("socks"), target, self.progress).await?;
            socks_library = Some(scratch.join("site-packages"));
        }
        let mut pip = self.launch(&environment, socks_library)?;
        // Given this file, pip reads no other.
        pip.env(pip_settings::CONFIG_FILE, "/dev/null").envs(settings);
        pip.args([action, "--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check"]);
        pip.args(["--only-binary=:all:", "--python-version=3.12", "--platform=manylinux2014_x86_64"]);
        pip.args((5..=NEWEST_GLIBC_MINOR).rev().map(|minor| format!("--platform=manylinux_2_{minor}_x86_64")));
        Ok(pip)
    }

    /// With none of the settings in `environment`.
    fn launch(&self, environment: &Vars, library: Option<PathBuf>) -> Result<Command> {
        let path = Vec::from_iter(bundled_pip(&self.python).into_iter().chain(library));
        let mut pip = Command::new(self.python.join("bin/python3"));
        pip.args(["-I", "-B", "-c", LAUNCHER, &serde_json::to_string(&path)?]);
        for name in environment.keys().filter(|name| pip_settings::is_setting(name)) {
            pip.env_remove(name);
        }
        Ok(pip)
    }
}

/// Returns what it printed.
async fn run(pip: &mut Command) -> Result<String> {
    let output = pip.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    Err(Error::failed(format!("pip: {}", String::from_utf8_lossy(&output.stderr).trim())))
}

/// The wheel of pip that the standard library carries. It runs as it is.
fn bundled_pip(python: &Path) -> Option<PathBuf> {
    let files = walkdir::WalkDir::new(python.join("lib")).max_depth(4).into_iter().flatten();
    files.map(walkdir::DirEntry::into_path).find(|path| {
        path.parent().is_some_and(|folder| folder.ends_with("ensurepip/_bundled"))
            && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pip-"))
    })
}
