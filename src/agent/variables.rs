//! The variables by which a program in the task's container finds its tools and the gateway.

use std::net::{IpAddr, SocketAddr};

use super::Workplace;
use crate::error::Result;
use crate::sandbox::paths::TIME_NOTE;
use crate::syntax::Vars;

/// What the engine gives a container whose image sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];
/// Where the providers' own libraries look for a key.
pub const KEY_VARIABLES: &[&str] = &["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
/// Under timed gradings, it names the file with the latest word on the time.
const TIME_NOTE_VARIABLE: &str = "LHTB_TIME_NOTE";

/// What a program sees that is started with `added`.
pub fn on_top_of(of_container: &Vars, added: &Vars) -> Vars {
    let mut variables = of_container.clone();
    variables.extend(added.clone());
    variables
}

/// What the user's program and a class's commands both get, on top of the container's variables.
pub fn common_variables(work: Workplace) -> Result<Vars> {
    let mut variables = work.agent_env()?;
    let own = on_top_of(work.sandbox.env(), &variables);
    variables.extend(past_the_proxy(&own, work.model_access()?.gateway.ip()));
    if work.experiment.leaves_notes(work.arm) {
        variables.insert(TIME_NOTE_VARIABLE.to_owned(), TIME_NOTE.to_owned());
    }
    Ok(variables)
}

pub fn path_in(variables: &Vars) -> &str {
    variables.get("PATH").map_or(DEFAULT_PATH, String::as_str)
}

/// What keeps requests to the gateway from a proxy that `variables` name. Empty if they name none, or see to that.
pub fn past_the_proxy(variables: &Vars, gateway: IpAddr) -> Vars {
    let is_proxy = |name: &str| ["http_proxy", "all_proxy"].contains(&name.to_lowercase().as_str());
    if !variables.iter().any(|(name, value)| is_proxy(name) && !value.is_empty()) {
        return Vars::new();
    }
    let is_listed = |hosts: &String| hosts.split(',').any(|host| host.parse() == Ok(gateway));
    if NO_PROXY.iter().all(|name| variables.get(*name).is_some_and(is_listed)) {
        return Vars::new();
    }
    let others = NO_PROXY.iter().find_map(|name| variables.get(*name));
    let direct = others.map_or(gateway.to_string(), |others| format!("{gateway},{others}"));
    NO_PROXY.map(|name| (name.to_owned(), direct.clone())).into()
}

/// The gateway's address, as the providers' own libraries and LiteLLM read it.
pub fn gateway_addresses(gateway: SocketAddr) -> Vars {
    Vars::from([
        ("OPENAI_BASE_URL".to_owned(), format!("http://{gateway}/v1")),
        ("OPENAI_API_BASE".to_owned(), format!("http://{gateway}/v1")),
        ("ANTHROPIC_BASE_URL".to_owned(), format!("http://{gateway}")),
    ])
}
