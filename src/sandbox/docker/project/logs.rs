//! Keeps what a project's containers printed.

use std::path::Path;

use futures::TryStreamExt;

use crate::compose::MAIN;
use crate::config::Secrets;
use crate::engine::{Engine, Labels, SERVICE_LABEL};
use crate::error::Result;
use crate::record::LogFile;

const MAX_LOG_BYTES: u64 = 32 << 20;

/// For a project that failed to start.
pub async fn save_logs_labelled(engine: &Engine, labels: &Labels, dir: &Path, secrets: &Secrets) -> Result<()> {
    for container in engine.labelled(labels).await?.containers {
        if let Some(name) = container.labels.get(SERVICE_LABEL) {
            save(engine, name, &container.id, dir, secrets).await?;
        }
    }
    Ok(())
}

pub(super) async fn save(engine: &Engine, service: &str, id: &str, dir: &Path, secrets: &Secrets) -> Result<()> {
    let mut log = std::pin::pin!(engine.log(id));
    let mut next = log.try_next().await?;
    if next.is_none() && service == MAIN {
        return Ok(());
    }
    fs_err::create_dir_all(dir)?;
    let mut file = LogFile::create(&dir.join(format!("{service}.log")), MAX_LOG_BYTES, secrets)?;
    while let Some(chunk) = next {
        file.append(&chunk)?;
        next = log.try_next().await?;
    }
    Ok(())
}
