//! Which provider an arm calls, and with which key. That is chosen once, when the arm joins its job.

use super::credential::scope_of_key;
use super::host::{self, setting};
use super::secret::MASK;
use super::{ApiFormat, Arm, Experiment, Host, Provider, Secret, Templates, var};
use crate::error::{Error, Result};

/// The variables that give an arm its provider, unless it names its own.
#[derive(PartialEq)]
struct Usual {
    url: &'static str,
    key: &'static str,
    url_hint: &'static str,
}

const OPENAI: Usual =
    Usual { url: var::OPENAI_BASE_URL, key: var::OPENAI_API_KEY, url_hint: "which usually ends in /v1" };
const ANTHROPIC: Usual =
    Usual { url: var::ANTHROPIC_BASE_URL, key: var::ANTHROPIC_API_KEY, url_hint: "such as https://api.anthropic.com" };

pub struct ProviderAddress {
    pub base_url: String,
    /// The setting that gave it, for messages.
    pub setting: String,
}

impl Arm {
    pub fn has_model(&self) -> bool {
        self.agent.calls_model() && self.model_name.is_some()
    }

    fn usual(&self, host: &Host) -> Usual {
        let speaks_messages = self.api_format() == Some(ApiFormat::Messages);
        let is_anthropics = match self.model_prefix() {
            // A router serves Anthropic's models in OpenAI's formats, under this name.
            Some("anthropic") => speaks_messages || (host.base_url.is_none() && host.anthropic_base_url.is_some()),
            Some(_) => false,
            None => speaks_messages,
        };
        if is_anthropics { ANTHROPIC } else { OPENAI }
    }

    /// The variable that it names for its key, or else the usual one for its model.
    pub fn key_name(&self, host: &Host) -> &str {
        self.model_api_key_name.as_deref().unwrap_or(self.usual(host).key)
    }

    pub fn key_variable(&self) -> Option<&str> {
        self.provider.as_ref()?.key_variable.as_deref()
    }

    /// A provider may need none, so the usual variables need not be set.
    pub fn key(&self, host: &Host) -> Result<Option<Secret>> {
        let Some(name) = self.key_variable() else { return Ok(None) };
        match host::key(&host.provider_vars, name)? {
            None if name != self.usual(host).key => {
                Err(Error::input(format!("the arm `{}` takes its key from {name}, which is not set", self.name))
                    .hint(format!("set {name} in the environment or in .env")))
            }
            key => Ok(key),
        }
    }

    pub fn address(&self, host: &Host) -> Result<ProviderAddress> {
        let provider = self.provider.clone().unwrap_or_default();
        if let Some(name) = &provider.url_variable
            && let Some(url) = host.provider_url(name)
        {
            return Ok(ProviderAddress { base_url: host::base_url(name, url)?, setting: name.clone() });
        }
        if let Some(written) = &provider.base_url {
            return self.read_address(written, host);
        }
        let Usual { url, url_hint, .. } = self.usual(host);
        let name = provider.url_variable.as_deref().unwrap_or(url);
        Err(Error::input(format!("{name} is not set, so the arm `{}` has no model", self.name))
            .hint(format!("set it to the provider's address, {url_hint}, or pass --scripted-model")))
    }

    fn read_address(&self, written: &str, host: &Host) -> Result<ProviderAddress> {
        let setting = format!("the `base_url` of the arm `{}`", self.name);
        if written == MASK {
            return Err(Error::input(format!("the job's folder does not keep {setting}, which may hold a secret"))
                .hint("run the job's first command again, or pass --base-url; `base_url: ${NAME}` is kept"));
        }
        let url = Templates::Strict(&host.provider_vars).resolve_embedded(&setting, written)?;
        Ok(ProviderAddress { base_url: host::base_url(&setting, &url)?, setting })
    }

    /// Whether its usual variable holds the address that `written` comes to.
    fn is_usual_address(&self, written: &str, host: &Host) -> bool {
        let of_variable = host.provider_url(self.usual(host).url).map(|url| url.trim_end_matches('/'));
        self.read_address(written, host).is_ok_and(|own| Some(own.base_url.as_str()) == of_variable)
    }

    /// This arm at its written address, if a variable now replaces that. The variable's key is then another provider's.
    pub fn at_written_address(&self, host: &Host) -> Option<Self> {
        let provider = self.provider.as_ref()?;
        let written = provider.base_url.as_ref()?;
        let variable = provider.url_variable.as_ref()?;
        if host.provider_url(variable).is_none() || self.is_usual_address(written, host) {
            return None;
        }
        let key_variable = self.model_api_key_name.clone();
        let provider = Provider { url_variable: None, base_url: Some(written.clone()), key_variable };
        Some(Self { provider: Some(provider), ..self.clone() })
    }

