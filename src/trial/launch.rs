//! Starts a trial's two kinds of sandbox, the agent's and a separate verifier's, and removes them.

use std::time::Duration;

use super::pinned::TaskImages;
use super::{Trial, images};
use crate::engine::{Labels, ROLE_LABEL};
use crate::error::{Context, Error, Kind, Result};
use crate::record::{Fault, Stage};
use crate::sandbox::{Blame, Blueprint, Halt, Launch, Sandbox};
use crate::task::Step;

pub(super) const AGENT_ROLE: &str = "agent";
pub(super) const VERIFIER_ROLE: &str = "verifier";
const RETRY_NETWORK: Duration = Duration::from_secs(2);

impl<'a> Trial<'a> {
    /// A name that no earlier start has used: a dead runner's last request may still be creating a container.
    pub(super) fn project_name(&self, role: &str) -> String {
        let plain = self.name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
        format!("lhtb-{}-{role}-{:06x}", String::from_iter(plain), fastrand::u32(..1 << 24))
    }

    pub(super) fn agent_launch(&self, images: &TaskImages) -> Result<Launch<'a>> {
        let (setting, task) = (self.setting, self.task);
        let model = setting.model.as_ref().filter(|_| self.model.is_some());
        let blueprint = Blueprint::agent(task, &setting.experiment, &setting.host, model.is_some(), self.templates())?;
        let (name, warden_volume) = self.journal.read(|record| (record.project.clone(), record.warden_volume.clone()));
        Ok(Launch {
            images: image_ids(&blueprint, None, images)?,
            blueprint,
            environment: &task.environment,
            name,
            labels: self.labels(AGENT_ROLE),
            warden_volume,
            model: model.map(|model| (model.route.clone(), model.runtime_volume.clone())),
            workdir_upload: task.workdir_upload(),
        })
    }

    pub(super) fn verifier_launch(&self, step: &'a Step, images: &TaskImages) -> Result<Launch<'a>> {
        let (setting, task) = (self.setting, self.task);
        let blueprint = Blueprint::verifier(task, step, &setting.experiment, &setting.host, self.templates())?;
        Ok(Launch {
            images: image_ids(&blueprint, Some(step), images)?,
            blueprint,
            environment: step.verifier.separate.as_ref().map_or(&task.environment, |own| &own.environment),
            name: self.project_name(VERIFIER_ROLE),
            labels: self.labels(VERIFIER_ROLE),
            warden_volume: setting.site.warden.volume.clone(),
            model: None,
            workdir_upload: task.workdir_upload().filter(|_| !step.verifier_brings_image()),
        })
    }

    /// Waits for as long as Docker has no subnet to give. A failure leaves its objects to the caller.
    pub(super) async fn start(&self, launch: &Launch<'_>, stage: Stage) -> Result<Sandbox, Halt> {
        let limit = self.setting.experiment.build_timeout(self.task);
        loop {
            match tokio::time::timeout(limit, launch.start(&self.setting.site)).await {
                Ok(Err(error)) if error.kind == Kind::PoolsExhausted => {
                    self.journal.stage(Stage::WaitingForNetwork);
                    // Holding on to one network while waiting for a second could deadlock the trials.
                    self.setting.site.engine.remove_labelled(&launch.labels).await?;
                    tokio::time::sleep(RETRY_NETWORK.mul_f64(0.5 + fastrand::f64())).await;
                }
                Ok(started) => {
                    self.journal.stage(stage);
                    return started.context(|| "cannot start the task's containers").blame(Fault::Infrastructure);
                }
                Err(_) => {
                    let error = Error::failed(format!("the containers were not up within {} s", limit.as_secs_f64()));
                    return Err(Halt::Fault(Fault::EnvironmentStartTimeout, error));
                }
            }
        }
    }

    /// Removes this trial's objects of one role, or all of them.
    pub(super) async fn remove_objects(&self, role: Option<&str>) -> Result<()> {
        let mut labels = self.setting.labels(self.name);
        labels.extend(role.map(|role| (ROLE_LABEL.to_owned(), role.to_owned())));
        self.setting.site.engine.remove_labelled(&labels).await
    }

    fn labels(&self, role: &str) -> Labels {
        let mut labels = self.setting.labels(self.name);
        labels.extend([self.setting.folder_label(), (ROLE_LABEL.to_owned(), role.to_owned())]);
        labels
    }
}

fn image_ids(blueprint: &Blueprint, verifier_of: Option<&Step>, images: &TaskImages) -> Result<Labels> {
    let id = |service: &String| {
        let image = images.get(&images::key(verifier_of, service));
        Ok((service.clone(), image.ok_or_else(|| Error::failed(format!("{service} has no image")))?.id.clone()))
    };
    blueprint.project.model().services.keys().map(id).collect()
}
