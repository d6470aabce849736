//! Reads one entry of a job file's `agents`. Flags and variables set the same keys, through the same code.

use super::agent::{known_agents, named};
use super::arm::NAME_KEY;
use super::arm_names::is_name_character;
use super::fields::REMOVE;
use super::sampling::FEEDBACK_KEY;
use super::settings::{self, address};
use super::{AgentOptions, Arm, Feedback, IMPORT_PATH_KEY, OWN_CLASS};
use crate::error::Result;
use crate::syntax::{Field, Table};

/// With the keys of the arm's settings.
const KEYS: &[&str] = &["name", IMPORT_PATH_KEY, "model_name", "kwargs"];
const UNSUPPORTED_KEYS: &[&str] =
    &["skip_model_parsing", "resume_trajectory", "load_trajectory", "include_logs", "exclude_logs"];
/// The `kwargs` with which Harbor's agents name their provider. The agent itself is given the gateway's address.
const ADDRESS_KWARGS: [&str; 2] = ["api_base", "base_url"];

pub(super) fn keys() -> Vec<&'static str> {
    KEYS.iter().copied().chain(settings::arm_rows().iter().map(|row| row.setting.key)).collect()
}

pub(super) fn read(field: &Field) -> Result<Arm> {
    let table = field.table(&[&keys(), UNSUPPORTED_KEYS].concat())?;
    table.refuse(UNSUPPORTED_KEYS, REMOVE)?;
    let agent = match table.get(IMPORT_PATH_KEY, agent_of_class)? {
        Some(agent) => agent,
        None => table.get("name", agent_named)?.unwrap_or_default(),
    };
    let mut arm = Arm { agent, ..Arm::default() };
    overlay(&mut arm, &table)?;
    if arm.agent.passes_other_keys_on() {
        let given = table.get("kwargs", Field::entries)?.unwrap_or_default();
        set_kwargs(&mut arm, &given.into_iter().filter(|(_, field)| !field.value.is_null()).collect::<Vec<_>>())?;
        return Ok(arm);
    }
    let keys = [arm.agent.keys(), vec![NAME_KEY, FEEDBACK_KEY]].concat();
    let kwargs = table.table("kwargs", &keys)?;
    let given: Vec<_> = keys.iter().filter_map(|&key| Some((key.to_owned(), kwargs.field(key)?))).collect();
    set_kwargs(&mut arm, &given)?;
    arm.ignored_options = kwargs.keys_other_than(&keys)?;
    Ok(arm)
}

/// As in Harbor, a name with a colon is a class.
pub(super) fn agent_named(field: &Field) -> Result<Box<dyn AgentOptions>> {
    if field.word()?.contains(':') {
        return agent_of_class(field);
    }
    let agents = known_agents();
    let choices = agents.iter().filter(|agent| agent.name() != OWN_CLASS).map(|agent| (agent.name(), agent));
    let agent = field.choice(&Vec::from_iter(choices));
    agent.cloned().map_err(|error| error.hint("a class of your own is written as module:Class"))
}

fn agent_of_class(field: &Field) -> Result<Box<dyn AgentOptions>> {
    let class = field.word()?;
    if let Some(known) = known_agents().into_iter().find(|agent| agent.import_path() == Some(class.trim())) {
        return Ok(known);
    }
    let mut agent = named(OWN_CLASS).expect("it is registered");
    agent.set(IMPORT_PATH_KEY, field)?;
    Ok(agent)
}

pub(super) fn overlay(arm: &mut Arm, table: &Table) -> Result<()> {
    if let Some(name) = table.get("model_name", Field::word)? {
        arm.model_name = Some(name.trim().to_owned());
    }
    for row in settings::arm_rows() {
        if let Some(field) = table.field(row.setting.key) {
            (row.read)(arm, &field)?;
        }
    }
    Ok(())
}

/// The keys of one source: a job file's entry, the variables, or the flags.
pub(super) fn set_kwargs(arm: &mut Arm, given: &[(String, Field)]) -> Result<()> {
    let mut rivals = given.iter().filter(|(key, _)| arm.agent.rival_keys().contains(&key.as_str()));
    if let Some((first_key, first)) = rivals.next()
        && let Some((_, second)) = rivals.find(|(key, _)| key != first_key)
    {
        return Err(first.error(format!("and `{}` are both set", second.name)).hint("choose one of them"));
    }
    for (key, field) in given {
        match key.as_str() {
            NAME_KEY => arm.name = name(field)?,
            // A class may have an argument of this name, with other values.
            FEEDBACK_KEY if Feedback::read(field).is_ok() || arm.agent.name() != OWN_CLASS => {
                arm.feedback = Some(Feedback::read(field)?);
            }
            key if ADDRESS_KWARGS.contains(&key) && arm.agent.passes_other_keys_on() => {
                arm.base_url = Some(address(field)?);
            }
            key => arm.agent.set(key, field)?,
        }
    }
    Ok(())
}

fn name(field: &Field) -> Result<String> {
    let is_plain = |name: &String| name.len() <= 64 && name.chars().all(is_name_character) && !name.contains("__");
    Some(field.folder_name()?).filter(is_plain).ok_or_else(|| field.expected("up to 64 letters, digits, `.` and `-`"))
}
