//! Starts a sandbox, or takes over the one that an earlier runner left.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::project::{Adopted, Loss, LossKind, Placement, Project};
use super::{
    AGENT_LOGS, ARTIFACT_LOGS, Blueprint, Fenced, ModelRoute, RECEIPTS, Sandbox, TESTS, VERIFIER_LOGS, WARDEN,
};
use crate::engine::{Engine, Labels};
use crate::error::{Error, Result};
use crate::network;
use crate::record::ServiceReadBack;
use crate::runtime::{self, Warden};
use crate::task::Environment;
use crate::warden::{self, Op, Reply};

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
        let sandbox = self.sandbox(site, project, Fenced::Never, WARDEN.to_owned());
        let logs =
            [AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS, RECEIPTS].map(|path| Op::OpenUp { path: path.to_owned() });
        let others = [Op::Workdir { path: sandbox.workdir.clone() }, Op::CheckExists { path: TESTS.to_owned() }];
        let folders = logs.into_iter().chain(others).collect();
        // Both run to their end, so that a fence's container is never left behind.
        let (fenced, furnished) = tokio::join!(sandbox.fence(self.environment.network), sandbox.housekeep(folders));
        match fenced.and(furnished) {
            Ok(answers) if answers.contains(&Reply::Missing) => drop(sandbox.image_tests.set(None)),
            Ok(_) => {}
            Err(error) => {
                let cause = match sandbox.settled_loss().await? {
                    Some(loss @ Loss { kind: LossKind::Died(_), .. }) => Error::rejected(loss.to_string()),
                    Some(loss) => loss.to_error(),
                    None => error,
                };
                return Err(cause.context("the container does not run commands"));
            }
        }
        if let Some(folder) = &self.workdir_upload {
            sandbox.upload_to_workdir(folder.clone()).await?;
        }
        Ok(sandbox)
    }

    /// The caller fences the sandbox before the agent may stir.
    pub async fn adopt(&self, site: &Site, services: &[ServiceReadBack]) -> Result<Adopted<Sandbox>> {
        let placement = self.placement(site);
        Ok(match Project::adopt(&site.engine, &self.blueprint.project, &placement, services).await? {
            Adopted::Gone(loss) => Adopted::Gone(loss),
            Adopted::Running(project, restarted) => {
                let warden = site.warden.put_into(&site.engine, &self.warden_volume).await?;
                let warden = format!("{}/{warden}", warden::FOLDER);
                Adopted::Running(self.sandbox(site, project, Fenced::Unknown, warden), restarted)
            }
        })
    }

    fn placement(&self, site: &Site) -> Placement {
        let runtime = self.model.iter().map(|(_, volume)| (volume.clone(), runtime::MOUNT.to_owned()));
        Placement {
            name: self.name.clone(),
            labels: self.labels.clone(),
            images: self.images.clone(),
            model_network: self.model.as_ref().map(|(route, _)| route.network_id.clone()),
            online_network: site.online_network.clone(),
            volumes: runtime.chain([(self.warden_volume.clone(), warden::FOLDER.to_owned())]).collect(),
        }
    }

    fn sandbox(&self, site: &Site, project: Project, fenced: Fenced, warden: String) -> Sandbox {
        Sandbox {
            site: site.clone(),
            workdir: self.environment.workdir.clone().unwrap_or_else(|| project.main_facts().workdir.clone()),
            project,
            labels: self.labels.clone(),
            route: self.model.as_ref().map(|(route, _)| route.clone()),
            fenced: Arc::new(Mutex::new(fenced)),
            warden,
            image_tests: Arc::default(),
        }
    }
}
