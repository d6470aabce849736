//! Whether the engine's machine sees the same files as ours where a project binds them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::compose::{CheckedProject, MountKind};
use crate::engine::{Engine, NEVER_STARTED, READER, ToolContainer, shared_as};
use crate::error::{Error, Kind, Result};
use crate::runtime::Warden;

const BOUND: &str = "/bound";

/// Refuses a bind mount whose source is not the same on the engine's machine as on ours.
pub async fn check_binds(engine: &Engine, warden: &Warden, project: &CheckedProject) -> Result<()> {
    if engine.info.is_local {
        return Ok(());
    }
    for (name, service) in &project.definition().services {
        for mount in service.volumes.iter().filter(|mount| mount.kind == MountKind::Bind) {
            let source = mount.source.as_deref().unwrap_or_default();
            if !is_shared(engine, warden, source).await? {
                let target = &mount.target;
                let endpoint = &engine.info.endpoint;
                return Err(Error::input(format!(
                    "`services.{name}.volumes` binds {source} to {target}, but the engine at {endpoint} does not see our {source}"
                ))
                .hint("run lhtb-docker on the engine's machine, share the folder under the same path, or COPY it into the image"));
            }
        }
    }
    Ok(())
}

/// A socket, a device or what we lack can only mean the engine's own.
async fn is_shared(engine: &Engine, warden: &Warden, source: &str) -> Result<bool> {
    let Some(ours) = Path::new(source).metadata().ok().filter(|it| it.is_file() || it.is_dir()) else {
        return Ok(true);
    };
    let reader = ToolContainer {
        image: warden.image_id.clone(),
        command: vec![NEVER_STARTED.to_owned()],
        labels: shared_as(READER),
        bind: Some((source.to_owned(), BOUND.to_owned())),
        ..ToolContainer::default()
    };
    let id = match engine.create_tool_container(&reader).await {
        Err(error) if error.kind == Kind::Rejected => return Ok(false),
        created => created?,
    };
    let theirs = engine.size_and_time(&id, BOUND).await;
    engine.remove_container(&id).await?;
    let (size, changed) = theirs?;
    Ok(changed == Some(ours.mtime()) && (ours.is_dir() || size == ours.len()))
}
