//! Keeps what a project's containers printed.

use std::io::Write;
use std::path::Path;

use futures::TryStreamExt;

use super::Project;
use crate::compose::MAIN;
use crate::engine::{Engine, Labels, SERVICE_LABEL};
use crate::error::Result;

const MAX_LOG_MIB: usize = 32;

impl Project {
    /// Writes `dir/SERVICE.log` for each sidecar, and for main if it printed anything.
    pub async fn save_logs(&self, dir: &Path) -> Result<()> {
        for (name, facts) in &self.services {
            save(&self.engine, name, &facts.id, dir).await?;
        }
        Ok(())
    }
}

/// The same for a project that failed to start.
pub async fn save_logs_labelled(engine: &Engine, labels: &Labels, dir: &Path) -> Result<()> {
    for container in engine.labelled(labels).await?.containers {
        if let Some(name) = container.labels.get(SERVICE_LABEL) {
            save(engine, name, &container.id, dir).await?;
        }
    }
    Ok(())
}

async fn save(engine: &Engine, service: &str, id: &str, dir: &Path) -> Result<()> {
    let mut log = std::pin::pin!(engine.log(id));
    let mut next = log.try_next().await?;
    if next.is_none() && service == MAIN {
        return Ok(());
    }
    fs_err::create_dir_all(dir)?;
    let mut file = std::io::BufWriter::new(fs_err::File::create(dir.join(format!("{service}.log")))?);
    let mut written = 0;
    while let Some(chunk) = next {
        written += chunk.len();
        if written > MAX_LOG_MIB << 20 {
            writeln!(file, "\n[cut at {MAX_LOG_MIB} MiB]")?;
            break;
        }
        file.write_all(&chunk)?;
        next = log.try_next().await?;
    }
    Ok(file.flush()?)
}
