//! A job's images. The first trial of a task settles them, and every later trial and runner gets the same.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use futures::future::try_join_all;

use super::images::{Wanted, is_image_of_verifier, wanted};
use crate::config::{Experiment, Host};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::image::{DEMO_BASE, Image, Source, Store};
use crate::record::{ImageRecord, TaskImages};
use crate::task::Task;

pub struct PinnedImages {
    engine: Engine,
    pub store: Store,
    /// Whether a new build from the same inputs may stand in for one that is gone.
    pub accepts_rebuilds: bool,
    by_task: Mutex<BTreeMap<String, TaskImages>>,
}

impl PinnedImages {
    pub fn new(engine: &Engine, store: Store, recorded: BTreeMap<String, TaskImages>) -> Self {
        Self { engine: engine.clone(), store, accepts_rebuilds: true, by_task: Mutex::new(recorded) }
    }

    pub fn recorded(&self) -> BTreeMap<String, TaskImages> {
        self.by_task.lock().unwrap().clone()
    }

    /// Separate verifiers' included, so that a build which fails does so before the agent is paid.
    pub async fn of_task(&self, experiment: &Experiment, host: &Host, task: &Task, log: &Path) -> Result<TaskImages> {
        let wanted = wanted(&self.store, experiment, host, task)?;
        let images = try_join_all(wanted.iter().map(|wanted| self.image(task, wanted, log))).await?;
        Ok(wanted.into_iter().map(|wanted| wanted.key).zip(images).collect())
    }

    /// The job has settled others under their keys.
    pub async fn of_earlier_verifiers(
        &self,
        experiment: &Experiment,
        host: &Host,
        task: &Task,
        log: &Path,
    ) -> Result<TaskImages> {
        let mut wanted = wanted(&self.store, experiment, host, task)?;
        wanted.retain(|wanted| is_image_of_verifier(&wanted.key));
        let images = try_join_all(wanted.iter().map(|wanted| self.obtain(wanted, log))).await?;
        Ok(wanted.into_iter().map(|wanted| wanted.key).zip(images).collect())
    }

    async fn obtain(&self, wanted: &Wanted, log: &Path) -> Result<ImageRecord> {
        let image = self.store.obtain(&wanted.source, log, wanted.timeout).await?;
        let built = is_demo_base(&wanted.source) || !matches!(&wanted.source, Source::Named(_));
        let Image { id, reference, digest, content, inputs } = image;
        Ok(ImageRecord { id, reference, digest, built, content: Some(content), inputs })
    }

    async fn image(&self, task: &Task, wanted: &Wanted, log: &Path) -> Result<ImageRecord> {
        let by_task = || self.by_task.lock().unwrap();
        let recorded = by_task().get(&task.dir_name).and_then(|images| images.get(&wanted.key)).cloned();
        if let Some(recorded) = &recorded
            && self.engine.image(&recorded.id).await?.is_some()
        {
            return Ok(recorded.clone());
        }
        let image = self.obtain(wanted, log).await?;
        let Some(recorded) = recorded else {
            let mut by_task = by_task();
            let of_task = by_task.entry(task.dir_name.clone()).or_default();
            return Ok(of_task.entry(wanted.key.clone()).or_insert(image).clone());
        };
        // The demo's base is unpacked from pinned packages, so two of it differ only in their files' times.
        let accepts_rebuild = self.accepts_rebuilds || is_demo_base(&wanted.source);
        if image.has_same_content(&recorded) || (accepts_rebuild && image.is_same_as(&recorded)) {
            return Ok(image);
        }
        let facts = self.engine.new_image(&image.id).await?;
        if self.store.is_image(&facts, Some(&recorded.id), recorded.content.as_deref()).await? {
            return Ok(image);
        }
        if image.is_same_as(&recorded) {
            let message = format!(
                "the build of {} that {} began on is gone, and a new one differs",
                wanted.source, task.dir_name
            );
            return Err(
                Error::input(message).hint("put the first image back, or run `lhtb-docker amend JOB --rebuild`")
            );
        }
        let before = recorded.identity();
        let now = image.identity();
        let message = format!("this job began with {} as {before}, which is now {now}", wanted.source);
        Err(Error::input(message).hint("put the first image back into the engine, or start a new job"))
    }
}

fn is_demo_base(source: &Source) -> bool {
    matches!(source, Source::Named(name) if name == DEMO_BASE)
}
