//! What the image itself keeps in `/tests`. It is put back whenever that folder is emptied of the agent's files.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek};
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Sandbox, TESTS};
use crate::engine::{ROLE_LABEL, ToolContainer, copy_entries};
use crate::error::{Context, Kind, Result};
use crate::warden::Op;

/// A tar of the folder's content, or `None` for an image that has no such folder. It is read when first needed.
pub(super) type ImageTests = OnceCell<Option<Arc<File>>>;

impl Sandbox {
    pub(super) async fn image_has_tests(&self) -> Result<bool> {
        Ok(self.image_tests().await?.is_some())
    }

    pub(super) async fn restore_image_tests(&self) -> Result<()> {
        let Some(tar) = self.image_tests().await?.clone() else { return Ok(()) };
        self.housekeep(vec![Op::Directory { path: TESTS.to_owned(), mode: 0o755 }]).await?;
        let upload = self.site.engine.upload(self.project.main(), TESTS, move |archive| {
            (&*tar).rewind()?;
            archive.splice(BufReader::new(&*tar))
        });
        upload.await.context(|| format!("cannot put the image's {TESTS} back"))
    }

    async fn image_tests(&self) -> Result<&Option<Arc<File>>> {
        let read = self.image_tests.get_or_try_init(|| self.read_image_tests()).await;
        read.context(|| format!("cannot read the image's {TESTS}"))
    }

    /// From a container that never starts, because the agent may have changed its own.
    async fn read_image_tests(&self) -> Result<Option<Arc<File>>> {
        let (engine, mut labels) = (&self.site.engine, self.labels.clone());
        labels.insert(ROLE_LABEL.to_owned(), "reader".to_owned());
        let image = self.project.main_facts().image_id.clone();
        let reader = ToolContainer { image, command: vec!["/never-started".to_owned()], labels, ..Default::default() };
        let id = engine.create_tool_container(&reader).await?;
        let save = |tar: &mut dyn Read| {
            let mut copy = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
            copy_entries(tar, &mut copy)?;
            Ok(Arc::new(copy.into_inner()?.into_inner()?))
        };
        let saved = engine.download(&id, &format!("{TESTS}/."), save).await;
        engine.remove_container(&id).await?;
        match saved {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            saved => saved.map(Some),
        }
    }
}
