//! Refuses arms that cannot run.

use super::{ApiFormat, Arm, Host, Secret, var};
use crate::error::{Error, Result};

/// The model's name when a scripted run gives none.
const SCRIPTED_MODEL: &str = "scripted";

/// `keys` are the providers', which must not reach the agent.
pub(super) fn check(arm: &mut Arm, scripted: bool, host: &Host, keys: &[Secret]) -> Result<()> {
    arm.agent.check()?;
    if !arm.agent.calls_model() {
        return Ok(());
    }
    if scripted {
        arm.model_name.get_or_insert_with(|| SCRIPTED_MODEL.to_owned());
    }
    let mut of_gateway = vec![var::OPENAI_API_KEY, var::OPENAI_BASE_URL, arm.key_name(host)];
    if arm.agent.api_formats().contains(&ApiFormat::Messages) {
        of_gateway.extend([var::ANTHROPIC_API_KEY, var::ANTHROPIC_BASE_URL, "ANTHROPIC_AUTH_TOKEN"]);
    }
    if let Some(name) = of_gateway.into_iter().find(|name| arm.env.contains_key(*name)) {
        return Err(Error::input(format!("its `env` sets {name}, but only the gateway talks to the provider"))
            .hint(format!("remove it there, and set {name} in the environment or in .env")));
    }
    if arm.model().map_or(arm.agent.needs_model(), str::is_empty) {
        return Err(Error::input("it has no model").hint("pass -m PROVIDER/MODEL, or set MODEL_NAME"));
    }
    let spoken = arm.agent.api_formats();
    if let Some(format) = arm.model_api_format.filter(|format| !spoken.contains(format)) {
        let agent = arm.agent.name();
        let spoken = ApiFormat::list(spoken, "or");
        let served = format.title();
        let message = format!("{agent} and its provider share no format: it speaks {spoken}, and is given {served}");
        return Err(Error::input(message).hint("correct or remove `model_api_format`; the gateway translates nothing"));
    }
    arm.agent.find_files(host, keys)
}

pub(super) fn check_pools(arms: &[Arm]) -> Result<()> {
    for arm in arms {
        let Some(group) = &arm.concurrency_group else { continue };
        let differs = |other: &Arm| arm.shares_pool_with(other) && other.n_concurrent != arm.n_concurrent;
        if arm.n_concurrent.is_none() || arms.iter().any(differs) {
            return Err(Error::input(format!(
                "the arms of the `concurrency_group` {group:?} have no common `n_concurrent`"
            ))
            .hint("give each of them the same"));
        }
    }
    Ok(())
}
