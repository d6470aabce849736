//! Starts a sandbox, or takes over the one that an earlier runner left.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::project::{Placement, Project};
use super::{AGENT_LOGS, ARTIFACT_LOGS, Blueprint, Fenced, ModelRoute, Sandbox, VERIFIER_LOGS, WARDEN_DIR};
use crate::engine::{Engine, Labels};
use crate::error::{Context, Result};
use crate::network;
use crate::record::ServiceReadBack;
use crate::runtime::{self, Warden};
use crate::task::Environment;
use crate::warden::Op;

/// What every sandbox on an engine shares.
#[derive(Clone)]
pub struct Site {
    pub engine: Engine,
    pub warden: Warden,
    online_network: String,
}

impl Site {
    pub async fn prepare(engine: &Engine) -> Result<Self> {
        let (warden, online_network) = tokio::try_join!(Warden::ensure(engine), network::ensure_online(engine))?;
        Ok(Self { engine: engine.clone(), warden, online_network })
    }
}

pub struct Launch<'a> {
    pub blueprint: Blueprint,
    pub environment: &'a Environment,
    /// The start of its objects' names, which no other sandbox may share.
    pub name: String,
    pub labels: Labels,
    /// Image IDs by service.
    pub images: BTreeMap<String, String>,
    pub warden_volume: String,
    /// For an agent that calls a model: its way there, and the volume with Codex.
    pub model: Option<(ModelRoute, String)>,
    /// A folder on the host whose content goes into the working directory.
    pub workdir_upload: Option<PathBuf>,
}

impl Launch<'_> {
    /// Whatever the outcome, the caller removes what carries `labels`.
    pub async fn start(&self, site: &Site) -> Result<Sandbox> {
        let project = Project::start(&site.engine, &self.blueprint.project, &self.placement(site)).await?;
        let sandbox = self.sandbox(site, project, Fenced::Never);
        let logs = [AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS].map(|path| Op::OpenUp { path: path.to_owned() });
        let folders = logs.into_iter().chain([Op::Workdir { path: sandbox.workdir.clone() }]).collect();
        // Both run to their end, so that a fence's container is never left behind.
        let (fenced, furnished) = tokio::join!(sandbox.fence(self.environment.network), sandbox.housekeep(folders));
        if let Err(error) = fenced.and(furnished) {
            return Err(sandbox.check_alive().await.err().map_or(error, |death| death.into_error()))
                .context(|| "the container does not run commands");
        }
        if let Some(folder) = &self.workdir_upload {
            sandbox.upload_to_workdir(folder.clone()).await?;
        }
        Ok(sandbox)
    }

    /// `None` when the main container no longer runs. The caller fences the sandbox before the agent may stir.
    pub async fn adopt(&self, site: &Site, services: &[ServiceReadBack]) -> Result<Option<Sandbox>> {
        let project = Project::adopt(&site.engine, &self.blueprint.project, &self.placement(site), services).await?;
        Ok(project.map(|project| self.sandbox(site, project, Fenced::Unknown)))
    }

    fn placement(&self, site: &Site) -> Placement {
        let runtime = self.model.iter().map(|(_, volume)| (volume.clone(), runtime::MOUNT.to_owned()));
        Placement {
            name: self.name.clone(),
            labels: self.labels.clone(),
            images: self.images.clone(),
            model_network: self.model.as_ref().map(|(route, _)| route.network_id.clone()),
            online_network: site.online_network.clone(),
            volumes: runtime.chain([(self.warden_volume.clone(), WARDEN_DIR.to_owned())]).collect(),
        }
    }

    fn sandbox(&self, site: &Site, project: Project, fenced: Fenced) -> Sandbox {
        Sandbox {
            site: site.clone(),
            workdir: self.environment.workdir.clone().unwrap_or_else(|| project.workdir().to_owned()),
            project,
            labels: self.labels.clone(),
            route: self.model.as_ref().map(|(route, _)| route.clone()),
            fenced: Arc::new(Mutex::new(fenced)),
        }
    }
}
