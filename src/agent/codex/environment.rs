//! The variables of Codex, and how the agent's commands get the container's own back.

use std::net::IpAddr;

use toml::{Table, toml};

use super::program::{HOME, TOKEN_VARIABLE};
use crate::syntax::Vars;

/// What the engine gives a container whose image sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// `rg` and `apply_patch` go at the end of the PATH, where they hide nothing.
const CODEX_TOOLS: &str = "/opt/lhtb/codex/tools";
const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// What a program that drives Codex adds for itself.
#[derive(Default)]
pub struct Extras {
    pub path_folders: &'static [&'static str],
    pub variables: &'static [(&'static str, &'static str)],
}

pub struct Environment {
    /// What Codex is started with, on top of the container's variables.
    pub variables: Vars,
    /// Codex's `shell_environment_policy`.
    pub policy: Table,
}

impl Environment {
    /// `of_agent` are the variables that the task and the job give the agent.
    pub fn new(of_container: &Vars, of_agent: Vars, gateway: IpAddr, extras: &Extras) -> Self {
        let own = Vars::from_iter(of_container.clone().into_iter().chain(of_agent.clone()));
        let own_path = own.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        let path = [&[own_path, CODEX_TOOLS], extras.path_folders].concat().join(":");
        let mut ours = Vars::from([("CODEX_HOME".to_owned(), HOME.to_owned())]);
        ours.extend(extras.variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        let mut hidden = vec![TOKEN_VARIABLE];

        let is_proxy = |name: &str| ["http_proxy", "all_proxy"].contains(&name.to_lowercase().as_str());
        if own.iter().any(|(name, value)| is_proxy(name) && !value.is_empty()) {
            let others = NO_PROXY.iter().find_map(|name| own.get(*name));
            let direct = others.map_or(gateway.to_string(), |others| format!("{gateway},{others}"));
            ours.extend(NO_PROXY.map(|name| (name.to_owned(), direct.clone())));
            hidden.extend(NO_PROXY);
        }
        let mut restored = Vars::from_iter(own.into_iter().filter(|(name, _)| ours.contains_key(name)));
        // Codex would put folders of its own first.
        restored.insert("PATH".to_owned(), path.clone());
        ours.insert("PATH".to_owned(), path);
        Self {
            variables: of_agent.into_iter().chain(ours).collect(),
            policy: toml! { exclude = hidden set = restored },
        }
    }
}
