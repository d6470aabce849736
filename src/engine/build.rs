//! Builds an image from an uploaded context, and turns the builder's events into lines.

use std::collections::{BTreeMap, HashMap};

use bollard::errors::Error as ApiError;
use bollard::moby::buildkit::v1::StatusResponse;
use bollard::models::BuildInfoAux;
use bollard::query_parameters::{BuildImageOptions, BuilderVersion};
use futures::TryStreamExt;

use super::archive::streamed;
use super::images::LogLine;
use super::{Engine, Labels, Tree, classify, labels};
use crate::error::{Error, Kind, Result};

/// The start of a line that names a step: each one under the classic builder, and a failed one under BuildKit.
pub const STEP: &str = "Step ";

pub struct NewImage {
    pub context: Tree,
    /// Its path in `context`.
    pub dockerfile: String,
    pub args: BTreeMap<String, String>,
    pub target: Option<String>,
    /// `none` or `host`, in place of the default network.
    pub network: Option<String>,
    pub platform: String,
    pub labels: Labels,
    pub buildkit: bool,
}

impl Engine {
    /// Returns the ID of the image, which has no name yet. Dropping the future cancels the build.
    pub async fn build_image(&self, image: NewImage, log: LogLine<'_>) -> Result<String> {
        // The builder leaves these arguments out of its cache's keys, as we do of the image's name.
        let mut args = image.args;
        self.proxies.add_to(&mut args);
        let options = BuildImageOptions {
            dockerfile: image.dockerfile,
            buildargs: Some(args.into_iter().collect()),
            target: image.target.unwrap_or_default(),
            networkmode: image.network,
            platform: image.platform,
            labels: labels::to_api(&image.labels),
            rm: true,
            forcerm: true,
            version: if image.buildkit { BuilderVersion::BuilderBuildKit } else { BuilderVersion::BuilderV1 },
            session: image.buildkit.then(|| uuid::Uuid::new_v4().to_string()),
            ..Default::default()
        };
        let (body, filling) = streamed(move |archive| image.context.append_to(archive));
        let docker = self.patient();
        let mut events = std::pin::pin!(docker.build_image(options, None, Some(bollard::body_try_stream(body))));
        let mut steps = Steps::default();
        let mut id = None;
        while let Some(event) = events.try_next().await.map_err(build_failure)? {
            if let Some(text) = &event.stream {
                text.lines().filter(|line| !line.is_empty()).for_each(log);
            }
            match event.aux {
                Some(BuildInfoAux::BuildKit(status)) => steps.report(status, log),
                Some(BuildInfoAux::Default(image)) => id = image.id.or(id),
                None => {}
            }
        }
        filling.await??;
        id.ok_or_else(|| Error::failed("the builder reported no image"))
    }
}

/// The builder reports a failed step inside its stream, and a Dockerfile that it cannot read with a status.
fn build_failure(error: ApiError) -> Error {
    let is_the_builders = matches!(error, ApiError::DockerStreamError { .. });
    match classify(error) {
        error if is_the_builders && error.kind == Kind::Failed => error.with_kind(Kind::Rejected),
        error => error,
    }
}

/// BuildKit runs steps side by side, so each line carries the number of its step.
#[derive(Default)]
struct Steps {
    numbers: HashMap<String, usize>,
}

impl Steps {
    fn report(&mut self, status: StatusResponse, log: LogLine<'_>) {
        for step in status.vertexes.iter().filter(|step| step.started.is_some()) {
            let next = self.numbers.len() + 1;
            let number = *self.numbers.entry(step.digest.clone()).or_insert(next);
            if number == next {
                log(&format!("#{number} {}{}", step.name, if step.cached { " (cached)" } else { "" }));
            }
        }
        for output in status.logs {
            let number = self.numbers.get(&output.vertex).copied().unwrap_or_default();
            String::from_utf8_lossy(&output.msg).lines().for_each(|line| log(&format!("#{number} {line}")));
        }
        // The other steps are cancelled then.
        for failed in status.vertexes.iter().filter(|step| !step.error.is_empty() && !step.error.contains("canceled")) {
            log(&format!("{STEP}{}", failed.name));
        }
    }
}
