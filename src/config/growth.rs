//! What flags and job files add to an experiment that has begun: attempts, tasks and arms, and nothing else.

use super::job_file::Draft;
use super::load::refer_to_host_secrets;
use super::selection::{self, Source};
use super::{Arm, Experiment, Host, Overrides, TaskRef, arms, provider};
use crate::error::{Context, Error, Result};

/// The settings of a job file that an amendment takes.
const GROWING: [&str; 6] = ["arms", "tasks", "n_attempts", "prices", "expected_shape", "scripted_model"];

pub struct Additions {
    /// The present one, with the new attempts, arms and prices. Its tasks are as they were.
    pub experiment: Experiment,
    /// All that were named, also those that the job has.
    pub tasks: Vec<TaskRef>,
    pub warnings: Vec<String>,
}

impl Additions {
    /// Variables such as `MODEL_NAME` do not count, because they could make a new arm equal to an old one.
    pub fn read(present: &Experiment, flags: &Overrides, host: &Host) -> Result<Self> {
        let mut draft = Draft::new(host);
        draft.experiment.n_attempts = present.n_attempts;
        draft.overlay_files(&flags.job_files)?;
        draft.experiment.n_attempts = draft.experiment.n_attempts.max(present.n_attempts);
        draft.apply(&flags.job)?;
        let Draft { experiment: mut given, mut sources, mut warnings, instruction_files, .. } = draft;
        given.extra_instructions.splice(..0, instruction_files);
        refer_to_host_secrets(&mut given, host);
        refuse_other_settings(present, &given)?;

        let mut experiment = Experiment { n_attempts: given.n_attempts, ..present.clone() };
        experiment.prices = given.prices.into_iter().chain(present.prices.clone()).collect();
        if !present.calls_model() {
            experiment.scripted_model = given.scripted_model.or(experiment.scripted_model);
        }
        add_arms(&mut experiment, given.arms, host)?;

        if !flags.paths.is_empty() {
            sources = flags.paths.iter().map(|path| Source::at(path)).collect();
        }
        let selection = (!sources.is_empty()).then(|| selection::select(&sources, flags, host)).transpose()?;
        warnings.extend(selection.iter().flat_map(|selection| selection.warnings.clone()));
        Ok(Self { experiment, tasks: selection.map(|selection| selection.tasks).unwrap_or_default(), warnings })
    }
}

fn refuse_other_settings(present: &Experiment, given: &Experiment) -> Result<()> {
    if given.n_attempts < present.n_attempts {
        let message = format!("-k {} is less than the job's {} attempts", given.n_attempts, present.n_attempts);
        return Err(Error::input(message).hint("give the number that each task is to have in all"));
    }
    let stated = Experiment::default().differences(given);
    let is_fixed = |name: &&String| !GROWING.iter().any(|growing| name.starts_with(growing));
    match present.differences(given).iter().filter(is_fixed).find(|name| stated.contains(name)) {
        Some(name) => Err(Error::input(format!("the job file sets `{name}`, and the job has another value"))
            .hint("remove it: an amendment adds only attempts, tasks and arms")),
        None => Ok(()),
    }
}

/// A new arm that names no model or no time takes those on which the present arms agree.
fn add_arms(experiment: &mut Experiment, given: Vec<Arm>, host: &Host) -> Result<()> {
    let (present, is_scripted) = (experiment.arms.clone(), experiment.scripted_model.is_some());
    let model = common(present.iter().filter(|arm| arm.agent.calls_model()).map(|arm| arm.model_name.clone()));
    let time = common(present.iter().map(|arm| arm.override_timeout));
    let keys = provider::keys(&[present.as_slice(), &given].concat(), host);
    for mut arm in given {
        if arm.agent.calls_model() {
            arm.model_name = arm.model_name.or(model.clone().flatten());
        }
        arm.override_timeout = arm.override_timeout.or(time.flatten());
        arms::check(&mut arm, is_scripted, host, &keys).context(|| "a new arm cannot run")?;
        let is_known = |known: &Arm| {
            let has_other_provider =
                known.base_url.is_some() && arm.base_url.is_some() && known.base_url != arm.base_url;
            known.is_like(&arm) && (arm.name == known.name || (arm.name.is_empty() && !has_other_provider))
        };
        if !present.iter().any(is_known) {
            experiment.arms.push(arm);
        }
    }
    arms::assign_names(&mut experiment.arms)
}

fn common<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|other| other == *first))
}
