//! Named volumes.

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::RemoveVolumeOptions;

use super::{Engine, Labels, call, found, labels};
use crate::error::{Context, Result};

impl Engine {
    /// The volume's labels, if it exists.
    pub async fn volume(&self, name: &str) -> Result<Option<Labels>> {
        Ok(found(call(|| self.docker.inspect_volume(name)).await)?.map(|volume| volume.labels.into_iter().collect()))
    }

    /// Leaves an existing volume of that name as it is.
    pub async fn create_volume(&self, name: &str, labels: &Labels) -> Result<()> {
        let request =
            VolumeCreateRequest { name: Some(name.to_owned()), labels: labels::to_api(labels), ..Default::default() };
        let created = call(|| self.docker.create_volume(request.clone())).await;
        created.map(drop).context(|| format!("cannot create the volume {name}"))
    }

    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let docker = self.patient();
        found(call(|| docker.remove_volume(name, None::<RemoveVolumeOptions>)).await).map(drop)
    }
}
