//! The image of a separate verifier that has a shipped recipe.

use super::log::Log;
use super::named::LOCAL_NAMESPACE;
use super::recipes::{RECIPES, RecipeBuild};
use super::{Image, Source, Store};
use crate::engine::{READER, ToolContainer, shared_as};
use crate::error::{Error, Kind, Result};
use crate::task::{Step, Task};

const TEST_SCRIPT: &str = "/tests/test.sh";

impl Store {
    /// The recipe that stands in for the image that a step's separate verifier names.
    /// `None` means that the verifier is the task's own affair, and its Compose project names the image as usual.
    pub fn verifier_source(&self, task: &Task, step: &Step) -> Option<Source> {
        let declared = step.verifier.separate.as_ref()?.environment.docker_image.as_ref()?;
        let repository = declared.split(':').next()?;
        let (recipe, _) = RECIPES.iter().zip(&self.verifier_names).find(|(recipe, own_name)| {
            repository == format!("{LOCAL_NAMESPACE}{}-verifier", recipe.task) || own_name.as_ref() == Some(declared)
        })?;
        step.test_script()?;
        let base = task.environment.docker_image.clone().filter(|base| base != declared)?;
        Some(Source::Recipe(RecipeBuild { serves: declared.clone(), recipe, base, tests: step.tests_dirs.clone() }))
    }

    pub(super) async fn obtain_verifier(&self, recipe: &RecipeBuild, log: &Log) -> Result<Image> {
        let image = self.obtain_built(&recipe.plan(), log).await?;
        let reader = ToolContainer {
            image: image.id.clone(),
            command: vec![TEST_SCRIPT.to_owned()],
            labels: shared_as(READER),
            ..Default::default()
        };
        let container = self.engine.create_tool_container(&reader).await?;
        let read_mode = |tar: &mut dyn std::io::Read| {
            let mut archive = tar::Archive::new(tar);
            let entry = archive.entries()?.next().transpose()?;
            Ok(entry.map_or(Ok(0), |entry| entry.header().mode())?)
        };
        let mode = self.engine.download(&container, TEST_SCRIPT, read_mode).await;
        self.engine.remove_container(&container).await?;
        match mode {
            Ok(mode) if mode & 0o111 != 0 => Ok(image),
            Err(error) if error.kind != Kind::NotFound => Err(error),
            _ => Err(Error::rejected(format!("{TEST_SCRIPT} is not executable in {}", image.reference))
                .hint("check that `chmod` works in the task's image, and that it has no volume at /tests")),
        }
    }
}
