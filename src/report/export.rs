//! A job's results for programs and spreadsheets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::evidence::Evidence;
use super::flawed::Flawed;
use super::job::{Arm, Job, Origin};
use super::progress::interim_rewards;
use super::score::Score;
use super::sheet::sheet;
use super::trial::Trial;
use super::{Breakdown, edition, rules};
use crate::error::Result;
use crate::record::{CheckpointRecord, End};

/// The version of the JSON documents. Adding a field does not change it.
pub const FORMAT: u32 = 1;

/// Of rewards and of metadata, each of which has a column.
const MAX_KEYS: usize = 500;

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

/// They follow the metadata, and only for a job that has such a reward, so that no other column moves.
const STANDING_COLUMNS: [&str; 2] = ["standing", "standing_reason"];

pub fn json(job: &Job, breakdown: Option<&Breakdown>) -> String {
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
        "edition": job.edition().map(|edition| &edition.name),
        "has_official_tasks": edition::official_notice(job).is_some(),
        "at": job.moment,
        "scripted_model": job.has_scripted_arm(),
        "arms": Vec::from_iter(job.arms.iter().map(|it| arm(job, it))),
        "provenance": provenance,
        "images": job.images,
        "variables": job.variables,
        "amendments": job.amendments,
        "by": breakdown,
        "audit": Flawed::of(&job.named_arms(), None),
    }))
}

pub fn csv(job: &Job) -> Result<String> {
    let reward_keys = BTreeSet::from_iter(job.trials().flat_map(|trial| trial.rewards.keys()));
    let reward_keys = Vec::from_iter(reward_keys.into_iter().take(MAX_KEYS));
    let metadata_keys = metadata_keys([job]);
    let mut header = Vec::from_iter(
        ["arm"].into_iter().chain(COLUMNS.map(|(name, _)| name)).chain(["interim_rewards"]).map(Value::from),
    );
    header.extend(reward_keys.iter().map(|key| json!(format!("rewards.{key}"))));
    header.extend(metadata_keys.iter().map(|key| json!(format!("metadata.{key}"))));
    let has_standings = job.trials().any(|trial| trial.standing.is_some());
    let standing_columns = if has_standings { &STANDING_COLUMNS[..] } else { &[] };
    header.extend(standing_columns.iter().map(|name| json!(name)));
    header.push(json!("cost_sources"));
    header.push(json!("tests_sec"));
    header.extend(last_headings(job));
    let row = |(arm, it): (&Arm, &Trial)| {
        let fields = trial(job, it);
        let mut cells = vec![json!(arm.shown_name())];
        cells.extend(COLUMNS.map(|(_, path)| fields.pointer(path).cloned().unwrap_or_default()));
        cells.push(json!(Vec::from_iter(interim_rewards(it).iter().map(|(_, reward)| reward))));
        cells.extend(reward_keys.iter().map(|key| fields["rewards"][key].clone()));
        cells.extend(metadata_keys.iter().map(|key| fields["metadata"][key].clone()));
        cells.extend(standing_columns.iter().map(|name| fields[name].clone()));
        cells.push(json!(Vec::from_iter(it.cost_basis.source_names()).join(" ")));
        cells.push(json!(it.tests_sec()));
        cells.extend(last_cells(job, it.task_label()));
        cells
    };
    let trials = job.arms.iter().flat_map(|arm| arm.trials.iter().map(move |trial| (arm, trial)));
    sheet([header].into_iter().chain(trials.map(row)))
}

/// Of the columns that `--at` and `--audit` add to a sheet.
pub(super) fn last_headings(job: &Job) -> Vec<Value> {
    let mut headings = Vec::new();
    if job.moment.is_some() {
        headings.push(json!("at"));
    }
    if job.audit.is_some() {
        headings.push(json!("audit_findings"));
    }
    headings
}

