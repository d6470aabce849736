//! Finds what each tag names now, and records that in the lock file.

use super::named::PULL_HINT;
use super::pins::Pin;
use super::reference::{Reference, is_digest};
use super::{DEMO_BASE, Store};
use crate::error::{Context, Result};

/// What `Store::pin` recorded for one tag.
pub struct Pinned {
    pub name: String,
    /// A digest, or the ID of a local image.
    pub identity: String,
    /// The earlier pin, if it was another.
    pub replaces: Option<String>,
    pub warning: Option<String>,
    pin: Pin,
}

impl Store {
    /// Records in the lock file what each tag names now. Nothing is pulled, and nothing is written on a failure.
    pub async fn pin(&self, names: &[String]) -> Result<Vec<Pinned>> {
        let mut tags = Vec::new();
        for name in names.iter().filter(|name| *name != DEMO_BASE && !is_digest(name)) {
            let reference = Reference::parse(name)?;
            if reference.digest.is_none() && !tags.contains(&reference) {
                tags.push(reference);
            }
        }
        let pinning =
            tags.iter().map(|tag| async { self.pin_tag(tag).await.context(|| format!("cannot pin {}", tag.tagged())) });
        let pinned = futures::future::try_join_all(pinning).await?;
        self.pins.save_with(pinned.iter().map(|pinned| (pinned.name.clone(), pinned.pin.clone())))?;
        Ok(pinned)
    }

    async fn pin_tag(&self, reference: &Reference) -> Result<Pinned> {
        let name = reference.tagged();
        let local = self.local(&name).await?;
        let local_digests = self.digests_in_registry(reference, local.as_ref(), None).await;
        let mut warning = None;
        let pin = match &local {
            Some(facts) if local_digests.is_empty() => {
                Pin { digest: None, id: Some(facts.id.clone()), content: Some(facts.content.clone()) }
            }
            _ => {
                let digest = match (self.registries.digest(reference).await, local_digests.first()) {
                    (Ok(digest), _) => digest,
                    (Err(error), Some(digest)) => {
                        warning = Some(format!("{name} is pinned as it was last pulled: {error}"));
                        digest.clone()
                    }
                    (Err(error), None) => return Err(error.hint(PULL_HINT)),
                };
                let (id, content) =
                    self.engine.image(&reference.at(&digest)).await?.map(|it| (it.id, it.content)).unzip();
                Pin { digest: Some(digest), id, content }
            }
        };
        let identity = pin.identity().to_owned();
        let replaces = self.pins.get(&name).and_then(|(earlier, _)| {
            let has_same_content = earlier.content.is_some() && earlier.content == pin.content;
            let is_same = has_same_content || earlier.identity() == identity;
            if is_same { None } else { Some(earlier.identity().to_owned()) }
        });
        Ok(Pinned { name, replaces, identity, warning, pin })
    }
}
