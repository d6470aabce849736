//! Tells a wrong checkout by the number and the kinds of its tasks.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::syntax::Field;
use crate::task::{self, Task};

/// What a checkout must look like. A part that is `None` is not checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub tasks: Option<usize>,
    pub offline: Option<usize>,
    pub separate_verifiers: Option<BTreeSet<String>>,
}

impl Shape {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let table = field.table(&["tasks", "offline", "separate_verifiers"])?;
        let count = |field: &Field| field.whole(0..=1_000_000);
        Ok(Self {
            tasks: table.get("tasks", count)?,
            offline: table.get("offline", count)?,
            separate_verifiers: table
                .get("separate_verifiers", |names| Ok(names.list(Field::word)?.into_iter().collect()))?,
        })
    }

    /// Whether the tasks have to be read, and not only counted.
    pub(super) fn needs_files(&self) -> bool {
        self.offline.is_some() || self.separate_verifiers.is_some()
    }

    pub(super) fn check(&self, folders: &[&Path]) -> Result<()> {
        let read = if self.needs_files() { folders } else { &[] };
        let tasks = task::load_all(read.iter().map(|folder| Task::load(folder)))?;
        let mut causes = Vec::new();
        let offline = tasks.iter().filter(|task| task.is_offline()).count();
        for (what, expected, found) in [("tasks", self.tasks, folders.len()), ("offline tasks", self.offline, offline)]
        {
            if let Some(expected) = expected.filter(|expected| *expected != found) {
                causes.push(format!("expected {expected} {what}, found {found}"));
            }
        }
        let separate = tasks.iter().filter(|task| task.has_separate_verifier());
        let separate: BTreeSet<_> = separate.map(|task| task.dir_name.clone()).collect();
        if let Some(expected) = self.separate_verifiers.as_ref().filter(|expected| **expected != separate) {
            let expected = Vec::from_iter(expected);
            let separate = Vec::from_iter(separate);
            causes.push(format!("expected separate verifiers in {expected:?}, found them in {separate:?}"));
        }
        if causes.is_empty() {
            return Ok(());
        }
        Err(Error { causes, ..Error::failed("the tasks do not have the expected shape") }.hint(
            "LHTB's revisions differ: check out the intended one, or pass a job file whose \
             `lhtb_docker.expected_shape` describes yours",
        ))
    }
}