/// Those below [`last_headings`].
pub(super) fn last_cells(job: &Job, task: &str) -> Vec<Value> {
    let mut cells = Vec::new();
    if let Some(moment) = job.moment {
        cells.push(json!(moment.argument()));
    }
    if job.audit.is_some() {
        cells.push(json!(job.findings_of(task).map(|kinds| kinds.join(" "))));
    }
    cells
}

pub(super) fn metadata_keys<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Vec<&'a String> {
    let keys = jobs.into_iter().flat_map(|job| job.metadata.values()).flat_map(|metadata| metadata.keys());
    BTreeSet::from_iter(keys).into_iter().take(MAX_KEYS).collect()
}

fn arm(job: &Job, arm: &Arm) -> Value {
    let departures = rules::departures(job, arm);
    let are_met = job.edition().map(|_| rules::are_met(&departures));
    json!({
        "name": arm.shown_name(),
        "agent": arm.agent,
        "model": arm.settings.model_name,
        "providers": arm.providers(),
        "budget_sec": job.budget_sec(arm),
        "score": Score::of(&arm.trials),
        "rules": { "met": are_met, "departures": departures, "unchecked": rules::unchecked(job) },
        "trials": Vec::from_iter(arm.trials.iter().map(|it| trial(job, it))),
    })
}

fn trial(job: &Job, trial: &Trial) -> Value {
    let evidence = Evidence::of(trial);
    let point = |it: &CheckpointRecord| json!({ "point": it.name, "agent_sec": it.agent_sec, "reward": it.reward });
    let own = json!({
        "trial": trial.name,
        "task": trial.task,
        "task_digest": trial.task_digest,
        "attempt": trial.attempt,
        "standing_reason": trial.standing.and_then(|_| evidence.reason()),
        "end": trial.end().map(End::name),
        "phases": trial.phases(),
        "wakes": trial.wakes(),
        "wall_sec": trial.wall_sec(),
        "audit_findings": job.findings_of(trial.task_label()),
        "metadata": job.metadata.get(trial.task_label()),
        "parent": trial.parent(),
        "regraded_checkpoints": Vec::from_iter(trial.regraded_checkpoints().map(point)),
    });
    with_results(trial, own)
}

/// What `report` and `show` both say of a trial, with the keys of `own` added.
pub(super) fn with_results(trial: &Trial, own: Value) -> Value {
    let interim = |(agent_sec, reward): (f64, f64)| json!({ "agent_sec": agent_sec, "reward": reward });
    let mut document = json!({
        "status": trial.status,
        "reward": trial.reward,
        "rewards": trial.rewards,
        "standing": trial.standing,
        "void_rewards": trial.void_rewards(),
        "ruling": trial.record.as_ref().and_then(|record| record.ruling.as_ref()),
        "exception": trial.exception,
        "agent_sec": trial.agent_sec(),
        "tests_sec": trial.tests_sec(),
        "provider_lost_sec": trial.record.as_ref().map(|record| record.provider_lost_sec),
        "suspended_sec": trial.record.as_ref().map(|record| record.suspended_sec),
        "cpu_pressure": trial.cpu_pressure(),
        "usage": trial.spend.usage,
        "cost_usd": trial.spend.cost_usd,
        "cost_sources": trial.cost_basis.source_names(),
        "unmetered": trial.spend.unmetered,
        "interim_rewards": Vec::from_iter(interim_rewards(trial).into_iter().map(interim)),
        "notes": trial.notes(),
    });
    if let (Some(fields), Value::Object(own)) = (document.as_object_mut(), own) {
        fields.extend(own);
    }
    document
}

/// JSON lets the control characters from DEL on stand for themselves, and terminals obey some of them.
pub fn pretty(document: &Value) -> String {
    let mut text = String::new();
    for c in format!("{document:#}\n").chars() {
        if c.is_control() && c != '\n' { text += &format!("\\u{:04x}", u32::from(c)) } else { text.push(c) }
    }
    text
}
