//! Images that are asked for by name: holds each to its pin, and pulls what is missing.

use super::log::Log;
use super::pins::{LOCK_FILE, Pin};
use super::reference::{Reference, is_digest};
use super::{Check, DEMO_BASE, Image, Status, Store, demo};
use crate::engine::ImageFacts;
use crate::error::{Error, Kind, Result};
use crate::fetch::{Cache, Workshop, short_hash};

/// LoopX's namespace for images that are built on the spot. Anyone could claim it in a registry.
pub(super) const LOCAL_NAMESPACE: &str = "lhtb-local/";
const CANNOT_PULL: &str = "cannot pull";
pub(super) const PULL_HINT: &str = "check the name and `docker login`, or bring the image in with `docker load`";

enum Location {
    Present(ImageFacts),
    /// The pinned image is in the engine, but its tag is missing or out of date.
    Untagged(ImageFacts),
    /// With the digest to pull, if there is one.
    Absent(Option<String>),
}

/// Of an error, or of the exception that it became.
pub fn is_about_a_pull(message: &str) -> bool {
    message.contains(CANNOT_PULL)
}

impl Store {
    pub(super) async fn check_named(&self, name: &str) -> Result<Check> {
        if name == DEMO_BASE {
            let found = demo::find(&self.engine).await?;
            return Ok(found.map_or(Status::WillBuild, |facts| Status::Present(Image::new(facts, name, None))).into());
        }
        if is_digest(name) {
            return Ok(Status::Present(self.by_id(name).await?).into());
        }
        let reference = Reference::parse(name)?;
        let mut warnings = Vec::new();
        let status = match self.locate(&reference, &mut warnings).await? {
            Location::Present(facts) | Location::Untagged(facts) => {
                Status::Present(self.accept(facts, name, &reference, false)?)
            }
            Location::Absent(_) if !self.consults_registries => Status::WillPull,
            Location::Absent(_) => {
                let digest = self.registries.digest(&reference).await;
                digest
                    .map_err(|error| error.context("it is not in the engine, and cannot be pulled").hint(PULL_HINT))?;
                Status::WillPull
            }
        };
        Ok(Check { status, warnings })
    }

    /// Afterwards the tag names the image, so a Dockerfile that uses the tag gets it too.
    pub(super) async fn obtain_named(&self, name: &str, log: &Log) -> Result<Image> {
        if is_digest(name) {
            return self.by_id(name).await;
        }
        let reference = Reference::parse(name)?;
        let _turn = self.turn(&reference.tagged()).await;
        if name == DEMO_BASE {
            return Ok(Image::new(demo::ensure(&self.engine, &|line| log.line(line)).await?, name, None));
        }
        let mut location = self.locate(&reference, &mut Vec::new()).await?;
        let mut _right_to_pull = None;
        if matches!(location, Location::Absent(_)) {
            _right_to_pull = self.wait_for_other_runners(&reference, log).await;
            location = self.locate(&reference, &mut Vec::new()).await?;
        }
        let facts = match location {
            Location::Present(facts) => return self.accept(facts, name, &reference, false),
            Location::Untagged(facts) => facts,
            Location::Absent(digest) => self.pull(&reference, digest.as_deref(), log).await?,
        };
        if reference.digest.is_none() {
            self.engine.tag_image(&facts.id, &reference.tagged()).await?;
        }
        self.accept(facts, name, &reference, true)
    }

    /// Slurm starts many on a node at once, and a registry would count the pull of each. A pull needs no cache, so
    /// one that cannot be written is no reason to fail.
    async fn wait_for_other_runners(&self, reference: &Reference, log: &Log) -> Option<Workshop> {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = format!("pull-{}", short_hash([&machine, &self.engine.info.endpoint, &reference.tagged()]));
        Cache::open().ok()?.workshop(&name, &|line| log.line(line)).await.ok()
    }

    async fn pull(&self, reference: &Reference, digest: Option<&str>, log: &Log) -> Result<ImageFacts> {
        let wanted = digest.map_or_else(|| reference.tagged(), |digest| reference.at(digest));
        let line = |line: &str| log.line(line);
        let Err(error) = self.engine.pull_image(&wanted, reference.registry(), &self.platform, &line).await else {
            return self.engine.new_image(&wanted).await;
        };
        // A registry may drop an image once its tag names another.
        if error.kind == Kind::NotFound
            && reference.digest.is_none()
            && let Some((pin, origin)) = self.pins.get(&reference.tagged())
            && let Ok(now) = self.registries.digest(reference).await
            && now != pin.identity()
        {
            return Err(moved(pin, origin, "the registry", &now));
        }
        Err(error.context(format!("{CANNOT_PULL} {wanted}")).hint(PULL_HINT))
    }

    async fn by_id(&self, id: &str) -> Result<Image> {
        let facts = self.engine.image(id).await?.ok_or_else(|| Error::rejected("it is not in the engine"))?;
        Ok(Image::new(facts, id, None))
    }

