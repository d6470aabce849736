//! Checks a job's provider before any trial starts, and records which one it is.

use std::collections::BTreeMap;

use crate::agent;
use crate::config::Experiment;
use crate::error::Result;
use crate::fetch::Progress;
use crate::gateway::ModelSource;
use crate::record::Provenance;

/// Fails if the address or the key is wrong. Either way `recorded` has a name for each model afterwards.
pub async fn settle(
    source: &ModelSource,
    experiment: &Experiment,
    recorded: &mut Provenance,
    progress: Progress<'_>,
) -> Result<()> {
    let endpoints = source.check(&agent::wire_formats(&experiment.arms)).await;
    let listed = endpoints.iter().flatten().flat_map(|endpoint| endpoint.models.clone());
    recorded.request_models = request_models(experiment, recorded, &Vec::from_iter(listed));
    endpoints?;
    let address = source.address();
    if let Some(earlier) = recorded.providers.last().filter(|earlier| **earlier != address) {
        progress(&format!(
            "warning: the job has used the provider {earlier} and now uses {address}; reports list that as a departure"
        ));
    }
    recorded.providers.retain(|earlier| *earlier != address);
    recorded.providers.push(address);
    Ok(())
}

/// By the name that the arms give.
fn request_models(experiment: &Experiment, recorded: &Provenance, listed: &[String]) -> BTreeMap<String, String> {
    let names = experiment.arms.iter().filter_map(|arm| {
        let given = arm.model_name.as_ref()?;
        let usual = match recorded.request_models.get(given) {
            Some(earlier) => earlier,
            // The job goes on with the name that it has asked for so far.
            None if recorded.predates_request_models() => arm.model()?,
            None => arm.usual_request_model()?,
        };
        Some((given.clone(), arm.request_model(usual, listed).to_owned()))
    });
    names.collect()
}
