//! Images that we build. Each is named by a hash of its bases, recipe and context, and reused while that holds.

use futures::future::try_join_all;

use super::context::{Plan, Upload};
use super::dockerfile::Heredoc;
use super::log::Log;
use super::{Check, Image, Source, Status, Store};
use crate::engine::{EngineInfo, NewImage, shared_as};
use crate::error::{Context, Error, Result};
use crate::fetch::{blocking, short_hash};

impl Store {
    pub(super) async fn check_built(&self, plan: &Plan) -> Result<Check> {
        if let Some(name) = self.present_name(plan).await? {
            return self.check_named(name).await;
        }
        let check = self.find_built(plan).await;
        // One that another engine built, and that was loaded here, needs no builder.
        let is_present = matches!(check, Ok(Check { status: Status::Present(_), .. }));
        match heredoc_fault(&self.engine.info, plan.needs.heredocs) {
            Some(fault) if !is_present => Err(fault),
            _ => check,
        }
    }

    /// The part of `check` that finds heredocs which this engine cannot build.
    pub async fn check_heredocs(&self, source: &Source) -> Result<()> {
        if heredoc_fault(&self.engine.info, source.heredocs()).is_some() {
            self.check(source).await?;
        }
        Ok(())
    }

    async fn find_built(&self, plan: &Plan) -> Result<Check> {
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
        let (name, _, _) = self.name(plan, &bases).await?;
        let built = if bases.len() == plan.needs.images.len() { self.engine.image(&name).await? } else { None };
        let status = built.map_or(Status::WillBuild, |facts| Status::Present(Image::new(facts, &name, None)));
        Ok(Check { status, warnings })
    }

    /// Its own name, if it has one and the engine has that.
    async fn present_name<'a>(&self, plan: &'a Plan) -> Result<Option<&'a str>> {
        let Some(name) = plan.own_name() else { return Ok(None) };
        Ok(self.engine.image(name).await?.map(|_| name))
    }

    pub(super) async fn obtain_built(&self, plan: &Plan, log: &Log) -> Result<Image> {
        let Some(name) = plan.own_name() else { return self.build(plan, log).await };
        if self.present_name(plan).await?.is_none() {
            self.engine.tag_image(&self.build(plan, log).await?.id, name).await?;
        }
        let inputs = name.rsplit(':').next().map(str::to_owned);
        Ok(Image { inputs, ..self.obtain_named(name, log).await? })
    }

    async fn build(&self, plan: &Plan, log: &Log) -> Result<Image> {
        let mut bases = Vec::new();
        for base in &plan.needs.images {
            bases.push(self.obtain_named(base, log).await.context(|| unusable(base))?);
        }
        let (name, inputs, upload) = self.name(plan, &bases).await?;
        let built_image = |facts| Image { inputs: Some(inputs), ..Image::new(facts, &name, None) };
        let _turn = self.turn(&name).await;
        if let Some(facts) = self.engine.image(&name).await? {
            return Ok(built_image(facts));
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
            network: plan.network.clone(),
            platform: self.platform.clone(),
            labels: shared_as("build"),
            buildkit: plan.needs.buildkit || !upload.hides_dockerfile,
        };
        let uses_buildkit = image.buildkit;
        let built = self.engine.build_image(image, &|line| log.line(line)).await;
        let id =
            built.map_err(|error| with_known_fault(&self.engine.info, plan.needs.heredocs, uses_buildkit, error))?;

        // The builder found each base by its name. Our name is given only if those still are the images that we hashed.
        for base in &bases {
            if self.engine.image(&base.reference).await?.is_none_or(|now| now.id != base.id) {
                return Err(
                    Error::failed(format!("its base {} changed during the build", base.reference)).hint("try again")
                );
            }
        }
        self.engine.tag_image(&id, &name).await?;
        Ok(built_image(self.engine.new_image(&name).await?))
    }

    /// With a digest of its inputs that is the same on every engine.
    async fn name(&self, plan: &Plan, bases: &[Image]) -> Result<(String, String, Upload)> {
        let settings = |identity: fn(&Image) -> &String| {
            let bases = Vec::from_iter(bases.iter().map(identity));
            let json = serde_json::to_string(&(&self.platform, bases, &plan.args, &plan.target));
            // Appended, so that an image without it keeps the name that stored jobs know.
            json.map(|json| json + plan.network.as_deref().unwrap_or_default())
        };
        let on_this_engine = settings(|base| base.digest.as_ref().unwrap_or(&base.id))?;
        let on_any_engine = settings(|base| base.inputs.as_ref().unwrap_or(&base.content))?;
        let plan = plan.clone();
        blocking(move || {
            let upload = plan.upload()?;
            let files = upload.files.hash()?;
            let [tag, inputs] = [on_this_engine, on_any_engine].map(|it| short_hash([&it, &upload.dockerfile, &files]));
            Ok((format!("{}:{tag}", plan.repository), inputs, upload))
        })
        .await
    }
}

/// Why this engine cannot build them, if it cannot.
fn heredoc_fault(engine: &EngineInfo, heredocs: Option<Heredoc>) -> Option<Error> {
    let what = match heredocs? {
        Heredoc::Plain if engine.is_older_than(23, 0) => "heredocs, which need Docker 23",
        Heredoc::Spaced if engine.is_older_than(28, 2) => "heredocs with a space after `<<`, which need Docker 28.2",
        _ => return None,
    };
    let fault = Error::input(format!("its Dockerfile has {what} or later, and this is {}", engine.version));
    Some(fault.hint("use a newer engine, or put each heredoc's text into a file and COPY that"))
}

/// Some engines fail a sound build, and do not say why.
fn with_known_fault(engine: &EngineInfo, heredocs: Option<Heredoc>, uses_buildkit: bool, error: Error) -> Error {
    let version = &engine.version;
    if let Some(Error { message, hint: Some(hint), .. }) = heredoc_fault(engine, heredocs) {
        return error.context(message).hint(hint);
    }
    if uses_buildkit && engine.uses_containerd_store() && engine.is_older_than(27, 5) {
        return error
            .context(format!(
                "it needs BuildKit, which fails on the containerd store before Docker 27.5, and this is {version}"
            ))
            .hint("use a newer engine, or turn `containerd-snapshotter` off in its daemon.json");
    }
    error
}

fn unusable(base: &str) -> String {
    format!("cannot use its base {base}")
}
