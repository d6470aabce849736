//! Holds the host's variables that a job's containers read.

use std::collections::{BTreeMap, BTreeSet};

use super::Request;
use crate::compose::FILE_NAME;
use crate::config::{REHEARSAL_KEY, digest, is_secret_variable};
use crate::error::{Error, Result};
use crate::record::{HeldValue, HeldVariables};
use crate::task::Task;

/// They describe the machine, and must follow a job to another. So do those whose name ends in `_PROXY`.
const OF_MACHINE: [&str; 6] = ["HOME", "PWD", "USER", "PATH", "TMPDIR", "HOSTNAME"];

/// What a variable is now.
struct Reading {
    value: Option<String>,
    is_secret: bool,
}

impl Reading {
    fn held(self) -> HeldValue {
        match self.value {
            None => HeldValue::Unset,
            Some(value) if self.is_secret && !value.is_empty() && value != REHEARSAL_KEY => {
                HeldValue::Digest(digest(&value))
            }
            Some(value) => HeldValue::Value(value),
        }
    }
}

impl Request {
    /// Gives each variable that is not set the value that the job holds.
    pub(super) fn fill_in_variables(&mut self) {
        for (name, held) in &self.variables {
            if let HeldValue::Value(value) = held {
                self.host.vars.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
    }

    /// Keeps the first value of each variable that the wanted tasks read, or fails by its name. Returns warnings.
    pub(super) fn hold_variables(&mut self, is_wanted: impl Fn(&Task) -> bool) -> Result<Vec<String>> {
        self.fill_in_variables();
        let mut warnings = Vec::new();
        for (name, _) in self.variables.iter().filter(|(_, held)| **held == HeldValue::Unset) {
            if self.host.vars.remove(name).is_some() {
                warnings.push(format!("{name} was not set when the job began, so its tasks do not get it"));
            }
        }
        let tasks = Vec::from_iter(self.tasks.iter().filter(|task| is_wanted(task)).cloned());
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let mut changed = BTreeMap::new();
        for (name, now) in self.readings(&tasks) {
            match self.variables.get(&name) {
                Some(first) if first.is(now.value.as_deref()) => {}
                Some(first) => {
                    let cause = format!("{name} was {}, and is now {}", first.words(), now.held().words());
                    changed.insert(name, cause);
                }
                None => {
                    self.variables.insert(name, now.held());
                }
            }
        }
        if changed.is_empty() {
            return Ok(warnings);
        }
        let names = Vec::from_iter(changed.keys().map(String::as_str));
        let refusal = Error::input(format!("the job began with another value of {}", names.join(", "))).hint(format!(
            "set it as it was, or take the new value with `lhtb-docker amend JOB --variable {}`",
            names.join(" --variable ")
        ));
        Err(Error { causes: changed.into_values().collect(), ..refusal })
    }

    /// What a job that began now would hold.
    pub(super) fn present_variables(&self) -> HeldVariables {
        self.readings(&self.tasks).into_iter().map(|(name, now)| (name, now.held())).collect()
    }

    fn readings(&self, tasks: &[Task]) -> BTreeMap<String, Reading> {
        let mut readings = BTreeMap::new();
        // A resume takes each from the variable of its name, which can hold only one value.
        for (key, values) in self.experiment.secret_literals() {
            readings.insert(key, Reading { value: Some(Vec::from_iter(values).join("\n")), is_secret: true });
        }
        for (name, keys) in self.read_variables(tasks) {
            let value = self.host.vars.get(&name).cloned();
            let is_secret = value.as_ref().is_some_and(|value| keys.iter().any(|key| is_secret_variable(key, value)));
            if value.is_some() || !readings.contains_key(&name) {
                readings.insert(name, Reading { value, is_secret });
            }
        }
        readings.retain(|name, _| !OF_MACHINE.contains(&name.as_str()) && !name.to_uppercase().ends_with("_PROXY"));
        readings
    }

    /// Each variable that is read, set or not, with its own name and the keys that it fills.
    pub(super) fn read_variables(&self, tasks: &[Task]) -> BTreeMap<String, BTreeSet<String>> {
        let mut variables = self.experiment.referenced_variables(tasks);
        for task in tasks.iter().filter(|task| self.has_compose_file(task)) {
            for project in self.readable_projects(task) {
                for name in project.looked_up_variables() {
                    variables.entry(name.clone()).or_default();
                }
            }
        }
        for (name, keys) in &mut variables {
            keys.insert(name.clone());
        }
        variables
    }

    fn has_compose_file(&self, task: &Task) -> bool {
        let of_verifiers = task.steps.iter().flat_map(|step| step.tests_dirs.clone());
        let has_own = of_verifiers.chain([task.environment_dir()]).any(|folder| folder.join(FILE_NAME).exists());
        has_own || !self.experiment.environment.extra_docker_compose.is_empty()
    }
}
