//! Lets a resume have the secrets that the job's folder does not keep.

use std::collections::BTreeSet;

use super::credential::is_secret_literal;
use super::mask::{is_mask, visit_credentials, visit_mcp_credentials};
use super::secret::MASK;
use super::secrets::mask_of;
use super::{Experiment, Host, var};
use crate::error::{Error, Result};
use crate::syntax::Vars;

impl Experiment {
    /// A secret that the host has under the same name, or as a provider's key, becomes a template for a resume.
    pub(super) fn refer_to_host_secrets(&mut self, host: &Host) {
        for (key, value) in self.env_tables_mut().flatten() {
            let names = [key.as_str(), var::OPENAI_API_KEY, var::ANTHROPIC_API_KEY];
            let name = names.into_iter().find(|name| host.vars.get(*name) == Some(value));
            if let Some(name) = name
                && !value.is_empty()
                && is_secret_literal(key, value)
            {
                *value = format!("${{{name}}}");
            }
        }
    }

    /// Fills in, from variables of the same names, the secrets that were masked when this was stored.
    pub fn restore_secrets(&mut self, vars: &Vars) -> Result<()> {
        let mut missing = BTreeSet::new();
        for (name, value) in self.env_tables_mut().flatten().filter(|(_, value)| *value == MASK) {
            if let Some(secret) = vars.get(name) {
                value.clone_from(secret);
            } else {
                missing.insert(name.clone());
            }
        }
        refuse_missing(missing)
    }

    /// The same for the options of classes and MCP servers. Each is taken from whichever variable has that very value.
    pub fn restore_secret_options(&mut self, vars: &Vars) -> Result<()> {
        let mut missing = BTreeSet::new();
        let mut restore = |key: &str, value: &mut String| {
            if let Some(secret) = vars.values().find(|secret| mask_of(secret) == *value) {
                value.clone_from(secret);
            } else if is_mask(value) {
                missing.insert(key.to_uppercase().replace('-', "_"));
            }
        };
        for arm in &mut self.arms {
            visit_mcp_credentials(&mut arm.mcp_servers, &mut restore);
            let mut stored = arm.agent.to_json();
            let Some(kwargs) = stored.get_mut("kwargs") else { continue };
            visit_credentials(kwargs, &mut restore);
            let mut restored = arm.agent.read_json(&stored)?;
            if let Some(located) = arm.agent.own_files()
                && let Some(files) = restored.own_files_mut()
            {
                files.clone_from(located);
            }
            arm.agent = restored;
        }
        refuse_missing(missing)
    }
}

fn refuse_missing(missing: BTreeSet<String>) -> Result<()> {
    if missing.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(missing).join(", ");
    Err(Error::input(format!("the job's folder does not keep the secret value of {names}"))
        .hint(format!("set {names} in the environment or in .env, as when the job started")))
}
