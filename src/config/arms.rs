//! Turns the job file's `agents`, the variables and the flags into named arms.

use std::collections::BTreeSet;

use super::arm::NAME_KEY;
use super::arm_checks::{check, check_pools};
use super::arm_entry::{self, agent_named, overlay, set_kwargs};
use super::arm_names::{assign_names, plain};
use super::harbor::agent_setting;
use super::overrides::Override;
use super::sampling::FEEDBACK_KEY;
use super::settings::{self, Group};
use super::{Arm, Host, IMPORT_PATH_KEY, OWN_CLASS, Overrides, host, provider, var};
use crate::error::{Context, Error, Result};
use crate::syntax::{Field, Warnings};

/// Applies the variables and then the flags to the job file's arms, checks the result and names it.
pub(super) fn complete(mut arms: Vec<Arm>, flags: &Overrides, host: &Host, scripted: bool) -> Result<Vec<Arm>> {
    let has_agent = !arms.is_empty() || !flags.agents.is_empty();
    // An audit has arms of its own, whatever job its file was written for.
    if arms.is_empty() || flags.audit.is_some() {
        arms = vec![Arm::default()];
    }
    if !flags.agents.is_empty() {
        arms = with_agents(&arms, &flags.agents)?;
    }
    let lone_model = (!has_agent && !flags.models.is_empty()).then_some("--model");
    if let Some(flag) = first_option_flag(flags).or(lone_model)
        && !arms.iter().any(|arm| arm.agent.calls_model())
    {
        return Err(Error::input(format!("{flag} is for an agent that calls a model, which this job lacks"))
            .hint("pass -a codex, or another such agent"));
    }
    for changes in [&Override::from_variables(host, settings::of(Group::Arm)), &flags.arms] {
        changes.iter().try_for_each(|change| override_key(&mut arms, change))?;
    }
    // Variables are set once for all kinds of job, so one that no arm knows is no mistake.
    let mut of_variables = Override::from_variables(host, settings::agent_options());
    of_variables.retain(|change| arms.iter().any(|arm| knows(arm, &change.key)));
    for changes in [&of_variables, &flags.kwargs] {
        override_kwargs(&mut arms, changes)?;
    }
    match (flags.models.as_slice(), host::setting(&host.vars, var::MODEL_NAME)) {
        ([], None) => {}
        ([], Some(model)) => arms = with_models(arms, var::MODEL_NAME, &[model.to_owned()])?,
        (models, _) => arms = with_models(arms, "--model", models)?,
    }
    named_and_checked(arms, scripted, host)
}

/// An arm's name is no option of its agent.
fn first_option_flag(flags: &Overrides) -> Option<&str> {
    flags.kwargs.iter().find(|change| change.key != NAME_KEY).map(|change| change.origin.as_str())
}

fn named_and_checked(mut arms: Vec<Arm>, scripted: bool, host: &Host) -> Result<Vec<Arm>> {
    assign_names(&mut arms)?;
    check_pools(&arms)?;
    let keys = provider::keys(&arms, host);
    for arm in &mut arms {
        check(arm, scripted, host, &keys).context(|| format!("the arm `{}` cannot run", arm.name))?;
    }
    Ok(arms)
}

/// `parent` under the flags' models and options. Variables do not count: they would change a fork unasked.
pub fn arms_of_fork(parent: &Arm, flags: &Overrides) -> Result<Vec<Arm>> {
    let model = (!flags.models.is_empty()).then_some("--model");
    if let Some(flag) = first_option_flag(flags).or(model)
        && !parent.agent.calls_model()
    {
        return Err(Error::input(format!("{flag} does not apply to the {} agent", parent.agent.name())).hint("drop it"));
    }
    let host = flags.host()?;
    let mut arms = vec![parent.clone()];
    for name in &flags.agents {
        take_present_code(&mut arms[0], name)?;
    }
    override_kwargs(&mut arms, &flags.kwargs)?;
    if !flags.models.is_empty() {
        arms = with_models(arms, "--model", &flags.models)?;
    }
    for arm in &mut arms {
        arm.leave_provider_of_other_vendor(parent, &host);
    }
    named_and_checked(arms, false, &host)
}

/// For `fork -a`. The saved state is that of one agent, so only a class of the user's can give way to another.
fn take_present_code(arm: &mut Arm, name: &str) -> Result<()> {
    let wanted = Arm::of_agent(name)?.agent;
    if wanted.name() != arm.agent.name() {
        let message = format!("a fork cannot change its agent: the saved state is that of {}", arm.agent.title());
        return Err(Error::input(message).hint("drop -a, or start a new job with `run`"));
    }
    if wanted.name() == OWN_CLASS {
        arm.agent.set(IMPORT_PATH_KEY, &Field::new("--agent", &name.into(), &Warnings::default()))?;
    }
    arm.agent.forget_own_files();
    Ok(())
}

impl Arm {
    /// From `--agent`, with no other setting.
    pub fn of_agent(name: &str) -> Result<Self> {
        let agent = agent_named(&Field::new("--agent", &name.into(), &Warnings::default()))?;
        Ok(Self { agent, ..Self::default() })
    }
}