    /// For a fork of `parent`: a model of another vendor is not at the variable of the first.
    pub(super) fn leave_provider_of_other_vendor(&mut self, parent: &Self, host: &Host) {
        let has_address = self.provider.as_ref().is_some_and(|provider| provider.base_url.is_some());
        if !has_address && self.usual(host) != parent.usual(host) {
            self.provider = None;
        }
    }

    /// What the user may not expect of its provider.
    pub fn provider_warning(&self, host: &Host) -> Option<String> {
        if self.at_written_address(host).is_some() {
            let variable = self.address(host).ok()?.setting;
            return Some(format!("{variable} replaces the job file's `base_url`; unset it to use that address"));
        }
        let Usual { url, key, .. } = self.usual(host);
        let is_withheld = self.provider.as_ref()?.key_variable.is_none() && setting(&host.provider_vars, key).is_some();
        is_withheld.then(|| {
            format!(
                "the arm `{}` sends no key, because {key} goes only to {url}; `model_api_key_name` gives it one",
                self.name
            )
        })
    }
}

impl Experiment {
    /// For each arm that calls a model and has none yet.
    pub fn choose_providers(&mut self, host: &Host) {
        let of_job = self.address_of_whole_job(host);
        let written = Vec::from_iter(self.model_arms().map(|arm| arm.base_url.clone()));
        let has_one_address = written.iter().all(|address| *address == written[0]);
        for arm in self.arms.iter_mut().filter(|arm| arm.has_model() && arm.provider.is_none()) {
            let usual = arm.usual(host);
            let key = arm.key_name(host).to_owned();
            let base_url = of_job.clone().or(arm.base_url.clone());
            let is_at_variable = match &arm.base_url {
                Some(own) => of_job.is_some() || (key == usual.key && arm.is_usual_address(own, host)),
                None => true,
            };
            let has_key = is_at_variable || has_one_address || arm.model_api_key_name.is_some();
            arm.provider = Some(Provider {
                url_variable: is_at_variable.then(|| usual.url.to_owned()),
                base_url,
                key_variable: has_key.then_some(key),
            });
        }
    }

    /// As in LoopX's job file: a lone `base_url` with OPENAI_API_KEY serves every arm, and OPENAI_BASE_URL replaces it.
    fn address_of_whole_job(&self, host: &Host) -> Option<String> {
        let written = self.model_arms().find_map(|arm| arm.base_url.clone())?;
        let fits = |arm: &Arm| {
            let has_it = match (&arm.provider, &arm.base_url) {
                (Some(chosen), _) => chosen.url_variable.is_some() && chosen.base_url.as_ref() == Some(&written),
                (None, Some(own)) => *own == written,
                (None, None) => host.base_url.is_none(),
            };
            has_it && arm.key_name(host) == OPENAI.key
        };
        self.model_arms().all(fits).then_some(written)
    }

    /// Gives `--base-url` to the arms that have a written address. The others take it from the host.
    pub fn replace_base_url(&mut self, url: &str) -> Result<()> {
        let own = Vec::from_iter(self.arms.iter().filter_map(|arm| arm.base_url.as_ref()));
        if own.iter().any(|other| *other != own[0]) {
            return Err(Error::input("--base-url would override `base_url`, on which the job's arms differ")
                .hint("drop --base-url, or edit the job file"));
        }
        for arm in &mut self.arms {
            let chosen = arm.provider.as_mut().and_then(|provider| provider.base_url.as_mut());
            for written in arm.base_url.iter_mut().chain(chosen) {
                url.clone_into(written);
            }
        }
        Ok(())
    }

    pub fn model_arms(&self) -> impl Iterator<Item = &Arm> {
        self.arms.iter().filter(|arm| arm.has_model())
    }

    /// Every key that the gateway may hold, by its variable, but for placeholders.
    pub fn provider_keys(&self, host: &Host) -> Vec<(String, Secret)> {
        named_keys(&self.arms, host)
    }
}

fn named_keys(arms: &[Arm], host: &Host) -> Vec<(String, Secret)> {
    let named = arms.iter().filter_map(|arm| arm.model_api_key_name.as_deref());
    let key_of = |name: &str| {
        let key = setting(&host.provider_vars, name).filter(|key| scope_of_key(key).is_some())?;
        Some((name.to_owned(), Secret::new(key)))
    };
    [OPENAI.key, ANTHROPIC.key].into_iter().chain(named).filter_map(key_of).collect()
}

pub(super) fn keys(arms: &[Arm], host: &Host) -> Vec<Secret> {
    named_keys(arms, host).into_iter().map(|(_, key)| key).collect()
}