    fn accept(&self, facts: ImageFacts, name: &str, reference: &Reference, is_pulled: bool) -> Result<Image> {
        if !self.platform.split('/').take(2).eq([facts.os.as_str(), facts.architecture.as_str()]) {
            return Err(Error::rejected(format!(
                "it is for {}/{}, not {}",
                facts.os, facts.architecture, self.platform
            ))
            .hint(format!("replace it: `docker pull --platform {} {name}`", self.platform)));
        }
        // An image can have several digests in one repository.
        let digests = reference.digests_among(&facts.repo_digests);
        let wanted = reference.digest.as_deref().or_else(|| self.pins.get(&reference.tagged())?.0.digest.as_deref());
        let any = digests.first().copied().filter(|_| is_pulled || !self.engine.info.uses_containerd_store());
        let digest = wanted.filter(|wanted| digests.contains(wanted)).or(any).map(str::to_owned);
        Ok(Image::new(facts, name, digest))
    }

    async fn locate(&self, reference: &Reference, warnings: &mut Vec<String>) -> Result<Location> {
        if let Some(digest) = &reference.digest {
            let local = self.engine.image(&reference.at(digest)).await?;
            return Ok(local.map_or_else(|| Location::Absent(Some(digest.clone())), Location::Present));
        }
        let name = reference.tagged();
        let local = self.local(&name).await?;
        let Some((pin, origin)) = self.pins.get(&name) else {
            return Ok(local.map_or(Location::Absent(None), Location::Present));
        };
        let moved = |place: &str, now: &str| moved(pin, origin, place, now);
        let local_digests = match &pin.digest {
            Some(digest) => self.digests_in_registry(reference, local.as_ref(), Some(digest)).await,
            None => Vec::new(),
        };

        // An image that was built or loaded here is nothing that a registry knows.
        let Some(digest) = pin.digest.as_deref().filter(|_| local.is_none() || !local_digests.is_empty()) else {
            let facts = local.ok_or_else(|| {
                Error::rejected(format!(
                    "{origin} pins it to the local image {}, and the engine has no such tag",
                    pin.identity()
                ))
                .hint("bring it in with `docker load`, or run `lhtb-docker images pin`")
            })?;
            if origin != LOCK_FILE {
                warnings.push(format!("{name} has no digest to compare with its default pin, and is used as it is"));
            } else if !self.is_image(&facts, pin.id.as_deref(), pin.content.as_deref()).await? {
                return Err(moved("the engine", &facts.id));
            }
            return Ok(Location::Present(facts));
        };

        let tag_holds = local_digests.iter().any(|local| local == digest);
        let pinned = if tag_holds { local.clone() } else { self.engine.image(&reference.at(digest)).await? };
        // Only the registry can tell whether such a tag is merely out of date.
        let names_another = local.is_some() && !tag_holds;
        if names_another || self.consults_registries {
            match self.registries.digest(reference).await {
                Ok(now) if now != digest => return Err(moved("the registry", &now)),
                Ok(_) => {}
                Err(error) if error.kind == Kind::EngineLost => return Err(error),
                Err(_) if names_another => return Err(moved("the engine", &local_digests[0])),
                Err(error) => warnings.push(format!("cannot ask the registry whether {name} has moved: {error}")),
            }
        }
        Ok(match pinned {
            Some(facts) if tag_holds => Location::Present(facts),
            Some(facts) => Location::Untagged(facts),
            None => Location::Absent(Some(digest.to_owned())),
        })
    }

    /// Whether `facts` are those of an image that was recorded so, perhaps on another engine.
    pub async fn is_image(&self, facts: &ImageFacts, id: Option<&str>, content: Option<&str>) -> Result<bool> {
        match (id, content) {
            (Some(id), _) if id == facts.id => Ok(true),
            (_, Some(content)) => Ok(content == facts.content),
            (Some(id), None) => self.engine.is_also_known_as(facts, id).await,
            (None, None) => Ok(false),
        }
    }

    /// The digests under which a local image came from a registry. The containerd store gives one to every image, so
    /// there it counts only if it is the `pinned` one or the registry knows it.
    pub(super) async fn digests_in_registry(
        &self,
        reference: &Reference,
        local: Option<&ImageFacts>,
        pinned: Option<&str>,
    ) -> Vec<String> {
        let mut digests = Vec::new();
        for digest in local.iter().flat_map(|facts| reference.digests_among(&facts.repo_digests)) {
            let by_digest = Reference { digest: Some(digest.to_owned()), ..reference.clone() };
            let is_trusted = !self.engine.info.uses_containerd_store() || pinned == Some(digest);
            if is_trusted || self.registries.digest(&by_digest).await.is_ok() {
                digests.push(digest.to_owned());
            }
        }
        digests
    }

    pub(super) async fn local(&self, name: &str) -> Result<Option<ImageFacts>> {
        let local = self.engine.image(name).await?;
        if local.is_none() && name.starts_with(LOCAL_NAMESPACE) {
            return Err(Error::rejected("it is not in the engine, and no recipe builds it for this task")
                .hint("build it yourself, or use a checkout of LHTB that has the task's tests/"));
        }
        Ok(local)
    }
}

fn moved(pin: &Pin, origin: &str, place: &str, now: &str) -> Error {
    Error::rejected(format!("its tag has moved: pinned to {} in {origin}, but {now} in {place}", pin.identity()))
        .hint("scores on another image may not compare; to accept it, run `lhtb-docker images pin`")
}
