//! Which provider an arm calls, and with which key.

use super::host::{self, setting};
use super::secret::MASK;
use super::{ApiFormat, Arm, Experiment, Host, Secret, Templates, var};
use crate::error::{Error, Result};

/// Scrubbing a shorter value, such as the `4096` of `MAX_TOKENS`, would only damage logs.
pub(super) const MIN_SECRET_LENGTH: usize = 8;

/// The variables that give an arm its provider, unless it names its own.
struct Defaults<'a> {
    url_name: &'static str,
    key_name: &'static str,
    url: Option<&'a str>,
    url_hint: &'static str,
}

pub struct ProviderAddress {
    pub base_url: String,
    /// The setting that gave it, for messages.
    pub setting: String,
}

impl Arm {
    fn defaults<'a>(&self, host: &'a Host) -> Defaults<'a> {
        let speaks_messages = self.api_format() == Some(ApiFormat::Messages);
        let is_anthropics = match self.provider() {
            // A router serves Anthropic's models in OpenAI's formats, under this name.
            Some("anthropic") => speaks_messages || (host.base_url.is_none() && host.anthropic_base_url.is_some()),
            Some(_) => false,
            None => speaks_messages,
        };
        if is_anthropics {
            Defaults {
                url_name: var::ANTHROPIC_BASE_URL,
                key_name: var::ANTHROPIC_API_KEY,
                url: host.anthropic_base_url.as_deref(),
                url_hint: "such as https://api.anthropic.com",
            }
        } else {
            Defaults {
                url_name: var::OPENAI_BASE_URL,
                key_name: var::OPENAI_API_KEY,
                url: host.base_url.as_deref(),
                url_hint: "which usually ends in /v1",
            }
        }
    }

    /// The variable that holds its key.
    pub fn key_name(&self, host: &Host) -> &str {
        self.model_api_key_name.as_deref().unwrap_or(self.defaults(host).key_name)
    }

    /// A provider may need none, so only a variable that the arm names must be set.
    pub fn key(&self, host: &Host) -> Result<Option<Secret>> {
        let name = self.key_name(host);
        match host::key(&host.vars, name)? {
            None if name != self.defaults(host).key_name => {
                Err(Error::input(format!("the arm `{}` takes its key from {name}, which is not set", self.name))
                    .hint(format!("set {name} in the environment or in .env")))
            }
            key => Ok(key),
        }
    }

    fn own_address(&self, host: &Host) -> Result<Option<ProviderAddress>> {
        let Some(written) = &self.base_url else { return Ok(None) };
        let setting = format!("the `base_url` of the arm `{}`", self.name);
        if written == MASK {
            return Err(Error::input(format!("the job's folder does not keep {setting}, which may hold a secret"))
                .hint("run the job's first command again, or pass --base-url; `base_url: ${NAME}` is kept"));
        }
        let url = Templates::Strict(&host.vars).resolve_embedded(&setting, written)?;
        Ok(Some(ProviderAddress { base_url: host::base_url(&setting, &url)?, setting }))
    }
}

impl Experiment {
    /// The arm's own `base_url`, or else the variable for its model.
    pub fn provider_address(&self, arm: &Arm, host: &Host) -> Result<ProviderAddress> {
        let Defaults { url_name, url, url_hint, .. } = arm.defaults(host);
        let of_job = self.arm_with_the_jobs_address(host);
        let all_have_it = of_job.is_some() && self.model_arms().all(|arm| arm.base_url.is_some());
        match url {
            Some(url) if all_have_it || arm.base_url.is_none() => {
                Ok(ProviderAddress { base_url: host::base_url(url_name, url)?, setting: url_name.to_owned() })
            }
            _ => of_job.unwrap_or(arm).own_address(host)?.ok_or_else(|| {
                Error::input(format!("{url_name} is not set, so the arm `{}` has no model", arm.name))
                    .hint(format!("set it to the provider's address, {url_hint}, or pass --scripted-model"))
            }),
        }
    }

    /// Where the arms name one address and all use OPENAI_API_KEY, that address is a setting of the whole job: it
    /// serves every arm, and OPENAI_BASE_URL replaces it.
    fn arm_with_the_jobs_address(&self, host: &Host) -> Option<&Arm> {
        let first = self.model_arms().find(|arm| arm.base_url.is_some())?;
        let fits = |arm: &Arm| {
            arm.key_name(host) == var::OPENAI_API_KEY && (arm.base_url.is_none() || arm.base_url == first.base_url)
        };
        self.model_arms().all(fits).then_some(first)
    }

    /// A word for the user, if OPENAI_BASE_URL sends requests elsewhere than the job file would.
    pub(super) fn replaced_address(&self, host: &Host) -> Option<String> {
        let arm = self.arm_with_the_jobs_address(host)?;
        let (used, own) = (self.provider_address(arm, host).ok()?, arm.own_address(host).ok()??);
        (used.base_url != own.base_url)
            .then(|| format!("{} replaces the job file's `base_url`; unset it to use that address", used.setting))
    }

    /// Gives `--base-url` to the arms that have an address of their own. The others take it from the host.
    pub fn replace_base_url(&mut self, url: &str) -> Result<()> {
        let own = Vec::from_iter(self.arms.iter_mut().filter_map(|arm| arm.base_url.as_mut()));
        if own.iter().any(|other| *other != own[0]) {
            return Err(Error::input("--base-url would override `base_url`, on which the job's arms differ")
                .hint("drop --base-url, or edit the job file"));
        }
        own.into_iter().for_each(|own| url.clone_into(own));
        Ok(())
    }

    pub fn model_arms(&self) -> impl Iterator<Item = &Arm> {
        self.arms.iter().filter(|arm| arm.agent.calls_model())
    }

    pub fn provider_keys(&self, host: &Host) -> Vec<Secret> {
        keys(&self.arms, host)
    }
}

/// Every key that the gateway may hold, but for those that are too short to be real.
pub(super) fn keys(arms: &[Arm], host: &Host) -> Vec<Secret> {
    let named = arms.iter().filter_map(|arm| arm.model_api_key_name.as_deref());
    let names = [var::OPENAI_API_KEY, var::ANTHROPIC_API_KEY].into_iter().chain(named);
    let values = names.filter_map(|name| setting(&host.vars, name));
    values.filter(|key| key.len() >= MIN_SECRET_LENGTH).map(Secret::new).collect()
}
