//! Which images a trial starts containers from, and having those of a whole job ready before it starts.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;

use super::Blueprint;
use crate::compose::ImageSource;
use crate::config::{Experiment, Host, Templates};
use crate::error::{Context, Result};
use crate::fetch::{Cache, Progress, short_hash};
use crate::image::{Check, Source, Status, Store};
use crate::task::{MAIN_SERVICE, Step, Task};

const PARALLEL_BUILDS: usize = 4;

/// The image of one service of a trial.
pub struct Wanted {
    /// See [`key`].
    pub key: String,
    pub source: Source,
    pub timeout: Duration,
}

/// An image of a job, however many services use it.
pub struct JobImage {
    pub source: Source,
    /// The names of their folders; never empty.
    pub tasks: Vec<String>,
    timeout: Duration,
}

/// What a trial's records call a service of the agent's project, or of a step's separate verifier.
pub fn key(verifier_of: Option<&Step>, service: &str) -> String {
    match verifier_of.map(|step| &step.name) {
        None => service.to_owned(),
        Some(None) => format!("verifier/{service}"),
        Some(Some(step)) => format!("verifier/{step}/{service}"),
    }
}

pub fn is_image_of_verifier(key: &str) -> bool {
    key.starts_with("verifier/")
}

pub fn wanted(store: &Store, experiment: &Experiment, host: &Host, task: &Task) -> Result<Vec<Wanted>> {
    let templates = Templates::Strict(&host.vars);
    // Calling a model changes a project's networks, not its images.
    let mut blueprints = vec![(None, Blueprint::agent(task, experiment, host, false, templates)?)];
    for step in task.steps.iter().filter(|step| step.verifier.separate.is_some() && !experiment.verifier.disable) {
        blueprints.push((Some(step), Blueprint::verifier(task, step, experiment, host, templates)?));
    }
    let mut images = Vec::new();
    for (verifier_of, Blueprint { project, .. }) in &blueprints {
        for service in project.definition().services.keys() {
            let recipe = verifier_of.filter(|_| service == MAIN_SERVICE).and_then(|it| store.verifier_source(task, it));
            let source = recipe.unwrap_or_else(|| match project.image_source(service) {
                ImageSource::Name(name) => Source::Named(name.to_owned()),
                ImageSource::Build(build) => Source::Build(build.clone()),
            });
            images.push(Wanted { key: key(*verifier_of, service), source, timeout: experiment.build_timeout(task) });
        }
    }
    Ok(images)
}

/// Every image that `tasks` want, once each, in the order of their first use.
pub fn of_job(store: &Store, experiment: &Experiment, host: &Host, tasks: &[Task]) -> Result<Vec<JobImage>> {
    let mut images: Vec<JobImage> = Vec::new();
    for task in tasks {
        let name = &task.dir_name;
        let of_task = wanted(store, experiment, host, task).context(|| format!("cannot tell the images of {name}"))?;
        for Wanted { source, timeout, .. } in of_task {
            match images.iter_mut().find(|image| image.source == source) {
                None => images.push(JobImage { source, tasks: vec![name.clone()], timeout }),
                Some(image) => {
                    image.timeout = image.timeout.max(timeout);
                    if !image.tasks.contains(name) {
                        image.tasks.push(name.clone());
                    }
                }
            }
        }
    }
    Ok(images)
}

/// One outcome for each image, in order. Changes nothing.
pub async fn check_all(store: &Store, images: &[JobImage]) -> Vec<Result<Check>> {
    join_all(images.iter().map(|image| store.check(&image.source))).await
}

/// Pulls and builds what is missing, a few at a time. One outcome for each image, in order; a good one is `Present`.
pub async fn obtain_all(store: &Store, images: &[JobImage], progress: Progress<'_>) -> Vec<Result<Check>> {
    let checks = check_all(store, images).await;
    let work: Vec<_> = images.iter().zip(checks).map(|(image, check)| obtain(store, image, check, progress)).collect();
    futures::stream::iter(work).buffered(PARALLEL_BUILDS).collect().await
}

/// Takes out of `images` those that only need pulling, and that none of the `first` tasks wants. A build is never left
/// for later: it may fail, and it would take the agents' CPUs.
pub async fn take_later_pulls(store: &Store, images: &mut Vec<JobImage>, first: &[Task]) -> Vec<JobImage> {
    let checks = check_all(store, images).await;
    let mut later = Vec::new();
    for (image, check) in std::mem::take(images).into_iter().zip(checks) {
        let is_to_pull = check.is_ok_and(|it| matches!(it.status, Status::WillPull));
        let is_wanted_first = first.iter().any(|task| image.tasks.contains(&task.dir_name));
        if is_to_pull && !is_wanted_first {
            later.push(image);
        } else {
            images.push(image);
        }
    }
    later
}

/// One at a time, in order. A trial whose image could not be had here tries again, and reports that.
pub async fn pull_ahead(store: Store, images: Vec<JobImage>) {
    for image in images {
        if let Err(error) = obtain(&store, &image, store.check(&image.source).await, &|_| {}).await {
            tracing::debug!(%error, "an image was not pulled ahead");
        }
    }
}

async fn obtain(store: &Store, image: &JobImage, check: Result<Check>, progress: Progress<'_>) -> Result<Check> {
    let JobImage { source, tasks, timeout } = image;
    let log = Cache::open()?.logs().join(format!("{}-{}.log", tasks[0], short_hash([source.to_string()])));
    // After a problem we still try: an engine can pull through a mirror that it cannot ask.
    match check.as_ref().map(|check| &check.status) {
        Ok(Status::WillPull) => progress(&format!("pulling {source}")),
        Ok(Status::WillBuild) => progress(&format!("building {source}; log: {}", log.display())),
        Ok(Status::Present(_)) | Err(_) => {}
    }
    let status = Status::Present(store.obtain(source, &log, *timeout).await?);
    Ok(Check { status, warnings: check.map(|check| check.warnings).unwrap_or_default() })
}
