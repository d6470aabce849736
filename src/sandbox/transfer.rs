//! Puts a task's files into a sandbox.

use std::path::{Path, PathBuf};

use super::Sandbox;
use crate::engine::Archive;
use crate::error::{Context, Result};
use crate::task;

impl dyn Sandbox {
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
        self.upload("/", Box::new(fill)).await.context(|| format!("cannot upload {target}"))
    }

    pub async fn upload_to_workdir(&self, folder: PathBuf) -> Result<()> {
        let upload = self.upload(self.workdir(), Box::new(move |archive| archive.tree("", &folder)));
        upload.await.context(|| format!("cannot upload to {}", self.workdir()))
    }
}
