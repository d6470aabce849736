//! Turns the job file's `agents`, the variables and the flags into named arms.

use std::collections::BTreeSet;

use serde_json::Value;

use super::agent::known_agents;
use super::arm::NAME_KEY;
use super::fields::REMOVE;
use super::overrides::{ARM_VARIABLES, KWARG_VARIABLES, Override};
use super::{AgentOptions, Arm, Host, Overrides, harbor, host, var};
use crate::error::{Context, Error, Result};
use crate::syntax::{Field, Table, Warnings};
use crate::task::McpServer;

const KEYS: &[&str] = &[
    "name",
    "import_path",
    "model_name",
    "kwargs",
    "env",
    "override_timeout_sec",
    "override_setup_timeout_sec",
    "max_timeout_sec",
    "base_url",
    "model_api_key_name",
    "mcp_servers",
];
const UNSUPPORTED_KEYS: &[&str] = &[
    "n_concurrent",
    "concurrency_group",
    "extra_allowed_hosts",
    "model_api_format",
    "skip_model_parsing",
    "skills",
    "resume_trajectory",
    "load_trajectory",
    "include_logs",
    "exclude_logs",
];

/// The model's name when a scripted run gives none.
const SCRIPTED_MODEL: &str = "scripted";

/// One entry of `agents`. Its `base_url` is the whole job's, since there is one gateway.
pub(super) fn read(field: &Field, job_base_url: &mut Option<String>) -> Result<Arm> {
    let table = field.table(&[KEYS, UNSUPPORTED_KEYS].concat())?;
    table.refuse(UNSUPPORTED_KEYS, REMOVE)?;
    table.get("model_api_key_name", |field| only(field, var::OPENAI_API_KEY))?;
    if let Some(field) = table.field("base_url") {
        let url = host::base_url(&field.name, &field.word()?)?;
        if *job_base_url.get_or_insert_with(|| url.clone()) != url {
            return Err(field.error("differs from another agent's, and a job has one provider"));
        }
    }
    let agent = match table.get("import_path", agent_of_class)? {
        Some(agent) => agent,
        None => table.get("name", agent_named)?.unwrap_or_default(),
    };
    let mut arm = Arm { agent, ..Arm::default() };
    overlay(&mut arm, &table)?;
    let keys = [arm.agent.keys(), &[NAME_KEY]].concat();
    let kwargs = table.table("kwargs", &keys)?;
    let given: Vec<_> = keys.iter().filter_map(|key| Some((*key, kwargs.field(key)?))).collect();
    set_kwargs(&mut arm, &given)?;
    arm.ignored_options = kwargs.keys_other_than(&keys)?;
    Ok(arm)
}

fn only(field: &Field, supported: &str) -> Result<()> {
    if field.word()? == supported { Ok(()) } else { Err(field.expected(supported)) }
}

fn agent_named(field: &Field) -> Result<Box<dyn AgentOptions>> {
    let agents = known_agents();
    field.choice(&Vec::from_iter(agents.iter().map(|agent| (agent.name(), agent)))).cloned()
}

fn agent_of_class(field: &Field) -> Result<Box<dyn AgentOptions>> {
    let (agents, class) = (known_agents(), field.word()?);
    let classes = Vec::from_iter(agents.iter().filter_map(|agent| agent.import_path())).join(" or ");
    agents.into_iter().find(|agent| agent.import_path() == Some(&class)).ok_or_else(|| field.expected(classes))
}

fn has_options(arm: &Arm) -> bool {
    !arm.agent.keys().is_empty()
}

fn overlay(arm: &mut Arm, table: &Table) -> Result<()> {
    table.set("model_name", &mut arm.model_name, |field| field.word().map(|name| name.trim().to_owned()))?;
    table.set("override_timeout_sec", &mut arm.override_timeout, Field::timeout)?;
    table.set("override_setup_timeout_sec", &mut arm.override_setup_timeout, Field::timeout)?;
    table.set("max_timeout_sec", &mut arm.max_timeout, Field::timeout)?;
    arm.env.extend(table.env("env")?);
    arm.mcp_servers.extend(table.list("mcp_servers", McpServer::read)?);
    Ok(())
}

