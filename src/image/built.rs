//! Images that we build. Each is named by a hash of its bases, recipe and context, and reused while that holds.

use futures::future::try_join_all;

use super::context::{Plan, Upload};
use super::log::Log;
use super::{Check, Image, Status, Store};
use crate::engine::{Labels, NewImage, SHARED_LABEL};
use crate::error::{Context, Error, Result};
use crate::fetch::{blocking, short_hash};

impl Store {
    pub(super) async fn check_built(&self, plan: &Plan) -> Result<Check> {
        let checks =
            plan.needs.images.iter().map(|base| async move { self.check_named(base).await.context(|| unusable(base)) });
        let mut bases = Vec::new();
        let mut warnings = Vec::new();
        for check in try_join_all(checks).await? {
            warnings.extend(check.warnings);
            if let Status::Present(base) = check.status {
                bases.push(base);
            }
        }
        // This also reads the context, so that a fault in it shows even while a base is missing.
        let (name, _) = self.name(plan, &bases).await?;
        let built = if bases.len() == plan.needs.images.len() { self.engine.image(&name).await? } else { None };
        let status = built.map_or(Status::WillBuild, |facts| Status::Present(Image::new(facts, &name, None)));
        Ok(Check { status, warnings })
    }

    pub(super) async fn obtain_built(&self, plan: &Plan, log: &Log) -> Result<Image> {
        let mut bases = Vec::new();
        for base in &plan.needs.images {
            bases.push(self.obtain_named(base, log).await.context(|| unusable(base))?);
        }
        let (name, upload) = self.name(plan, &bases).await?;
        let _turn = self.turn(&name).await;
        if let Some(facts) = self.engine.image(&name).await? {
            return Ok(Image::new(facts, &name, None));
        }

        log.line(&format!("building {name}"));
        for base in &bases {
            log.line(&format!("base {} is {}", base.reference, base.digest.as_ref().unwrap_or(&base.id)));
        }
        if upload.hides_dockerfile && plan.needs.buildkit {
            log.line(&format!(
                "warning: BuildKit cannot hide the Dockerfile, which is in the context as {}",
                upload.dockerfile
            ));
        }
        let image = NewImage {
            context: upload.files,
            dockerfile: upload.dockerfile,
            args: plan.args.clone(),
            target: plan.target.clone(),
            platform: self.platform.clone(),
            labels: Labels::from([(SHARED_LABEL.to_owned(), "build".to_owned())]),
            buildkit: plan.needs.buildkit || !upload.hides_dockerfile,
        };
        let built = self.engine.build_image(image, &|line| log.line(line)).await;
        let id = built.map_err(|error| self.blame_heredocs(plan, error))?;

        // The builder found each base by its name. Our name is given only if those still are the images that we hashed.
        for base in &bases {
            if self.engine.image(&base.reference).await?.is_none_or(|now| now.id != base.id) {
                return Err(
                    Error::failed(format!("its base {} changed during the build", base.reference)).hint("try again")
                );
            }
        }
        self.engine.tag_image(&id, &name).await?;
        Ok(Image::new(self.engine.new_image(&name).await?, &name, None))
    }

    /// An older builder takes a here-document's lines for instructions, and says only that it knows none such.
    fn blame_heredocs(&self, plan: &Plan, error: Error) -> Error {
        let version = &self.engine.info.version;
        let is_too_old = version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|it: u32| it < 23);
        if !(plan.needs.heredocs && is_too_old) {
            return error;
        }
        error
            .context(format!("its Dockerfile has heredocs, which need Docker 23 or later, and this is {version}"))
            .hint("use a newer engine, or put each heredoc's text into a file and COPY that")
    }

    async fn name(&self, plan: &Plan, bases: &[Image]) -> Result<(String, Upload)> {
        let bases: Vec<_> = bases.iter().map(|base| base.digest.as_ref().unwrap_or(&base.id)).collect();
        let settings = serde_json::to_string(&(&self.platform, bases, &plan.args, &plan.target))?;
        let plan = plan.clone();
        blocking(move || {
            let upload = plan.upload()?;
            let hash = short_hash([&settings, &upload.dockerfile, &upload.files.hash()?]);
            Ok((format!("{}:{hash}", plan.repository), upload))
        })
        .await
    }
}

fn unusable(base: &str) -> String {
    format!("cannot use its base {base}")
}
