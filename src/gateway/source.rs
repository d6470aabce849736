//! Where a job's requests go: to the user's provider, or to a scripted model in this process.

use std::net::Ipv4Addr;

use super::scripted::{Script, ScriptedModel};
use super::{Endpoint, Upstream, WireFormat, check_endpoint};
use crate::config::{self, Experiment, Host, Schedule, Secret};
use crate::error::Result;

/// Sent when there is no key, as to a provider that adds its own.
const NO_KEY: &str = "no-key-is-set";

pub struct ModelSource {
    pub upstream: Upstream,
    scripted: Option<ScriptedModel>,
}

impl ModelSource {
    pub async fn of(experiment: &Experiment, schedule: &Schedule, host: &Host) -> Result<Self> {
        let upstream = |base_url, key: Option<Secret>| Upstream {
            base_url,
            key: key.unwrap_or_else(|| Secret::new(NO_KEY)),
            idle_timeout: schedule.model_idle_timeout,
        };
        let script = match &experiment.scripted_model {
            Some(config::ScriptedModel::File(path)) => Script::load(path)?,
            Some(config::ScriptedModel::Builtin) => Script::default(),
            None => {
                let upstream = upstream(host.require_base_url()?.to_owned(), host.api_key.clone());
                return Ok(Self { upstream, scripted: None });
            }
        };
        let model = ScriptedModel::start(script, (Ipv4Addr::LOCALHOST, 0).into()).await?;
        Ok(Self { upstream: upstream(model.base_url(), host.api_key.clone()), scripted: Some(model) })
    }

    /// What results call the provider.
    pub fn address(&self) -> String {
        if self.scripted.is_some() { "scripted".to_owned() } else { self.upstream.address() }
    }

    /// One endpoint for each of `formats`, and none for the scripted model, which needs no check.
    pub async fn check(&self, formats: &[&'static dyn WireFormat]) -> Result<Vec<Endpoint>> {
        if self.scripted.is_some() {
            return Ok(Vec::new());
        }
        futures::future::try_join_all(formats.iter().map(|&format| check_endpoint(&self.upstream, format))).await
    }
}