/// Another agent keeps the job's model, timeouts and variables, so that `smoke -a oracle` runs the same job.
fn with_agents(arms: &[Arm], names: &[String]) -> Result<Vec<Arm>> {
    refuse_if_arms_differ(arms.iter(), "--agent", &["name"])?;
    refuse_if_arms_differ(arms.iter(), "--agent", &["import_path"])?;
    let first = &arms[0];
    let mut chosen = Vec::new();
    for name in names {
        let agent = Arm::of_agent(name)?.agent;
        if agent.name() == first.agent.name() && agent.import_path() == first.agent.import_path() {
            chosen.extend_from_slice(arms);
            continue;
        }
        let model_name = if agent.calls_model() { first.model_name.clone() } else { None };
        let model_api_format = first.model_api_format.filter(|format| agent.api_formats().contains(format));
        chosen.push(Arm {
            name: String::new(),
            agent,
            model_name,
            model_api_format,
            ignored_options: Vec::new(),
            ..first.clone()
        });
    }
    Ok(chosen)
}

fn override_key(arms: &mut [Arm], change: &Override) -> Result<()> {
    match change.value.as_mapping() {
        Some(entries) => entries
            .keys()
            .filter_map(|key| key.as_str())
            .try_for_each(|key| refuse_if_arms_differ(arms.iter(), &change.origin, &[&change.key, key]))?,
        None => refuse_if_arms_differ(arms.iter(), &change.origin, &[&change.key])?,
    }
    let document = change.document();
    let warnings = Warnings::default();
    let table = Field::new("", &document, &warnings).table(&arm_entry::keys())?;
    arms.iter_mut().try_for_each(|arm| overlay(arm, &table)).context(|| format!("{} is not valid", change.origin))
}

fn knows(arm: &Arm, key: &str) -> bool {
    key == NAME_KEY || (key == FEEDBACK_KEY && arm.agent.calls_model()) || arm.agent.keys().contains(&key)
}

/// Whether an option is for `arm`: it is for the arms that know it, or else for those that pass any on, or else for
/// all, which then say that they do not know it.
fn is_for(arm: &Arm, key: &str, all: &[Arm]) -> bool {
    if all.iter().any(|arm| knows(arm, key)) {
        return knows(arm, key);
    }
    arm.agent.passes_other_keys_on() || !all.iter().any(|arm| arm.agent.passes_other_keys_on())
}

fn override_kwargs(arms: &mut [Arm], changes: &[Override]) -> Result<()> {
    let all = arms.to_vec();
    let warnings = Warnings::default();
    for Override { origin, key, .. } in changes {
        let rivals = all.iter().map(|arm| arm.agent.rival_keys()).find(|rivals| rivals.contains(&key.as_str()));
        for rival in rivals.unwrap_or(&[key]) {
            let takers = all.iter().filter(|arm| arm.agent.calls_model() && is_for(arm, key, &all));
            for agent in takers.clone().map(|arm| arm.agent.name()) {
                let of_agent = takers.clone().filter(|arm| arm.agent.name() == agent);
                refuse_if_arms_differ(of_agent, origin, &["kwargs", rival])?;
            }
        }
    }
    for arm in arms {
        let own = changes.iter().filter(|change| is_for(arm, &change.key, &all));
        let values = Vec::from_iter(own.map(|change| (change, change.value_for(knows(arm, &change.key)))));
        let field = |change: &Override, value| (change.key.clone(), Field::new(&change.origin, value, &warnings));
        set_kwargs(arm, &Vec::from_iter(values.iter().map(|(change, value)| field(change, value))))?;
    }
    Ok(())
}

/// Each arm that calls a model, once for each model.
fn with_models(arms: Vec<Arm>, origin: &str, models: &[String]) -> Result<Vec<Arm>> {
    refuse_if_arms_differ(arms.iter().filter(|arm| arm.agent.calls_model()), origin, &["model_name"])?;
    let mut copies = Vec::new();
    for arm in arms {
        if !arm.agent.calls_model() {
            copies.push(arm);
            continue;
        }
        for model in models {
            let mut copy = Arm { model_name: Some(model.trim().to_owned()), ..arm.clone() };
            if models.len() > 1 && !arm.name.is_empty() {
                copy.name = plain(&format!("{}-{}", arm.name, copy.model().unwrap_or_default()));
            }
            copies.push(copy);
        }
    }
    Ok(copies)
}

/// An override would erase the very difference that the job is there to measure.
fn refuse_if_arms_differ<'a>(arms: impl Iterator<Item = &'a Arm>, origin: &str, path: &[&str]) -> Result<()> {
    let values: BTreeSet<_> = arms.map(|arm| agent_setting(arm, path).to_string()).collect();
    if values.len() <= 1 {
        return Ok(());
    }
    Err(Error::input(format!("{origin} would override `{}`, on which the job's arms differ", path.join(".")))
        .hint(format!("drop {origin}, or edit the job file")))
}
