//! Inspects, pulls, imports and tags images, and asks registries through the engine.

use std::path::Path;

use bollard::auth::DockerCredentials;
use bollard::models::ImageInspect;
use bollard::query_parameters::{CreateImageOptions, ImportImageOptions, TagImageOptions};
use docker_credential::DockerCredential;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::archive::{CHUNK_BYTES, streamed};
use super::inspect::variables;
use super::{Engine, Labels, Tree, call, classify, found};
use crate::error::{Error, Result};
use crate::syntax::Vars;

#[derive(Clone, Debug)]
pub struct ImageFacts {
    pub id: String,
    /// A digest of its layers and settings. Unlike its ID, this is the same under both of Docker's image stores.
    pub content: String,
    /// `NAME@DIGEST` for each repository that the image was pulled from or pushed to. The containerd store has one for
    /// every name, also of an image that no registry holds.
    pub repo_digests: Vec<String>,
    pub os: String,
    pub architecture: String,
    pub labels: Labels,
    pub env: Vars,
}

/// Receives the lines of a pull or a build.
pub type LogLine<'a> = &'a (dyn Fn(&str) + Send + Sync);

impl Engine {
    pub async fn image(&self, name: &str) -> Result<Option<ImageFacts>> {
        Ok(found(call(|| self.docker.inspect_image(name)).await)?.map(|image| {
            let content = content_digest(&image);
            let config = image.config.unwrap_or_default();
            ImageFacts {
                env: variables(config.env.as_deref()),
                content,
                id: image.id.unwrap_or_default(),
                repo_digests: image.repo_digests.unwrap_or_default(),
                os: image.os.unwrap_or_default(),
                architecture: image.architecture.unwrap_or_default(),
                labels: config.labels.into_iter().flatten().collect(),
            }
        }))
    }

