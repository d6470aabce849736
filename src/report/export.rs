//! A job's results for programs and spreadsheets.

use serde_json::{Value, json};

use super::format;
use super::job::{Arm, Job, Origin};
use super::rules;
use super::score::Score;
use super::trial::Trial;
use crate::error::Result;
use crate::record::CheckpointRecord;

/// The version of the JSON documents. Adding a field does not change it.
pub const FORMAT: u32 = 1;

/// Well under the 32,767 beyond which Excel breaks a row apart.
const CELL_CHARS: usize = 4000;

/// The CSV's columns after `arm`, each with its place in a trial's JSON.
const COLUMNS: [(&str, &str); 18] = [
    ("task", "/task"),
    ("attempt", "/attempt"),
    ("trial", "/trial"),
    ("status", "/status"),
    ("reward", "/reward"),
    ("end", "/end"),
    ("exception_type", "/exception/type"),
    ("exception_message", "/exception/message"),
    ("phases", "/phases"),
    ("wakes", "/wakes"),
    ("agent_sec", "/agent_sec"),
    ("wall_sec", "/wall_sec"),
    ("input_tokens", "/usage/input_tokens"),
    ("cached_tokens", "/usage/cached_tokens"),
    ("output_tokens", "/usage/output_tokens"),
    ("cost_usd", "/cost_usd"),
    ("task_digest", "/task_digest"),
    ("unmetered_requests", "/unmetered/requests"),
];

pub fn json(job: &Job) -> String {
    let provenance = match &job.origin {
        Origin::Ours(provenance) => Some(provenance),
        Origin::Harbor { .. } => None,
    };
    pretty(&json!({
        "format": FORMAT,
        "job": job.name,
        "written_by": job.writer(),
        "started_at": job.started_at(),
        "wall_sec": job.wall_sec(),
        "finished": job.is_finished(),
        "derived": job.derived,
        "scripted_model": job.is_scripted(),
        "arms": Vec::from_iter(job.arms.iter().map(|it| arm(job, it))),
        "provenance": provenance,
        "images": job.images,
    }))
}

pub fn csv(job: &Job) -> Result<String> {
    let header = ["arm"].into_iter().chain(COLUMNS.map(|(name, _)| name)).map(Value::from).collect();
    let rows = job.arms.iter().flat_map(|arm| {
        arm.trials.iter().map(trial).map(|fields| {
            let cells = COLUMNS.map(|(_, path)| fields.pointer(path).cloned().unwrap_or_default());
            [json!(arm.name)].into_iter().chain(cells).collect()
        })
    });
    sheet([header].into_iter().chain(rows))
}

fn arm(job: &Job, arm: &Arm) -> Value {
    let departures = rules::departures(job, arm);
    json!({
        "name": arm.name,
        "agent": arm.agent,
        "model": arm.settings.model_name,
        "providers": arm.providers(),
        "budget_sec": job.budget_sec(arm),
        "score": Score::of(&arm.trials),
        "rules": { "met": departures.is_empty(), "departures": departures, "unchecked": rules::unchecked(job) },
        "trials": Vec::from_iter(arm.trials.iter().map(trial)),
    })
}

fn trial(trial: &Trial) -> Value {
    let point = |it: &CheckpointRecord| json!({ "point": it.name, "agent_sec": it.agent_sec, "reward": it.reward });
    json!({
        "trial": trial.name,
        "task": trial.task,
        "task_digest": trial.task_digest,
        "attempt": trial.attempt,
        "status": trial.status,
        "reward": trial.reward,
        "end": trial.end(),
        "exception": trial.exception,
        "phases": trial.phases(),
        "wakes": trial.wakes(),
        "agent_sec": trial.agent_sec(),
        "wall_sec": trial.wall_sec(),
        "usage": trial.spend.usage,
        "cost_usd": trial.spend.cost_usd,
        "unmetered": trial.spend.unmetered,
        "notes": trial.notes(),
        "parent": trial.parent(),
        "regraded_checkpoints": Vec::from_iter(trial.regraded_checkpoints().map(point)),
    })
}

/// JSON lets the control characters from DEL on stand for themselves, and terminals obey some of them.
pub fn pretty(document: &Value) -> String {
    let mut text = String::new();
    for c in format!("{document:#}\n").chars() {
        if c.is_control() && c != '\n' { text += &format!("\\u{:04x}", u32::from(c)) } else { text.push(c) }
    }
    text
}

pub fn sheet(rows: impl Iterator<Item = Vec<Value>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(cell))?;
    }
    Ok(String::from_utf8(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)?)
}

/// An apostrophe keeps a spreadsheet from taking text for a formula. Numbers stay numbers, also below zero.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            let text = format::printable(&format::shortened(text, CELL_CHARS));
            if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
        }
        other => other.to_string(),
    }
}