/// The keys of one source: a job file's entry, the variables, or the flags.
fn set_kwargs(arm: &mut Arm, given: &[(&str, Field)]) -> Result<()> {
    let mut rivals = given.iter().filter(|(key, _)| arm.agent.rival_keys().contains(key));
    if let Some((first_key, first)) = rivals.next()
        && let Some((_, second)) = rivals.find(|(key, _)| key != first_key)
    {
        return Err(first.error(format!("and `{}` are both set", second.name)).hint("choose one of them"));
    }
    for (key, field) in given {
        if *key == NAME_KEY {
            arm.name = name(field)?;
        } else {
            arm.agent.set(key, field)?;
        }
    }
    Ok(())
}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}

fn name(field: &Field) -> Result<String> {
    let is_plain = |name: &String| name.len() <= 64 && name.chars().all(is_name_character) && !name.contains("__");
    Some(field.folder_name()?).filter(is_plain).ok_or_else(|| field.expected("up to 64 letters, digits, `.` and `-`"))
}

/// Applies the variables and then the flags to the job file's arms, checks the result and names it.
pub(super) fn complete(mut arms: Vec<Arm>, flags: &Overrides, host: &Host, scripted: bool) -> Result<Vec<Arm>> {
    let has_agent = !arms.is_empty() || flags.agent.is_some();
    if arms.is_empty() {
        arms.push(Arm::default());
    }
    if let Some(name) = &flags.agent {
        replace_agent(&mut arms, name)?;
    }
    let option = flags.kwargs.iter().find(|change| change.key != NAME_KEY).map(|change| change.origin.as_str());
    let lone_model = (!has_agent && !flags.models.is_empty()).then_some("--model");
    if let Some(flag) = option.or(lone_model)
        && !arms.iter().any(has_options)
    {
        return Err(Error::input(format!("{flag} is for the codex agent, which this job lacks")).hint("pass -a codex"));
    }
    for changes in [&Override::from_variables(host, ARM_VARIABLES), &flags.arms] {
        changes.iter().try_for_each(|change| override_key(&mut arms, change))?;
    }
    for changes in [&Override::from_variables(host, KWARG_VARIABLES), &flags.kwargs] {
        override_kwargs(&mut arms, changes)?;
    }
    match (flags.models.as_slice(), host::setting(&host.vars, var::MODEL_NAME)) {
        ([], None) => {}
        ([], Some(model)) => arms = with_models(arms, var::MODEL_NAME, &[model.to_owned()])?,
        (models, _) => arms = with_models(arms, "--model", models)?,
    }
    assign_names(&mut arms)?;
    for arm in &mut arms {
        check(arm, scripted).context(|| format!("the arm `{}` cannot run", arm.name))?;
    }
    Ok(arms)
}

/// `parent` under the flags' models and options. Variables do not count: they would change a fork unasked.
pub fn arms_of_fork(parent: &Arm, flags: &Overrides) -> Result<Vec<Arm>> {
    let option = flags.kwargs.iter().find(|change| change.key != NAME_KEY).map(|change| change.origin.as_str());
    let flag = option.or((!flags.models.is_empty()).then_some("--model"));
    if let Some(flag) = flag.filter(|_| !parent.agent.calls_model()) {
        return Err(Error::input(format!("{flag} does not apply to the {} agent", parent.agent.name())).hint("drop it"));
    }
    let mut arms = vec![parent.clone()];
    override_kwargs(&mut arms, &flags.kwargs)?;
    if !flags.models.is_empty() {
        arms = with_models(arms, "--model", &flags.models)?;
    }
    assign_names(&mut arms)?;
    for arm in &mut arms {
        check(arm, false).context(|| format!("the arm `{}` cannot run", arm.name))?;
    }
    Ok(arms)
}

/// Another agent keeps the job's timeouts and variables, so that `smoke -a oracle` runs the same job.
fn replace_agent(arms: &mut Vec<Arm>, name: &str) -> Result<()> {
    let agent = agent_named(&Field::new("--agent", &name.into(), &Warnings::default()))?;
    refuse_if_arms_differ(arms.iter(), "--agent", &["name"])?;
    if arms[0].agent.name() != agent.name() {
        arms.truncate(1);
        arms[0] = Arm { name: String::new(), agent, model_name: None, ..arms[0].clone() };
    }
    Ok(())
}