    /// Whether `id` is the ID that `image` has under the other store. This reads the whole image, which takes time.
    pub async fn is_also_known_as(&self, image: &ImageFacts, id: &str) -> Result<bool> {
        if !self.info.uses_containerd_store() {
            return Ok(false);
        }
        // The old store's ID is the digest of the image's config, which is among the files of its export.
        let config = Path::new("blobs").join(id.replace(':', "/"));
        let docker = self.patient();
        let export = docker.export_image(&image.id).map_err(std::io::Error::other).boxed();
        let mut archive = tar::Archive::new(SyncIoBridge::new(StreamReader::new(export)));
        let look = move || {
            for entry in archive.entries()? {
                if entry?.path()? == config {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        tokio::task::spawn_blocking(look).await?
    }

    /// Writes a tar of these images, which has no names for them.
    pub async fn save_images(&self, ids: &[&str], mut file: impl std::io::Write) -> Result<()> {
        let docker = self.patient();
        let mut chunks = std::pin::pin!(docker.export_images(ids));
        while let Some(chunk) = chunks.try_next().await.map_err(classify)? {
            file.write_all(&chunk)?;
        }
        Ok(())
    }

    /// Returns the IDs of those that have no name in the tar.
    pub async fn load_images(&self, tar: &Path) -> Result<Vec<String>> {
        let body = ReaderStream::with_capacity(tokio::fs::File::open(tar).await?, CHUNK_BYTES);
        let docker = self.patient();
        let options = ImportImageOptions { quiet: true, ..Default::default() };
        let events: Vec<_> = docker.import_image_stream(options, body, None).try_collect().await.map_err(classify)?;
        let lines = String::from_iter(events.into_iter().filter_map(|event| event.stream));
        Ok(lines.lines().filter_map(|line| line.strip_prefix("Loaded image ID: ")).map(str::to_owned).collect())
    }

    /// The image that a pull, build or import has just made.
    pub async fn new_image(&self, name: &str) -> Result<ImageFacts> {
        self.image(name).await?.ok_or_else(|| Error::failed(format!("{name} was removed as soon as it was made")))
    }

    /// The digest that `name` has in its registry now. `registry` is `None` for the engine's default one.
    pub async fn registry_digest(&self, name: &str, registry: Option<&str>) -> Result<String> {
        let credentials = self.credentials(registry).await?;
        let answer = self.docker.inspect_registry_image(name, credentials).await.map_err(classify)?;
        answer.descriptor.digest.ok_or_else(|| Error::failed("the registry gave no digest"))
    }

    /// `name` must have a tag or a digest: without one the engine pulls every tag.
    pub async fn pull_image(&self, name: &str, registry: Option<&str>, platform: &str, log: LogLine<'_>) -> Result<()> {
        let options = CreateImageOptions {
            from_image: Some(name.to_owned()),
            platform: platform.to_owned(),
            ..Default::default()
        };
        let docker = self.patient();
        let mut events = std::pin::pin!(docker.create_image(Some(options), None, self.credentials(registry).await?));
        while let Some(event) = events.try_next().await.map_err(classify)? {
            if event.progress_detail.is_none_or(|progress| progress.current.is_none()) {
                log(&Vec::from_iter(event.id.into_iter().chain(event.status)).join(": "));
            }
        }
        Ok(())
    }

    /// Makes an x86-64 image of one layer. `settings` are Dockerfile lines such as `ENV` and `LABEL`.
    pub async fn import_image(&self, name: &str, files: Tree, settings: Vec<String>) -> Result<ImageFacts> {
        let (body, filling) = streamed(move |archive| files.append_to(archive));
        let options = CreateImageOptions { from_src: Some("-".to_owned()), changes: settings, ..Default::default() };
        let docker = self.patient();
        let events = docker.create_image(Some(options), Some(bollard::body_try_stream(body)), None);
        let events: Vec<_> = events.try_collect().await.map_err(classify)?;
        // The name comes last, so that it never stands for an archive that was cut short.
        filling.await??;
        let id = events.into_iter().filter_map(|event| event.status).find(|status| status.starts_with("sha256:"));
        self.tag_image(&id.ok_or_else(|| Error::failed("the engine reported no image"))?, name).await?;
        self.new_image(name).await
    }

    /// `name` is `REPOSITORY:TAG`.
    pub async fn tag_image(&self, id: &str, name: &str) -> Result<()> {
        let (repo, tag) = name.rsplit_once(':').expect("the name has a tag");
        let options = TagImageOptions { repo: Some(repo.to_owned()), tag: Some(tag.to_owned()) };
        call(|| self.docker.tag_image(id, Some(options.clone()))).await
    }

    /// What `docker login` saved. Without it the request is anonymous, which is enough for a public image.
    async fn credentials(&self, registry: Option<&str>) -> Result<Option<DockerCredentials>> {
        let default = self.info.default_registry.clone();
        let server = registry.filter(|host| !default.contains(&format!(".{host}/"))).map_or(default, str::to_owned);
        let serveraddress = Some(server.clone());
        // A credential helper is a program, and may be slow.
        let saved = tokio::task::spawn_blocking(move || docker_credential::get_credential(&server)).await?;
        Ok(saved.ok().map(|saved| match saved {
            DockerCredential::IdentityToken(token) => {
                DockerCredentials { identitytoken: Some(token), serveraddress, ..Default::default() }
            }
            DockerCredential::UsernamePassword(username, password) => DockerCredentials {
                username: Some(username),
                password: Some(password),
                serveraddress,
                ..Default::default()
            },
        }))
    }
}

/// Engines differ in whether they give a setting that is empty, and in the order of those that are sets.
fn content_digest(image: &ImageInspect) -> String {
    const SETTINGS: [&str; 11] = [
        "User",
        "Env",
        "Entrypoint",
        "Cmd",
        "WorkingDir",
        "Volumes",
        "ExposedPorts",
        "Labels",
        "Healthcheck",
        "StopSignal",
        "Shell",
    ];
    let mut config = image.config.clone().unwrap_or_default();
    config.volumes.iter_mut().chain(&mut config.exposed_ports).for_each(|set| set.sort());
    let config = json!(config);
    let is_empty = |value: &Value| [json!(null), json!(""), json!([]), json!({})].contains(value);
    let settings = SETTINGS.map(|name| Some(&config[name]).filter(|value| !is_empty(value)));
    let layers = image.root_fs.as_ref().and_then(|root| root.layers.as_ref());
    let mut content = json!([image.os, image.architecture, layers, settings]);
    content.sort_all_objects();
    format!("sha256:{}", hex::encode(Sha256::digest(content.to_string())))
}
