//! Checks each arm's provider before any trial starts, and records which one it is.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Arm, Experiment, Host};
use crate::error::Error;
use crate::fetch::Progress;
use crate::gateway::{ModelSource, present_address};
use crate::record::{ArmProviders, Provenance};

/// Returns what is wrong with the address or the key of an arm, by its name. Either way `recorded` has a name for each
/// arm's model afterwards.
pub async fn settle(
    source: &ModelSource,
    experiment: &Experiment,
    host: &Host,
    recorded: &mut Provenance,
    progress: Progress<'_>,
) -> BTreeMap<String, Error> {
    let mut endpoints = source.check(experiment).await;
    let mut faults = BTreeMap::new();
    let mut warnings = BTreeSet::new();
    for arm in experiment.model_arms() {
        if experiment.scripted_model.is_none() {
            warnings.extend(arm.provider_warning(host));
        }
        let usual = arm.usual_request_model().unwrap_or_default().to_owned();
        let unused = ArmProviders { addresses: Vec::new(), request_model: usual };
        let used = recorded.arm_providers.entry(arm.name.clone()).or_insert(unused);
        let listed = match endpoints.remove(&arm.name).transpose() {
            Ok(endpoint) => endpoint.map(|endpoint| endpoint.models).unwrap_or_default(),
            Err(fault) => {
                faults.insert(arm.name.clone(), fault);
                continue;
            }
        };
        let address = source.address(&arm.name);
        if let Some(last) = used.addresses.last().filter(|last| **last != address) {
            warnings.insert(format!(
                "the job has used the provider {last} and now uses {address}; reports list that as a departure"
            ));
        }
        used.addresses.retain(|earlier| *earlier != address);
        used.addresses.push(address);
        used.request_model = arm.request_model(&used.request_model, &listed).to_owned();
    }
    warnings.iter().for_each(|warning| progress(&format!("warning: {warning}")));
    faults
}

/// Keeps `arm` at its written address if it has `used` that last, though a variable would now replace it.
pub fn stay_with_provider(arm: &mut Arm, used: &[String], host: &Host) {
    if let Some(staying) = arm.at_written_address(host)
        && present_address(&staying, host).is_ok_and(|address| Some(&address) == used.last())
    {
        *arm = staying;
    }
}
