//! Notes on settings that have no effect, or not the one that was meant.

use std::collections::BTreeSet;

use super::{Arm, Experiment, Host, Pricing, TaskRef, host, var};

pub(super) fn notes(experiment: &Experiment, unfiltered: &[TaskRef], host: &Host) -> Vec<String> {
    let mut notes = Vec::new();
    if host::setting(&host.vars, var::RUNNER_RESTARTS).is_some_and(|restarts| restarts != "0") {
        notes.push(
            "RUNNER_RESTARTS has no effect: if the runner dies, its trials wait in their containers, and \
             `lhtb-docker resume JOB` goes on from there"
                .to_owned(),
        );
    }
    let is_task = |name: &String| unfiltered.iter().chain(&experiment.tasks).any(|t| t.name() == *name);
    for name in experiment.spared_commands.keys().filter(|name| !is_task(name)) {
        notes.push(format!("`lhtb_docker.spared_commands` names `{name}`, which is no task of this job"));
    }
    let is_used = |model: &String| experiment.arms.iter().any(|arm| Pricing::names(arm).any(|name| name == model));
    for model in experiment.prices.keys().filter(|model| !is_used(model)) {
        notes.push(format!("`lhtb_docker.prices` has a price for `{model}`, which no arm of this job uses"));
    }
    for model in BTreeSet::from_iter(experiment.model_arms().filter_map(|arm| lacking_tiers(experiment, arm, host))) {
        notes.push(format!(
            "`lhtb_docker.prices` has one price for `{model}`, which costs more with a long context: give it `tiers`, \
             or remove it to use the built-in price"
        ));
    }
    notes
}

/// The arm's model, if the job's price for it is flat and the built-in one rises with the context.
fn lacking_tiers<'a>(experiment: &Experiment, arm: &'a Arm, host: &Host) -> Option<&'a str> {
    let pricing = Pricing::new(experiment, arm);
    let (built_in, _) = pricing.built_in(&arm.provider_host(host), None)?;
    let rises = built_in.tiers.iter().any(|tier| tier.above_input_tokens > 0);
    let is_flat = pricing.of_job.is_some_and(|price| price.tiers.is_empty());
    if rises && is_flat { arm.model_name.as_deref() } else { None }
}
