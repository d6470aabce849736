//! The variables of Codex, and how the agent's commands get the container's own back.

use std::net::IpAddr;

use toml::{Table, Value, toml};

use super::program::{HOME, SHIMS, TOKEN_VARIABLE};
use crate::agent::variables::{on_top_of, past_the_proxy, path_in};
use crate::syntax::Vars;

/// `rg` and `apply_patch` go at the end of the PATH, where they hide nothing.
const CODEX_TOOLS: &str = "/opt/lhtb/codex/tools";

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
    /// For `-c`. Puts our `nohup` first for the commands, because Codex kills what the image's starts. It is not in
    /// `policy`, because LoopX refuses to go on with a parked thread once Codex's config has changed.
    pub path_override: String,
}

impl Environment {
    /// `of_agent` are the variables that the task and the job give the agent.
    pub fn new(of_container: &Vars, of_agent: Vars, gateway: IpAddr, extras: &Extras) -> Self {
        let own = on_top_of(of_container, &of_agent);
        let path = [&[path_in(&own), CODEX_TOOLS], extras.path_folders].concat().join(":");
        let mut ours = Vars::from([("CODEX_HOME".to_owned(), HOME.to_owned())]);
        ours.extend(extras.variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        let direct = past_the_proxy(&own, gateway);
        let hidden = Vec::from_iter([TOKEN_VARIABLE.to_owned()].into_iter().chain(direct.keys().cloned()));
        ours.extend(direct);

        let mut restored = Vars::from_iter(own.into_iter().filter(|(name, _)| ours.contains_key(name)));
        // Codex would put folders of its own first.
        restored.insert("PATH".to_owned(), path.clone());
        let path_override = format!("shell_environment_policy.set.PATH={}", Value::from(format!("{SHIMS}:{path}")));
        ours.insert("PATH".to_owned(), path);
        Self {
            variables: of_agent.into_iter().chain(ours).collect(),
            policy: toml! { exclude = hidden set = restored },
            path_override,
        }
    }
}
