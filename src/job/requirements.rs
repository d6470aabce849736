//! Holds a job's tasks to what this engine can do, before any of them starts.

use futures::future::join_all;

use super::Request;
use crate::compose::{CheckedProject, FILE_NAME, ImageSource};
use crate::engine::{Engine, Features};
use crate::error::{Context, Result};
use crate::image::{Source, Store};
use crate::runtime::Warden;
use crate::sandbox::docker::check_binds;
use crate::task::{self, Task};

const SUMMARY: &str = "cannot run on this engine";

impl Request {
    /// Whether a task has what only some engines can build or run: heredocs, a runtime or CDI devices.
    pub fn depends_on_engine(&self) -> bool {
        self.tasks.iter().any(|task| {
            let projects = self.readable_projects(task);
            check_features(&projects, &Features::default()).is_err() || builds(&projects).any(|it| it.has_heredocs())
        })
    }

    /// Fails, naming every task whose runtime or CDI devices the engine lacks.
    pub fn check_features(&self, engine: &Engine) -> Result<()> {
        let check = |task: &Task| {
            check_features(&self.readable_projects(task), &engine.info.features).context(|| cannot_run(task))
        };
        task::refuse_all(self.tasks.iter().filter_map(|task| check(task).err()).collect(), SUMMARY)
    }

    /// The same, and every task whose heredocs it cannot build. Changes nothing.
    pub async fn check_features_and_heredocs(&self, engine: &Engine) -> Result<()> {
        let store = &Store::new(engine, &self.host)?;
        let checks = self.tasks.iter().map(|task| async move {
            let projects = self.readable_projects(task);
            check_features(&projects, &engine.info.features).context(|| cannot_run(task))?;
            for source in Vec::from_iter(builds(&projects)) {
                store.check_heredocs(&source).await.context(|| cannot_run(task))?;
            }
            Ok(())
        });
        task::refuse_all(join_all(checks).await.into_iter().filter_map(Result::err).collect(), SUMMARY)
    }

    /// Fails if a task binds files that an engine on another machine does not see.
    pub async fn check_binds(&self, engine: &Engine, warden: &Warden) -> Result<()> {
        if engine.info.is_local {
            return Ok(());
        }
        for task in &self.tasks {
            for project in self.readable_projects(task) {
                check_binds(engine, warden, &project)
                    .await
                    .context(|| format!("the task {} cannot run", task.dir_name))?;
            }
        }
        Ok(())
    }
}

fn check_features(projects: &[CheckedProject], features: &Features) -> Result<()> {
    let mut services = projects.iter().flat_map(|project| &project.definition().services);
    let outcome = services.try_for_each(|(name, service)| features.check(name, service));
    outcome.context(|| format!("the engine lacks what its {FILE_NAME} asks for"))
}

fn builds(projects: &[CheckedProject]) -> impl Iterator<Item = Source> {
    let sources = projects.iter().flat_map(|it| it.start_order().into_iter().map(|service| it.image_source(service)));
    sources.filter_map(|source| match source {
        ImageSource::Build(build) => Some(Source::Build(build.clone())),
        ImageSource::Name(_) => None,
    })
}

fn cannot_run(task: &Task) -> String {
    format!("the task {} cannot run", task.dir.display())
}
