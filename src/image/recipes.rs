//! The two verifier images that LoopX's copy of LHTB names, and that no registry has.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::context::{Files, Plan};
use super::dockerfile;

#[derive(Debug, PartialEq)]
pub(super) struct Recipe {
    pub task: &'static str,
    dockerfile: &'static str,
}

/// In the order of `Store::verifier_names`.
pub(super) static RECIPES: [Recipe; 2] = [
    Recipe {
        task: "langchain-version-migration",
        dockerfile: include_str!("../../verifier-images/langchain-version-migration.Dockerfile"),
    },
    Recipe {
        task: "nbody-accel-iterative",
        dockerfile: include_str!("../../verifier-images/nbody-accel-iterative.Dockerfile"),
    },
];

/// A recipe, applied to one task.
#[derive(Clone, Debug, PartialEq)]
pub struct RecipeBuild {
    /// The name that the task declares.
    pub serves: String,
    pub(super) recipe: &'static Recipe,
    pub(super) base: String,
    pub(super) tests: Vec<PathBuf>,
}

impl RecipeBuild {
    pub(super) fn plan(&self) -> Plan {
        let args = BTreeMap::from([("BASE".to_owned(), self.base.clone())]);
        Plan {
            repository: format!("lhtb-docker/{}-verifier", self.recipe.task),
            dockerfile: self.recipe.dockerfile.to_owned(),
            needs: dockerfile::needs(self.recipe.dockerfile, &args, None),
            args,
            target: None,
            network: None,
            files: Files::Tests(self.tests.clone()),
        }
    }
}
