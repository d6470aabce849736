//! Reads what an image itself keeps in `/tests`.

use std::fs::File;
use std::io::{BufWriter, Read};
use std::sync::Arc;

use super::containers::Containers;
use crate::engine::{NEVER_STARTED, ToolContainer, copy_entries, found};
use crate::error::Result;
use crate::sandbox::paths::TESTS;

/// A tar of the folder's content, or `None` if there is no such folder. It comes from a container that never starts,
/// because the agent may have changed its own.
pub async fn read(containers: &Containers) -> Result<Option<Arc<File>>> {
    let engine = &containers.engine;
    let reader = ToolContainer {
        image: containers.project.main_facts().image_id.clone(),
        command: vec![NEVER_STARTED.to_owned()],
        labels: containers.labels_of_tool("reader"),
        ..ToolContainer::default()
    };
    let id = engine.create_tool_container(&reader).await?;
    let save = |tar: &mut dyn Read| {
        let mut copy = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
        copy_entries(tar, &mut copy)?;
        Ok(Arc::new(copy.into_inner()?.into_inner()?))
    };
    let saved = engine.download(&id, &format!("{TESTS}/."), save).await;
    engine.remove_container(&id).await?;
    found(saved)
}
