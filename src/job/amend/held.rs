//! Lets go of what a job holds: the value of a variable, or the builds of its images.

use super::draft::Amending;
use crate::error::{Error, Result};
use crate::record::{Fate, HeldValue};
use crate::syntax::keys::near_miss;

impl Amending {
    /// The next runner records what the variable is then, and it holds from there on.
    pub(super) fn release_variable(&mut self, name: &str) -> Result<()> {
        let Some(first) = self.plan.variables.remove(name) else {
            let held = Vec::from_iter(self.plan.variables.keys().map(String::as_str));
            let hint = match near_miss(name, &held) {
                Some(near) => format!("did you mean {near}?"),
                None => "`variables` in the job's plan.json lists those that it holds".to_owned(),
            };
            return Err(Error::input(format!("the job holds no variable {name:?}")).hint(hint));
        };
        let was = if matches!(first, HeldValue::Digest(_)) { "another secret".to_owned() } else { first.words() };
        let trials = self.plan.trials.clone();
        self.note(format!("take a new value of {name}, which was {was}"), trials.iter().map(|it| (it, Fate::Kept)))
    }

    pub(super) fn release_builds(&mut self) -> Result<()> {
        let mut trials = self.plan.trials.clone();
        trials.retain(|trial| self.plan.images.get(&trial.task).is_some_and(|all| all.values().any(|it| it.built)));
        if trials.is_empty() {
            return Ok(());
        }
        for images in self.plan.images.values_mut() {
            images.retain(|_, image| !image.built);
        }
        self.note("take new builds of the images that are gone".to_owned(), trials.iter().map(|it| (it, Fate::Kept)))
    }
}
