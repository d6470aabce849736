//! What flags and job files add to an experiment that has begun: attempts, tasks, arms and prices, and nothing else.

use std::collections::BTreeMap;
use std::path::Path;

use super::draft::Draft;
use super::identity::{ArmIdentity, counterparts};
use super::selection::{self, Found};
use super::skills::find_skills;
use super::source::Source;
use super::{Arm, Downloads, Experiment, Host, Overrides, Price, Pricing, TaskRef, arm_checks, arm_names, provider};
use crate::error::{Context, Error, Result};

/// The settings of a job file that an amendment takes.
const GROWING: [&str; 6] = ["arms", "tasks", "n_attempts", "prices", "expected_shape", "scripted_model"];

pub struct Additions {
    /// The present one, with the new attempts, arms and prices. Its tasks are as they were, and new arms lack providers.
    pub experiment: Experiment,
    /// All that were named, also those that the job has.
    pub tasks: Vec<TaskRef>,
    pub warnings: Vec<String>,
}

impl Additions {
    /// Variables such as `MODEL_NAME` do not count, because they could make a new arm equal to an old one.
    pub fn read(
        present: &Experiment,
        job: &Path,
        flags: &Overrides,
        host: &Host,
        downloads: &dyn Downloads,
    ) -> Result<Self> {
        let mut draft = Draft::new(host);
        draft.experiment.n_attempts = present.n_attempts;
        draft.overlay_files(&flags.job_files)?;
        draft.experiment.n_attempts = draft.experiment.n_attempts.max(present.n_attempts);
        draft.apply(&flags.job)?;
        let Draft { experiment: mut given, mut sources, mut warnings, instruction_files, timed, .. } = draft;
        timed.settle(&mut given, None)?;
        find_skills(&mut given.arms, host, downloads)?;
        given.extra_instructions.splice(..0, instruction_files);
        given.refer_to_host_secrets(host);
        refuse_other_settings(present, &given)?;

        let mut experiment = Experiment { n_attempts: given.n_attempts, ..present.clone() };
        correct_prices(&mut experiment, given.prices);
        if !present.calls_model() {
            experiment.scripted_model = given.scripted_model.or(experiment.scripted_model);
        }
        add_arms(&mut experiment, given.arms, host)?;

        if !flags.paths.is_empty() {
            sources = Source::of_flags(flags, host)?;
        }
        if sources.is_empty() {
            return Ok(Self { experiment, tasks: Vec::new(), warnings });
        }
        let found = Found::in_sources(sources, host, downloads, job)?;
        let selection = found.select(flags)?;
        selection::fetch(&selection.tasks, downloads)?;
        experiment.datasets.extend(found.datasets.into_iter().filter(|dataset| !present.datasets.contains(dataset)));
        warnings.extend(selection.warnings);
        Ok(Self { experiment, tasks: selection.tasks, warnings })
    }
}

fn correct_prices(experiment: &mut Experiment, given: BTreeMap<String, Price>) {
    for model in given.keys() {
        // An old price under a longer name of the model would still win.
        for names in experiment.arms.iter().map(|arm| Vec::from_iter(Pricing::names(arm))) {
            let place = names.iter().position(|name| name == model).unwrap_or(0);
            experiment.prices.retain(|name, _| !names[..place].contains(&name.as_str()));
        }
    }
    experiment.prices.extend(given);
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
            .hint("remove it: an amendment takes only attempts, tasks, arms and prices")),
        None => Ok(()),
    }
}

/// A new arm that names no model or no time takes those on which the present arms agree.
fn add_arms(experiment: &mut Experiment, mut given: Vec<Arm>, host: &Host) -> Result<()> {
    let present = experiment.arms.clone();
    let is_scripted = experiment.scripted_model.is_some();
    let model = common(present.iter().filter(|arm| arm.agent.calls_model()).map(|arm| arm.model_name.clone()));
    let time = common(present.iter().map(|arm| arm.override_timeout));
    let keys = provider::keys(&[present.as_slice(), &given].concat(), host);
    for arm in &mut given {
        if arm.agent.calls_model() {
            arm.model_name = arm.model_name.take().or(model.clone().flatten());
        }
        arm.override_timeout = arm.override_timeout.or(time.flatten());
        arm_checks::check(arm, is_scripted, host, &keys).context(|| "a new arm cannot run")?;
    }
    let identity = |arm| ArmIdentity { arm, addresses: addresses(arm, host) };
    let known =
        counterparts(&Vec::from_iter(given.iter().map(identity)), &Vec::from_iter(present.iter().map(identity)));
    for (arm, known) in given.into_iter().zip(known) {
        let is_named_otherwise = |index: usize| !arm.name.is_empty() && arm.name != present[index].name;
        let has_namesake = present.iter().any(|other| other.name == arm.name && other.is_like(&arm));
        if !has_namesake && known.is_none_or(is_named_otherwise) {
            experiment.arms.push(arm);
        }
    }
    arm_names::assign_names(&mut experiment.arms)
}

/// As the job file writes it and as it is used. Arms at a variable are also known by the name of their key.
fn addresses(arm: &Arm, host: &Host) -> Vec<String> {
    let mut alone = Experiment { arms: vec![arm.clone()], ..Experiment::default() };
    if arm.base_url.is_none() {
        alone.choose_providers(host);
    }
    let used = alone.arms[0].address(host).ok().map(|address| address.base_url);
    let is_at_variable = alone.arms[0].provider.as_ref().is_some_and(|provider| provider.url_variable.is_some());
    let of_variable = is_at_variable.then(|| arm.key_name(host).to_owned());
    [arm.base_url.clone(), used, of_variable].into_iter().flatten().collect()
}

fn common<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}
