//! Which of a project's files a checkpoint can hold. What lies on the host or in memory it cannot.

use std::collections::BTreeSet;

use super::Project;
use crate::compose::{Definition, MAIN, MountKind};
use crate::engine::is_anonymous;
use crate::sandbox::{Areas, SharedVolume};

impl Project {
    pub fn areas(&self) -> Areas {
        let mut areas = Areas::default();
        let mut seen = BTreeSet::new();
        let mut names = Vec::from_iter(self.services.keys().filter(|name| !self.finished.contains(*name)));
        names.sort_by_key(|name| *name != MAIN);
        for name in names {
            areas.left_out.extend(binds_and_tmpfs(&self.definition, name));
            // The engine refuses to write there, so it can be given neither a warden nor its files back.
            if self.definition.services[name].read_only {
                areas.left_out.push(format!("the read-only service {name}"));
                continue;
            }
            areas.shared_volumes.extend(self.volumes_shared_with_main(name));
            let mut places = Vec::new();
            for (volume, place) in &self.services[name].writable_volumes {
                if !seen.insert(volume) {
                    continue;
                }
                if is_anonymous(volume) || self.plain_volumes.contains(volume) {
                    places.push(place.into());
                } else {
                    areas.left_out.push(format!("the volume at {place} of {name}"));
                }
            }
            places.sort();
            areas.services.push((name.clone(), places));
        }
        areas
    }

    fn volumes_shared_with_main(&self, service: &str) -> Vec<SharedVolume> {
        if service == MAIN {
            return Vec::new();
        }
        let shared = |(volume, place): &(String, String)| {
            let (_, place_in_main) = self.services[MAIN].writable_volumes.iter().find(|(it, _)| it == volume)?;
            Some(SharedVolume { place_in_main: place_in_main.into(), sidecar: service.to_owned(), place: place.into() })
        };
        self.services[service].writable_volumes.iter().filter_map(shared).collect()
    }
}

fn binds_and_tmpfs(definition: &Definition, name: &str) -> Vec<String> {
    let service = &definition.services[name];
    let mounts = service.volumes.iter().filter(|mount| mount.kind != MountKind::Volume && !mount.read_only);
    let places =
        mounts.map(|mount| mount.target.as_str()).chain(service.tmpfs.iter().filter_map(|it| it.split(':').next()));
    places.map(|place| format!("the mount at {place} of {name}")).collect()
}
