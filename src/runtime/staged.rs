//! The volumes of the parts that a job needs: finding them in the engine, and making those that are missing.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;

use super::assemble::{self, Versions};
use super::loopx;
use super::part::{MOUNT, Part};
use super::source::PartSource;
use super::volume::Volume;
use super::warden::Warden;
use super::workbench::Workbench;
use crate::config::Host;
use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::fetch::{Cache, Progress, blocking, short_hash};
use crate::record::Provenance;

#[derive(Clone, Debug, Default)]
pub struct Runtime {
    /// The frame in which the parts are mounted. In a job of format 1 it holds them all itself.
    pub volume: String,
    /// Each part's volume, by the part's name.
    pub parts: BTreeMap<String, String>,
    /// Empty until the volumes are known to be there.
    pub versions: Versions,
}

impl Runtime {
    /// The volumes that these settings lead to, whether or not they exist. A supplied part that cannot work is an error.
    pub async fn planned(host: &Host, parts: &[Part]) -> Result<Self> {
        Self::of(&sources(host, parts).await?)
    }

    /// With its versions, if every volume is there and whole.
    pub async fn find(&self, engine: &Engine) -> Result<Option<Self>> {
        let Some(image) = Warden::find_image(engine).await? else { return Ok(None) };
        let names = [&self.volume].into_iter().chain(self.parts.values());
        let markers = names.map(async |name| Volume { engine, name, image: &image }.marker::<Versions>().await);
        let versions: Option<Vec<_>> = try_join_all(markers).await?.into_iter().collect();
        Ok(versions.map(|versions| Self { versions: versions.into_iter().flatten().collect(), ..self.clone() }))
    }

    pub async fn ensure(engine: &Engine, host: &Host, parts: &[Part], progress: Progress<'_>) -> Result<Self> {
        let sources = sources(host, parts).await?;
        let planned = Self::of(&sources)?;
        if let Some(found) = planned.find(engine).await? {
            return Ok(found);
        }
        make(engine, host, &planned.volume, sources, progress).await?;
        planned.find(engine).await?.ok_or_else(|| Error::failed("a volume of the runtime was removed as it was made"))
    }

    /// The runtime that a job began with, if it is still there.
    pub async fn of_job(engine: &Engine, warden: &Warden, recorded: &Provenance) -> Result<Option<Self>> {
        let Some(volume) = recorded.runtime_volume.clone() else { return Ok(None) };
        let runtime = Self { volume, parts: recorded.runtime_parts.clone(), versions: Versions::new() };
        let found = runtime.find(engine).await?;
        let is_of_format_1 = runtime.parts.is_empty() && found.as_ref().is_some_and(|it| !it.versions.is_empty());
        if is_of_format_1 {
            let volume = Volume { engine, name: &runtime.volume, image: &warden.image_id };
            volume.add_once("path-folders", loopx::additions_to_format_1()).await?;
        }
        Ok(found)
    }

    /// Takes in more parts. The frame of an earlier release has no place for some.
    pub async fn add(&mut self, engine: &Engine, warden: &Warden, more: Self) -> Result<()> {
        if more.volume != self.volume {
            let frame = Volume { engine, name: &self.volume, image: &warden.image_id };
            frame.add_once(&more.volume, assemble::places()).await?;
        }
        self.parts.extend(more.parts);
        self.versions.extend(more.versions);
        Ok(())
    }

    /// As `mounts`, for a container of our own.
    pub fn read_only_mounts(&self, parts: &[Part]) -> Vec<(String, String)> {
        self.mounts(parts).into_iter().map(|(volume, place)| (volume, format!("{place}:ro"))).collect()
    }

    /// Each volume and its place, in a container that needs `parts`. A job that runs no agent may have no runtime.
    pub fn mounts(&self, parts: &[Part]) -> Vec<(String, String)> {
        if parts.is_empty() || self.volume.is_empty() {
            return Vec::new();
        }
        let mut mounts = vec![(self.volume.clone(), MOUNT.to_owned())];
        for part in parts {
            if let Some(volume) = self.parts.get(&part.name()) {
                mounts.push((volume.clone(), part.path()));
            }
        }
        mounts
    }

    /// Such as `Codex 0.169.0, Python 3.12.15`.
    pub fn describe(&self) -> String {
        let describe = |part: &Part| {
            let version = self.versions.get(&part.name())?;
            let commit = self.versions.get(&format!("{}_commit", part.name())).map(|commit| format!(" ({commit})"));
            Some(format!("{} {version}{}", part.title(), commit.unwrap_or_default()))
        };
        let programs = Vec::from_iter(Part::PROGRAMS.iter().filter_map(describe));
        if programs.is_empty() { "no program of ours".to_owned() } else { programs.join(", ") }
    }

    fn of(sources: &[Arc<PartSource>]) -> Result<Self> {
        Ok(Self {
            volume: format!("lhtb-runtime-{}", short_hash([assemble::frame().hash()?])),
            parts: sources.iter().map(|source| (source.part.name(), source.volume.clone())).collect(),
            versions: Versions::new(),
        })
    }
}

async fn sources(host: &Host, parts: &[Part]) -> Result<Vec<Arc<PartSource>>> {
    if !host.platform.starts_with("linux/amd64") {
        return Err(Error::input(format!("the agents' programs are staged for linux/amd64, not {}", host.platform))
            .hint("unset DOCKER_DEFAULT_PLATFORM"));
    }
    let host = host.clone();
    let parts = parts.to_vec();
    blocking(move || parts.into_iter().map(|part| PartSource::check(part, &host).map(Arc::new)).collect()).await
}

async fn make(
    engine: &Engine,
    host: &Host,
    frame: &str,
    sources: Vec<Arc<PartSource>>,
    progress: Progress<'_>,
) -> Result<()> {
    let cache = Cache::open()?;
    let image = Warden::ensure(engine).await?.image_id;
    let frame = Volume { engine, name: frame, image: &image };
    let lock = cache.workshop(frame.name, progress).await?;
    if frame.marker::<Versions>().await?.is_none() {
        frame.fill(assemble::frame(), &Versions::new()).await?;
    }
    let bench = Workbench { cache: &cache, host, root: lock.folder(), progress };
    for source in sources {
        let volume = Volume { engine, name: &source.volume, image: &image };
        let title = source.part.title();
        if volume.marker::<Versions>().await?.is_some() {
            continue;
        }
        progress(&format!("assembling {title}"));
        let (files, versions) =
            assemble::assemble(&bench, source.clone()).await.context(|| format!("cannot prepare {title}"))?;
        // Another user of the engine has another cache, and so another lock.
        if volume.marker::<Versions>().await?.is_none() {
            volume.fill(files, &versions).await?;
        }
    }
    Ok(())
}
