//! Decides from the flags, the variables, the job file and the edition whether a job has timed gradings.

use std::time::Duration;

use super::{Experiment, TimedGradings};
use crate::error::{Error, Result};

const USUAL_INTERVAL: Duration = Duration::from_secs(1800);
/// The start of the names of their variables.
const VARIABLES: &str = "HB_PROCESS_REWARD";

/// What the sources of settings have said of them so far.
#[derive(Default)]
pub(super) struct TimedSettings {
    pub is_on: Option<bool>,
    pub interval: Option<Duration>,
    pub active_budget: Option<Duration>,
}

impl TimedSettings {
    /// `of_edition` is the interval of an edition that has timed gradings. Returns the warnings.
    pub fn settle(&self, experiment: &mut Experiment, of_edition: Option<Duration>) -> Result<Vec<String>> {
        refuse_variables_in_tables(experiment)?;
        let mut warnings = Vec::new();
        if !self.is_on.unwrap_or(of_edition.is_some() && !experiment.verifier.disable) {
            if self.is_on.is_none() && self.interval.or(self.active_budget).is_some() {
                return Err(Error::input(
                    "an interval or an active budget is set, and timed gradings are not switched on",
                )
                .hint("pass --timed-gradings or set HB_PROCESS_REWARD=1; to run without them, set it to 0"));
            }
            return Ok(warnings);
        }
        if experiment.verifier.disable {
            return Err(Error::input("timed gradings are switched on, and verification is disabled")
                .hint("drop --disable-verification, or set HB_PROCESS_REWARD=0"));
        }
        for arm in &experiment.arms {
            if self.active_budget.zip(arm.override_timeout).is_some_and(|(budget, own)| budget != own) {
                warnings
                    .push(format!("the active budget replaces the `override_timeout_sec` of the arm `{}`", arm.name));
            }
        }
        let interval = self.interval.or(of_edition).unwrap_or(USUAL_INTERVAL);
        experiment.timed_gradings = Some(TimedGradings { interval, active_budget: self.active_budget });
        Ok(warnings)
    }
}

/// There they would reach the containers, and switch nothing on.
fn refuse_variables_in_tables(experiment: &Experiment) -> Result<()> {
    let tables = experiment.arms.iter().map(|arm| &arm.env);
    let mut names = tables.chain([&experiment.environment.env, &experiment.verifier.env]).flat_map(|it| it.keys());
    match names.find(|name| name.starts_with(VARIABLES)) {
        Some(name) => Err(Error::input(format!("an `env` table sets {name}, which has no effect in a container")).hint(
            "set it in the environment, or use `timed_gradings`, `grading_interval_sec` and `active_budget_sec` under \
             `lhtb_docker`",
        )),
        None => Ok(()),
    }
}
