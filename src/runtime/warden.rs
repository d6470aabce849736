//! Puts the warden into the engine: as a volume for tasks' containers, and as an image for our own.

use super::volume::Volume;
use crate::engine::{Engine, SHARED_LABEL, Tree};
use crate::error::{Context, Error, Result};
use crate::fetch::{Cache, short_hash};
use crate::warden;

#[derive(Clone, Debug)]
pub struct Warden {
    /// An image that holds only `/.lhtb-warden/warden`.
    pub image_id: String,
    /// A volume with `warden` at its root.
    pub volume: String,
}

impl Warden {
    /// The program for an engine of this architecture.
    pub fn binary(architecture: &str) -> Result<&'static [u8]> {
        let lack = Error::failed(format!("this build has no warden for an engine on {architecture}"));
        match warden::BINARIES.iter().find(|(name, ..)| *name == architecture) {
            Some((_, rusts, [])) => {
                Err(lack
                    .hint(format!("run `rustup target add {rusts}-unknown-linux-musl`, and install lhtb-docker again")))
            }
            Some((.., binary)) => Ok(binary),
            None => Err(lack.hint("use an engine on x86-64 Linux")),
        }
    }

    pub async fn ensure(engine: &Engine) -> Result<Self> {
        match Self::find(engine).await? {
            Some(warden) => Ok(warden),
            None => Self::make(engine).await.context(|| "cannot put the warden into the engine"),
        }
    }

    /// Makes this warden available in `volume`, which a container of an earlier release may have in place of ours.
    /// Returns its file name there.
    pub async fn put_into(&self, engine: &Engine, volume: &str) -> Result<String> {
        if volume == self.volume {
            return Ok("warden".to_owned());
        }
        let target = Volume { engine, name: volume, image: &self.image_id };
        target
            .add_once(&self.volume, holding(engine, &self.volume)?)
            .await
            .context(|| "cannot update the container's warden")?;
        Ok(self.volume.clone())
    }

    pub async fn find(engine: &Engine) -> Result<Option<Self>> {
        let Some(image_id) = Self::find_image(engine).await? else { return Ok(None) };
        let volume = volume_name(engine)?;
        let marker = Volume { engine, name: &volume, image: &image_id }.marker::<()>().await?;
        Ok(marker.map(|()| Self { image_id, volume }))
    }

    pub(super) async fn find_image(engine: &Engine) -> Result<Option<String>> {
        Ok(engine.image(&image_name(engine)?).await?.map(|image| image.id))
    }

    async fn make(engine: &Engine) -> Result<Self> {
        let volume = volume_name(engine)?;
        let _lock = Cache::open()?.workshop(&volume, &|_| {}).await?;
        let image_id = match Self::find_image(engine).await? {
            Some(id) => id,
            None => {
                let settings = vec![format!("LABEL {SHARED_LABEL}=warden")];
                engine.import_image(&image_name(engine)?, holding(engine, &warden::PROGRAM[1..])?, settings).await?.id
            }
        };
        let target = Volume { engine, name: &volume, image: &image_id };
        if target.marker::<()>().await?.is_none() {
            target.fill(holding(engine, "warden")?, &()).await?;
        }
        Ok(Self { image_id, volume })
    }
}

fn image_name(engine: &Engine) -> Result<String> {
    Ok(format!("lhtb-docker/warden:{}", short_hash([Warden::binary(&engine.info.architecture)?])))
}

fn volume_name(engine: &Engine) -> Result<String> {
    Ok(format!("lhtb-warden-{}", short_hash([Warden::binary(&engine.info.architecture)?])))
}

fn holding(engine: &Engine, path: &str) -> Result<Tree> {
    let mut files = Tree::default();
    files.bytes(path, 0o755, Warden::binary(&engine.info.architecture)?);
    Ok(files)
}
