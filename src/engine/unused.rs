//! What we made for all jobs and no container uses, and what our own short-lived containers left behind.

use std::collections::HashSet;

use bollard::query_parameters::{ListContainersOptions, ListImagesOptions, RemoveImageOptions};

use super::labels::{filters, object, shared_as};
use super::{Engine, Labelled, Labels, SHARED_LABEL, SLOW_CALL, call, classify, found};
use crate::error::{Context, Result};

/// The values of [`SHARED_LABEL`] on tool containers, with the seconds that each may take.
/// Anybody's container inherits the other values from our images.
const CHORES: [(&str, i64); 4] = [(READER, 60), (FILLER, SLOW_CALL.as_secs() as i64), ("class", 600), (RELAY, 60)];
pub const READER: &str = "reader";
pub const FILLER: &str = "filler";
/// One that has started removes itself.
pub const RELAY: &str = "relay";
/// An image that a user builds on one of ours inherits the label, but has another name.
const IMAGE_PREFIX: &str = "lhtb-docker/";

impl Engine {
    /// Tool containers that belong to no job, and are older than any chore may take.
    pub async fn abandoned_tool_containers(&self) -> Result<Labelled> {
        let options = ListContainersOptions { all: true, filters: Some(filters(&shared())), ..Default::default() };
        let containers = call(|| self.docker.list_containers(Some(options.clone()))).await?;
        let now = self.now().timestamp();
        let abandoned = containers.into_iter().filter_map(|container| {
            let found = object(container.id.clone(), container.id.map(|id| format!("{id:.12}")), container.labels);
            let is_at_work = container.state.is_some_and(|state| state.as_ref() == "running")
                && found.labels.get(SHARED_LABEL).is_some_and(|chore| chore == RELAY);
            (is_abandoned(&found.labels, now - container.created?) && !is_at_work).then_some(found)
        });
        Ok(Labelled { containers: abandoned.collect(), ..Labelled::default() })
    }

    /// The shared networks and volumes, and the names of our images, that not even a stopped container uses.
    pub async fn unused_shared(&self) -> Result<(Labelled, Vec<String>)> {
        let options = ListImagesOptions { filters: Some(filters(&shared())), ..Default::default() };
        let images = call(|| self.docker.list_images(Some(options.clone()))).await?;
        let mut objects = self.labelled(&shared()).await?;
        let options = ListContainersOptions { all: true, ..Default::default() };
        let mut used = HashSet::new();
        for container in call(|| self.docker.list_containers(Some(options.clone()))).await? {
            used.extend(container.image_id);
            used.extend(container.mounts.into_iter().flatten().filter_map(|mount| mount.name));
            let networks = container.network_settings.and_then(|settings| settings.networks);
            used.extend(networks.unwrap_or_default().into_keys());
        }
        objects.containers.clear();
        for list in [&mut objects.networks, &mut objects.volumes] {
            list.retain(|object| !used.contains(&object.id) && !used.contains(&object.name));
        }
        let names = images.into_iter().filter(|image| !used.contains(&image.id)).flat_map(|image| image.repo_tags);
        Ok((objects, names.filter(|name| name.starts_with(IMAGE_PREFIX)).collect()))
    }

    /// Takes the name away, and with its last name the image.
    pub async fn remove_image(&self, name: &str) -> Result<()> {
        let removed = self.patient().remove_image(name, None::<RemoveImageOptions>, None).await;
        found(removed.map_err(classify)).map(drop).context(|| format!("cannot remove the image {name}"))
    }
}

/// Matches whatever is shared, for any purpose.
fn shared() -> Labels {
    shared_as("")
}

fn is_abandoned(labels: &Labels, age_sec: i64) -> bool {
    CHORES.iter().any(|(chore, limit)| labels.get(SHARED_LABEL).is_some_and(|it| it == chore) && age_sec > *limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_chore_under_way_nor_a_users_container_is_abandoned() {
        let abandoned = |value: &str, age| is_abandoned(&shared_as(value), age);
        assert!(abandoned("reader", 70) && !abandoned("reader", 50) && abandoned("filler", 4000));
        assert!(!abandoned("filler", 3000) && !abandoned("base", 4000) && !abandoned("build", 4000));
    }
}
