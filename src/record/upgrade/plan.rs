//! Brings a plan of format 1 to the present format. The next runner or amendment writes it so.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::{ApiFormat, Arm, var};
use crate::error::Result;
use crate::record::disk::read_json;
use crate::record::{ArmProviders, JobPlan, PLAN_FORMAT};

/// `folder` is the job's.
pub fn upgrade(mut stored: Value, folder: &Path) -> Result<JobPlan> {
    if stored["format"] == PLAN_FORMAT {
        return Ok(serde_json::from_value(stored)?);
    }
    if let Some(switch) = stored["experiment"]["keep_services"].as_bool() {
        stored["experiment"]["services"] = json!(if switch { "run" } else { "auto" });
    }
    let mut plan = JobPlan::deserialize(&stored)?;
    plan.upgraded_from = Some(plan.format);
    plan.format = PLAN_FORMAT;
    let config: Value = read_json(&folder.join("config.json")).ok().flatten().unwrap_or_default();
    plan.folder = config["jobs_dir"].as_str().map(|jobs_dir| Path::new(jobs_dir).join(&plan.name));

    let has_one_provider = plan.provenance.arm_providers.is_empty();
    for arm in plan.experiment.arms.iter_mut().filter(|arm| arm.agent.calls_model()) {
        if has_one_provider && plan.provenance.runtime_volume.is_some() {
            plan.provenance.arm_providers.insert(arm.name.clone(), providers_of_job(arm, &stored["provenance"]));
        }
        if !plan.provenance.providers_of(&arm.name).is_empty() {
            keep_its_key(arm);
        }
    }
    Ok(plan)
}

/// Before it recorded the name that requests use, a release took any start of a model's name for a route.
fn providers_of_job(arm: &Arm, provenance: &Value) -> ArmProviders {
    let recorded = provenance["request_models"][arm.model_name.as_deref().unwrap_or_default()].as_str();
    ArmProviders {
        addresses: Vec::deserialize(&provenance["providers"]).unwrap_or_default(),
        request_model: recorded.or(arm.model()).unwrap_or_default().to_owned(),
    }
}

/// Its own address was sent the usual key, and may need it to go on.
fn keep_its_key(arm: &mut Arm) {
    if arm.base_url.is_none() || arm.model_api_key_name.is_some() {
        return;
    }
    let speaks_messages = arm.api_format() == Some(ApiFormat::Messages);
    let is_anthropics = speaks_messages && matches!(arm.model_prefix(), None | Some("anthropic"));
    let name = if is_anthropics { var::ANTHROPIC_API_KEY } else { var::OPENAI_API_KEY };
    arm.model_api_key_name = Some(name.to_owned());
}
