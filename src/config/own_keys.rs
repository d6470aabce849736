//! Reads the job file's `lhtb_docker` table: the settings that Harbor does not have.

use super::fields::file;
use super::{Caps, CheckpointTimes, FeedbackMode, Price, ScriptedModel, Services, Shape};
use super::{Experiment, Host, Schedule};
use crate::error::Result;
use crate::syntax::{Field, Table};
use crate::task::Environment;

pub(super) const TABLE: &str = "lhtb_docker";
const KEYS: &[&str] = &[
    "feedback_mode",
    "services",
    "keep_services",
    "spared_commands",
    "allow_host_access",
    "expected_shape",
    "prices",
    "scripted_model",
    "provider_outage_sec",
    "model_idle_sec",
    "trial_caps",
    "job_caps",
    "admit_cpus",
    "admit_memory_mb",
    "min_free_disk_mb",
    "checkpoints",
    "max_checkpoint_mb",
];

pub(super) fn read(root: &Table, host: &Host, experiment: &mut Experiment, schedule: &mut Schedule) -> Result<()> {
    if let Some(misplaced) = KEYS.iter().find_map(|key| root.field(key)) {
        return Err(misplaced.error(format!("belongs under `{TABLE}`")).hint("indent it below that key"));
    }
    let table = root.table(TABLE, KEYS)?;

    let modes = [("binary", FeedbackMode::Binary), ("diagnostic", FeedbackMode::Diagnostic)];
    table.set("feedback_mode", &mut experiment.feedback_mode, |field| field.choice(&modes))?;
    table.set("keep_services", &mut experiment.services, |field| field.boolean().map(Services::of_keep_services))?;
    table.set("services", &mut experiment.services, Services::read)?;
    table.set("allow_host_access", &mut experiment.allow_host_access, Field::boolean)?;
    table.set("expected_shape", &mut experiment.expected_shape, shape)?;
    table.set("scripted_model", &mut experiment.scripted_model, |field| match field.boolean() {
        Ok(scripted) => Ok(scripted.then_some(ScriptedModel::Builtin)),
        Err(_) => file(field, host).map(|path| Some(ScriptedModel::File(path))),
    })?;
    let spared = table.get("spared_commands", |tasks| tasks.map(|commands| commands.list(Field::word)))?;
    experiment.spared_commands.extend(spared.unwrap_or_default());
    experiment.prices.extend(table.get("prices", |models| models.map(price))?.unwrap_or_default());

    table.set("provider_outage_sec", &mut schedule.provider_outage_limit, Field::timeout)?;
    table.set("model_idle_sec", &mut schedule.model_idle_timeout, Field::timeout)?;
    table.set("min_free_disk_mb", &mut schedule.min_free_disk_mb, |field| field.whole::<u64>(0..=1 << 40))?;
    table.set("checkpoints", &mut schedule.checkpoints, CheckpointTimes::read)?;
    table.set("max_checkpoint_mb", &mut schedule.max_checkpoint_mb, |field| field.whole::<u64>(1..=1 << 30))?;
    table.set("admit_cpus", &mut schedule.admit_cpus, |field| limit(field, Environment::read_cpus))?;
    table.set("admit_memory_mb", &mut schedule.admit_memory_mb, |field| limit(field, Environment::read_memory_mb))?;
    read_caps(&table, "trial_caps", &mut schedule.trial_caps)?;
    read_caps(&table, "job_caps", &mut schedule.job_caps)
}

fn read_caps(parent: &Table, key: &str, caps: &mut Caps) -> Result<()> {
    let table = parent.table(key, &["tokens", "usd"])?;
    table.set("tokens", &mut caps.tokens, |field| limit(field, |field| field.whole::<u64>(1..=1 << 50)))?;
    table.set("usd", &mut caps.usd, |field| limit(field, |field| field.within(0.000001..=1e9)))
}

/// `none` lifts a limit that a job file or an earlier run has set.
fn limit<T>(field: &Field, read: impl FnOnce(&Field) -> Result<T>) -> Result<Option<T>> {
    if field.choice(&[("none", ())]).is_ok() { Ok(None) } else { read(field).map(Some) }
}

fn shape(field: &Field) -> Result<Shape> {
    let table = field.table(&["tasks", "offline", "separate_verifiers"])?;
    let count = |field: &Field| field.whole(0..=1_000_000);
    Ok(Shape {
        tasks: table.get("tasks", count)?,
        offline: table.get("offline", count)?,
        separate_verifiers: table
            .get("separate_verifiers", |names| Ok(names.list(Field::word)?.into_iter().collect()))?,
    })
}

fn price(field: &Field) -> Result<Price> {
    let table = field.table(&["input", "cached_input", "cache_write", "output"])?;
    let dollars = |field: &Field| field.within(0.0..=1e9);
    Ok(Price {
        input: table.require("input", dollars)?,
        cached_input: table.require("cached_input", dollars)?,
        cache_write: table.get("cache_write", dollars)?,
        output: table.require("output", dollars)?,
    })
}
