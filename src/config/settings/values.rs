//! Reads the values of settings.

use std::path::Path;

use crate::config::fields::{file, path};
use crate::config::{FeedbackMode, Host, ScriptedModel, host};
use crate::error::{Error, Result};
use crate::syntax::{Field, read_text};
use crate::task::EnvTable;

const MAX_INSTRUCTION_BYTES: u64 = 1 << 20;

pub(super) fn put<T, S: From<T>>(setting: &mut S, value: Result<T>) -> Result<()> {
    *setting = value?.into();
    Ok(())
}

/// Lists and tables add up over the sources.
pub(super) fn add<T: IntoIterator>(setting: &mut impl Extend<T::Item>, values: Result<T>) -> Result<()> {
    setting.extend(values?);
    Ok(())
}

pub(super) fn multiplier(field: &Field) -> Result<f64> {
    field.within(0.0001..=1000.0)
}

pub(super) fn is_ignored(field: &Field) -> Result<bool> {
    field.choice(&[("auto", false), ("limit", false), ("ignore", true)])
}

pub(super) fn feedback_mode(field: &Field) -> Result<FeedbackMode> {
    field.choice(&[("binary", FeedbackMode::Binary), ("diagnostic", FeedbackMode::Diagnostic)])
}

pub(super) fn scripted_model(field: &Field, host: &Host) -> Result<Option<ScriptedModel>> {
    match field.boolean() {
        Ok(is_scripted) => Ok(is_scripted.then_some(ScriptedModel::Builtin)),
        Err(_) => Ok(Some(ScriptedModel::File(file(field, host)?))),
    }
}

pub(super) fn instruction_file(field: &Field, host: &Host) -> Result<String> {
    read_text(&file(field, host)?, MAX_INSTRUCTION_BYTES)
}

pub(super) fn token_cap(field: &Field) -> Result<Option<u64>> {
    limit(field, |field| field.whole(1..=1 << 50))
}

pub(super) fn dollar_cap(field: &Field) -> Result<Option<f64>> {
    limit(field, |field| field.within(0.000001..=1e9))
}

pub(super) fn env_table_or_list(field: &Field) -> Result<EnvTable> {
    if !field.value.is_sequence() {
        return field.env();
    }
    let pair = |item: &Field| match item.text()?.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().to_owned(), value.trim().to_owned())),
        _ => Err(item.error("must have the form NAME=value")),
    };
    Ok(field.list(pair)?.into_iter().collect())
}

/// The options of `bind`, `volume` and `image` are checked with the rest of the Compose project.
pub(super) fn mount(field: &Field, host: &Host) -> Result<serde_json::Value> {
    let table = field.table(&["type", "source", "target", "read_only", "bind", "volume", "image"])?;
    let kind = table.require("type", |field| field.choice(&["bind", "volume", "image"].map(|kind| (kind, kind))))?;
    let source = table.require("source", |field| match kind {
        "bind" => path(field, host).map(|path| path.to_string_lossy().into_owned()),
        _ => field.word(),
    })?;
    let target = table.require("target", Field::word)?;
    if !Path::new(&target).is_absolute() {
        return Err(field.error("needs an absolute `target`"));
    }
    let mut mount = serde_json::json!({"type": kind, "source": source, "target": target});
    if table.get("read_only", Field::boolean)? == Some(true) {
        mount["read_only"] = true.into();
    }
    if let Some(options) = table.field(kind) {
        mount[kind] = serde_json::to_value(options.value).map_err(|error| Error::input(error.to_string()))?;
    }
    Ok(mount)
}

/// `none` lifts a limit that a job file or an earlier run has set.
pub(super) fn limit<T>(field: &Field, read: impl FnOnce(&Field) -> Result<T>) -> Result<Option<T>> {
    if field.choice(&[("none", ())]).is_ok() { Ok(None) } else { read(field).map(Some) }
}

/// One that holds a template is checked once that is filled in.
pub fn address(field: &Field) -> Result<String> {
    let written = field.word()?;
    if written.contains("${") { Ok(written.trim().to_owned()) } else { host::base_url(&field.name, &written) }
}

/// The error does not repeat the value, which may be the key itself.
pub(super) fn variable_name(field: &Field) -> Result<String> {
    let name = field.word()?.trim().to_owned();
    let is_name = name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name {
        let error = field.error("must be the name of a variable, such as MY_PROVIDER_KEY");
        return Err(error.hint("put the key itself in .env"));
    }
    Ok(name)
}