fn override_key(arms: &mut [Arm], change: &Override) -> Result<()> {
    match change.value.as_mapping() {
        Some(entries) => entries
            .keys()
            .filter_map(|key| key.as_str())
            .try_for_each(|key| refuse_if_arms_differ(arms.iter(), &change.origin, &[&change.key, key]))?,
        None => refuse_if_arms_differ(arms.iter(), &change.origin, &[&change.key])?,
    }
    let (document, warnings) = (change.document(), Warnings::default());
    let table = Field::new("", &document, &warnings).table(KEYS)?;
    arms.iter_mut().try_for_each(|arm| overlay(arm, &table)).context(|| format!("{} is not valid", change.origin))
}

fn override_kwargs(arms: &mut [Arm], changes: &[Override]) -> Result<()> {
    let warnings = Warnings::default();
    let mut given = Vec::new();
    for Override { origin, key, value } in changes {
        let rivals = arms.iter().map(|arm| arm.agent.rival_keys()).find(|rivals| rivals.contains(&key.as_str()));
        for key in rivals.unwrap_or(&[key]) {
            refuse_if_arms_differ(arms.iter().filter(|arm| has_options(arm)), origin, &["kwargs", key])?;
        }
        given.push((key.as_str(), Field::new(origin, value, &warnings)));
    }
    arms.iter_mut().try_for_each(|arm| set_kwargs(arm, &given))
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
    let values: BTreeSet<_> = arms.map(|arm| setting(arm, path).to_string()).collect();
    if values.len() <= 1 {
        return Ok(());
    }
    Err(Error::input(format!("{origin} would override `{}`, on which the job's arms differ", path.join(".")))
        .hint(format!("drop {origin}, or edit the job file")))
}

fn setting(arm: &Arm, path: &[&str]) -> Value {
    path.iter().fold(&harbor::agent(arm), |value, key| &value[key]).clone()
}

/// An arm without a name goes by its mode, and by whatever sets it apart from others of that mode.
pub(super) fn assign_names(arms: &mut [Arm]) -> Result<()> {
    let mut taken = BTreeSet::new();
    if let Some(twin) = arms.iter().find(|arm| !arm.name.is_empty() && !taken.insert(arm.name.clone())) {
        return Err(Error::input(format!("two arms are named `{}`", twin.name)).hint("give each its own `kwargs.arm`"));
    }
    let kind = |arm: &Arm| arm.agent.mode().unwrap_or(arm.agent.name());
    let traits = |arm: &Arm| {
        let option = |key| setting(arm, &["kwargs", key]).as_str().map(str::to_owned);
        [arm.model().map(str::to_owned), option("reasoning_effort"), option("iteration_context"), option("task_entry")]
    };
    let all: Vec<_> = arms.iter().map(|arm| (kind(arm), traits(arm))).collect();
    for (arm, (kind, own)) in arms.iter_mut().zip(&all).filter(|(arm, _)| arm.name.is_empty()) {
        let differs = |index: &usize| all.iter().any(|other| other.0 == *kind && other.1[*index] != own[*index]);
        let parts = (0..own.len()).filter(differs).filter_map(|index| own[index].as_deref());
        let stem = plain(&Vec::from_iter([*kind].into_iter().chain(parts)).join("-"));
        arm.name.clone_from(&stem);
        for number in 2.. {
            if taken.insert(arm.name.clone()) {
                break;
            }
            arm.name = format!("{stem}-{number}");
        }
    }
    Ok(())
}

fn plain(name: &str) -> String {
    name.replace(|c| !is_name_character(c), "-")
}

pub(super) fn check(arm: &mut Arm, scripted: bool) -> Result<()> {
    arm.agent.check()?;
    if !arm.agent.calls_model() {
        return Ok(());
    }
    if let Some(name) = [var::OPENAI_API_KEY, var::OPENAI_BASE_URL].into_iter().find(|name| arm.env.contains_key(*name))
    {
        return Err(Error::input(format!("its `env` sets {name}, but only the gateway talks to the provider"))
            .hint(format!("remove it there, and set {name} in the environment or in .env")));
    }
    if scripted {
        arm.model_name.get_or_insert_with(|| SCRIPTED_MODEL.to_owned());
    }
    if arm.model().is_none_or(str::is_empty) {
        return Err(Error::input("it has no model").hint("pass -m PROVIDER/MODEL, or set MODEL_NAME"));
    }
    Ok(())
}
