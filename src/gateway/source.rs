//! Where each arm's requests go: to its provider, or to a scripted model in this process.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use reqwest::Url;

use super::scripted::{Script, ScriptedModel};
use super::{Endpoint, Upstream, check_endpoint};
use crate::config::{self, ApiFormat, Arm, Experiment, Host, ProviderAddress, Schedule, Secret};
use crate::error::{Error, Kind, Result};

/// Sent when there is no key, as to a provider that adds its own.
const NO_KEY: &str = "no-key-is-set";

/// Of a class that was given no model. The gateway refuses all of its requests, and the name cannot resolve.
const NO_PROVIDER: &str = "http://no-model.invalid";

pub struct ModelSource {
    /// Of each arm that calls a model, by its name.
    pub upstreams: BTreeMap<String, Upstream>,
    scripted: Option<ScriptedModel>,
}

impl ModelSource {
    pub async fn of(experiment: &Experiment, schedule: &Schedule, host: &Host) -> Result<Self> {
        let script = match &experiment.scripted_model {
            Some(config::ScriptedModel::File(path)) => Some(Script::load(path)?),
            Some(config::ScriptedModel::Builtin) => Some(Script::default()),
            None => None,
        };
        let scripted = match script {
            Some(script) => Some(ScriptedModel::start(script, (Ipv4Addr::LOCALHOST, 0).into()).await?),
            None => None,
        };
        let mut upstreams = BTreeMap::new();
        for arm in experiment.model_arms() {
            let upstream = match &scripted {
                Some(model) => {
                    let address = ProviderAddress { base_url: model.base_url(), setting: "--scripted-model".into() };
                    upstream(arm, address, arm.key(host).ok().flatten(), schedule)
                }
                None => upstream(arm, arm.address(host)?, arm.key(host)?, schedule),
            };
            upstreams.insert(arm.name.clone(), upstream);
        }
        for arm in experiment.arms.iter().filter(|arm| arm.agent.calls_model() && !arm.has_model()) {
            let address = ProviderAddress { base_url: NO_PROVIDER.into(), setting: "--model".into() };
            upstreams.insert(arm.name.clone(), upstream(arm, address, None, schedule));
        }
        Ok(Self { upstreams, scripted })
    }

    /// What results call the arm's provider.
    pub fn address(&self, arm: &str) -> String {
        if self.scripted.is_some() { "scripted".to_owned() } else { self.upstreams[arm].address() }
    }

    /// By the arm's name. Empty for the scripted model, which needs no check. Arms that would ask the same ask once.
    pub async fn check(&self, experiment: &Experiment) -> BTreeMap<String, Result<Endpoint>> {
        if self.scripted.is_some() {
            return BTreeMap::new();
        }
        let question = |arm: &Arm| (&self.upstreams[&arm.name], usable_formats(arm));
        let arms = Vec::from_iter(experiment.model_arms());
        let first_alike = |arm: &Arm| arms.iter().position(|other| question(other) == question(arm));
        let asking = arms.iter().enumerate().filter(|(index, arm)| first_alike(arm) == Some(*index));
        let answers = asking.map(async |(index, arm)| (Some(index), check_arm(arm, question(arm).0).await));
        let answers = BTreeMap::from_iter(futures::future::join_all(answers).await);
        arms.iter().map(|arm| (arm.name.clone(), answers[&first_alike(arm)].clone())).collect()
    }
}

/// What results would call the arm's provider now.
pub fn present_address(arm: &Arm, host: &Host) -> Result<String> {
    Ok(upstream(arm, arm.address(host)?, arm.key(host)?, &Schedule::default()).address())
}

fn upstream(arm: &Arm, address: ProviderAddress, key: Option<Secret>, schedule: &Schedule) -> Upstream {
    let speaks_messages = arm.api_format() == Some(ApiFormat::Messages);
    let unnamed = || format!("a variable that the arm `{}` names in `model_api_key_name`", arm.name);
    Upstream {
        base_url: if speaks_messages { with_version(&address.base_url) } else { address.base_url },
        key: key.unwrap_or_else(|| Secret::new(NO_KEY)),
        url_setting: address.setting,
        key_setting: arm.key_variable().map_or_else(unnamed, str::to_owned),
        idle_timeout: schedule.model_idle_timeout,
    }
}

/// The address of a Messages API is usually written without its `/v1`.
fn with_version(base_url: &str) -> String {
    let Ok(mut url) = Url::parse(base_url) else { return base_url.to_owned() };
    url.set_path(&format!("{}/v1", url.path().trim_end_matches('/').trim_end_matches("/v1")));
    url.into()
}

/// Those of which the provider must serve one, the likeliest first.
fn usable_formats(arm: &Arm) -> Vec<ApiFormat> {
    let is_open = arm.agent.chooses_api_format() && arm.model_api_format.is_none();
    let others = arm.agent.api_formats().iter().filter(|&&format| is_open && Some(format) != arm.api_format());
    arm.api_format().into_iter().chain(others.copied()).collect()
}

async fn check_arm(arm: &Arm, upstream: &Upstream) -> Result<Endpoint> {
    let usable = usable_formats(arm);
    let mut not_served = None;
    for &format in &usable {
        match check_endpoint(upstream, format).await {
            Err(error) if error.kind == Kind::NotFound => not_served = not_served.or(Some(error)),
            outcome => return outcome,
        }
    }
    let error = not_served.expect("the arm calls a model").with_kind(Kind::Failed);
    let mut served = Vec::new();
    for format in ApiFormat::ALL.into_iter().filter(|format| !usable.contains(format)) {
        if check_endpoint(upstream, format).await.is_ok() {
            served.push(format);
        }
    }
    if served.is_empty() {
        return Err(error);
    }
    let can_switch = served.iter().any(|format| arm.agent.api_formats().contains(format));
    let hint = if can_switch {
        "name one of those with --api-format, or with the arm's `model_api_format`"
    } else {
        "use a provider that serves the agent's format, or a proxy that translates: the gateway does not"
    };
    let spoken = ApiFormat::list(&usable, "or");
    let served = ApiFormat::list(&served, "and");
    let message = format!("the agent and its provider share no format: it speaks {spoken}, and {served} is served");
    Err(Error { hint: Some(hint.to_owned()), ..error.context(message) })
}
