//! Files into and out of a sandbox.

use std::path::{Path, PathBuf};

use super::Sandbox;
use super::unpack::{Filter, Unpacked, unpack};
use crate::engine::Archive;
use crate::error::{Context, Result};
use crate::task;

impl Sandbox {
    /// Unpacks what `fill` writes at `/`. A folder that the archive only implies keeps its owner and mode.
    pub async fn upload(&self, fill: impl Fn(&mut Archive) -> Result<()> + Send + Sync + 'static) -> Result<()> {
        self.site.engine.upload(self.project.main(), "/", fill).await
    }

    /// Merges a task's `folders`, each over the one before, into `target`. `script` there is made executable.
    pub async fn upload_scripts(
        &self,
        folders: Vec<PathBuf>,
        target: &'static str,
        script: &'static str,
    ) -> Result<()> {
        let fill = move |archive: &mut Archive| {
            let target = Path::new(&target[1..]);
            archive.directory(target, 0o755)?;
            for folder in &folders {
                for name in task::files(folder)? {
                    let source = folder.join(&name);
                    if name == Path::new(script) {
                        archive.file(target.join(name), 0o755, &fs_err::read(source)?)?;
                    } else {
                        archive.entry(target.join(name), &source)?;
                    }
                }
            }
            Ok(())
        };
        self.upload(fill).await.context(|| format!("cannot upload {target}"))
    }

    pub async fn upload_to_workdir(&self, folder: PathBuf) -> Result<()> {
        let upload =
            self.site.engine.upload(self.project.main(), &self.workdir, move |archive| archive.tree("", &folder));
        upload.await.context(|| format!("cannot upload to {}", self.workdir))
    }

    /// Copies the file or folder at `source` of `service` (else of `main`) to `target`. A missing one is `NotFound`.
    pub async fn download(
        &self,
        service: Option<&str>,
        source: &str,
        target: &Path,
        filter: Filter,
    ) -> Result<Unpacked> {
        let target = target.to_owned();
        self.site.engine.download(&self.service(service)?.id, source, move |tar| unpack(tar, &target, &filter)).await
    }
}
