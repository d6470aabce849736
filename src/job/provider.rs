//! Checks each arm's provider before any trial starts, and records which one it is.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Arm, Experiment};
use crate::error::Error;
use crate::fetch::Progress;
use crate::gateway::ModelSource;
use crate::record::{ArmProviders, Provenance};

/// Returns what is wrong with the address or the key of an arm, by its name. Either way `recorded` has a name for each
/// arm's model afterwards.
pub async fn settle(
    source: &ModelSource,
    experiment: &Experiment,
    recorded: &mut Provenance,
    progress: Progress<'_>,
) -> BTreeMap<String, Error> {
    let (mut endpoints, earlier) = (source.check(experiment).await, recorded.clone());
    let (mut faults, mut warnings) = (BTreeMap::new(), BTreeSet::new());
    for arm in experiment.model_arms() {
        let (address, mut addresses) = (source.address(&arm.name), earlier.providers_of(&arm.name).to_vec());
        let mut listed = Vec::new();
        match endpoints.remove(&arm.name).transpose() {
            Ok(endpoint) => {
                listed.extend(endpoint.into_iter().flat_map(|endpoint| endpoint.models));
                warnings.extend(addresses.last().filter(|last| **last != address).map(|last| {
                    format!(
                        "the job has used the provider {last} and now uses {address}; reports list that as a departure"
                    )
                }));
                put_last(&mut addresses, &address);
                put_last(&mut recorded.providers, &address);
            }
            Err(fault) => drop(faults.insert(arm.name.clone(), fault)),
        }
        let request_model = arm.request_model(name_so_far(arm, &earlier), &listed).to_owned();
        recorded.request_models.insert(arm.model_name.clone().unwrap_or_default(), request_model.clone());
        recorded.arm_providers.insert(arm.name.clone(), ArmProviders { addresses, request_model });
    }
    warnings.iter().for_each(|warning| progress(&format!("warning: {warning}")));
    faults
}

fn put_last(addresses: &mut Vec<String>, address: &str) {
    addresses.retain(|earlier| earlier != address);
    addresses.push(address.to_owned());
}

/// What the arm's requests have called its model, or would call it by default.
fn name_so_far<'a>(arm: &'a Arm, recorded: &'a Provenance) -> &'a str {
    if let Some(own) = recorded.arm_providers.get(&arm.name) {
        return &own.request_model;
    }
    let of_job = arm.model_name.as_ref().and_then(|given| recorded.request_models.get(given));
    let usual = if recorded.predates_request_models() { arm.model() } else { arm.usual_request_model() };
    of_job.filter(|_| recorded.arm_providers.is_empty()).map(String::as_str).or(usual).unwrap_or_default()
}
