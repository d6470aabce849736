//! Joins the shards of one experiment into one job folder. The shards are only read.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use super::harbor_files::write_config_and_lock;
use super::inputs::{copy_inputs, follow_move};
use super::ledger::Ledger;
use crate::error::{Error, Result};
use crate::record::{
    Event, EventKind, JobDir, JobPlan, MergedPart, PartOf, PlannedTrial, copy_tree, differing_variables, read_json,
    write_json,
};

/// A planned trial that no part has a result of.
pub struct Missing {
    pub trial: PlannedTrial,
    /// The part that has yet to finish it. `None` when its shard was not given.
    pub part: Option<PathBuf>,
}

struct Part {
    dir: JobDir,
    plan: JobPlan,
    whole: PartOf,
}

/// Missing trials stay in the plan, so they count as 0 until a resume runs them.
pub fn merge(dirs: Vec<JobDir>, into: &Path) -> Result<Vec<Missing>> {
    let mut parts = dirs.into_iter().map(Part::read).collect::<Result<Vec<_>>>()?;
    parts.sort_by_key(|part| part.whole.shard.index);
    for (index, later) in parts.iter().enumerate() {
        parts[..index].iter().try_for_each(|earlier| earlier.check_against(later))?;
    }
    let into = std::path::absolute(into)?;
    let (Some(parent), Some(name), false) = (into.parent(), into.file_name(), into.exists()) else {
        return Err(Error::input(format!("{} exists already", into.display())).hint("name a new folder with --into"));
    };
    fs_err::create_dir_all(parent)?;
    // The job appears whole or not at all.
    let draft = tempfile::Builder::new().prefix(".merging-").tempdir_in(parent)?;
    let job = JobDir(draft.path().join(name));
    fs_err::create_dir(&job.0)?;

    let mut plan = joined_plan(&parts, name.to_string_lossy().into_owned());
    let mut missing = Vec::new();
    let mut locks = Vec::new();
    for planned in &mut plan.trials {
        let holder = parts.iter().find_map(|part| Some((part, part.counterpart(planned)?)));
        match holder.filter(|(part, own)| part.dir.trial(&own.name).result_path().exists()) {
            Some((part, own)) => {
                planned.name.clone_from(&own.name);
                copy_tree(&part.dir.trial(&own.name).0, &job.trial(&own.name).0, &|_| true)?;
                if let Some(ruled) = part.dir.trial(&own.name).ruled_result()? {
                    job.trial(&own.name).write_exception(ruled.exception_info.as_ref())?;
                    write_json(&job.trial(&own.name).result_path(), &ruled)?;
                }
                locks.extend(read_json(&job.trial(&own.name).0.join("lock.json"))?);
            }
            None => missing.push(Missing { trial: planned.clone(), part: holder.map(|(part, _)| part.dir.0.clone()) }),
        }
    }
    for part in &parts {
        copy_inputs(&part.dir, &job)?;
    }
    plan.folder = Some(fs_err::canonicalize(parent)?.join(name));
    let ledger = Ledger::read(&job, &plan)?;
    job.write_plan(&plan)?;
    ledger.tally.write(&job, &plan, 0)?;
    write_events(&job, &parts, &ledger, missing.len())?;
    fs_err::rename(&job.0, &into)?;
    write_config_and_lock(&JobDir(into), &plan, locks)?;
    Ok(missing)
}

impl Part {
    fn read(dir: JobDir) -> Result<Self> {
        let mut plan = dir.required_plan()?;
        let whole = plan.part_of.take().ok_or_else(|| {
            Error::input(format!("{} is not a shard", dir.0.display()))
                .hint("merge jobs that were run with --shard; to set whole jobs side by side, use `compare`")
        })?;
        follow_move(&mut plan.experiment, plan.folder.as_deref(), &fs_err::canonicalize(&dir.0)?);
        Ledger::read(&dir, &plan)?;
        Ok(Self { dir, plan, whole })
    }

    fn counterpart(&self, other: &PlannedTrial) -> Option<&PlannedTrial> {
        self.plan
            .trials
            .iter()
            .find(|own| (&own.task, &own.arm, own.attempt) == (&other.task, &other.arm, other.attempt))
    }

    fn check_against(&self, other: &Self) -> Result<()> {
        let pair = format!("{} and {}", self.dir.0.display(), other.dir.0.display());
        let ours = self.whole.shard;
        let theirs = other.whole.shard;
        let differences = self.plan.experiment.differences(&other.plan.experiment);
        let mut causes = Vec::from_iter(differences.iter().map(|name| format!("`{name}` differs")));
        let variables = differing_variables(&self.plan.variables, &other.plan.variables);
        causes.extend(variables.iter().map(|variable| format!("they differ in {variable}")));
        for trial in &self.whole.trials {
            if other.whole.trials.iter().any(|it| it.task == trial.task && it.task_digest != trial.task_digest) {
                causes.push(format!("the files of the task {} differ", trial.task));
            }
        }
        for (task, images) in &self.plan.images {
            for (service, image) in images {
                let counterpart = other.plan.images.get(task).and_then(|images| images.get(service));
                if let Some(theirs) = counterpart.filter(|it| !it.is_same_as(image)) {
                    causes.push(format!("{task} ran on {} and on {}", image.identity(), theirs.identity()));
                }
            }
        }
        let one = &self.plan.provenance.runtime;
        let another = &other.plan.provenance.runtime;
        if !self.plan.provenance.has_same_programs(another) {
            causes.push(format!("they ran {one:?} and {another:?}"));
        }
        causes.sort();
        causes.dedup();
        if !causes.is_empty() {
            let refusal = Error::input(format!("{pair} are parts of different experiments"));
            return Err(
                Error { causes, ..refusal }.hint("run every shard with the same settings, variables, tasks and images")
            );
        }
        if ours.count != theirs.count || ours.index == theirs.index {
            return Err(Error::input(format!("{pair} are the shards {ours} and {theirs}, which can overlap"))
                .hint("give each shard of one split once"));
        }
        Ok(())
    }
}

fn joined_plan(parts: &[Part], name: String) -> JobPlan {
    let origin = |Part { plan, whole, .. }: &Part| MergedPart {
        id: plan.id,
        name: plan.name.clone(),
        shard: whole.shard,
        provenance: plan.provenance.clone(),
    };
    let mut plan = JobPlan {
        id: uuid::Uuid::new_v4(),
        name,
        trials: parts[0].whole.trials.clone(),
        merged_from: parts.iter().map(origin).collect(),
        slurm_array: None,
        amendments: parts.iter().flat_map(|part| part.plan.amendments.clone()).collect(),
        ..parts[0].plan.clone()
    };
    for part in parts {
        plan.variables.extend(part.plan.variables.clone());
        plan.tasks.extend(part.plan.tasks.clone());
        plan.likely_sec.extend(part.plan.likely_sec.clone());
        plan.created_at = plan.created_at.min(part.plan.created_at);
        for (task, images) in &part.plan.images {
            plan.images.entry(task.clone()).or_default().extend(images.clone());
        }
    }
    plan
}

fn write_events(job: &JobDir, parts: &[Part], ledger: &Ledger, missing: usize) -> Result<()> {
    let mut events = Vec::new();
    for part in parts {
        let is_kept = |event: &Event| event.trial.as_ref().is_some_and(|trial| ledger.finished.contains(trial));
        Event::read_all(&part.dir.events_path(), |event| {
            if is_kept(&event) {
                events.push(event);
            }
        })?;
    }
    events.sort_by_key(|event| event.at);
    let reason = format!("it was merged without {missing} of its trials");
    events.push(Event::now(None, if missing == 0 { EventKind::JobFinished } else { EventKind::JobParked { reason } }));
    let mut log = BufWriter::new(fs_err::File::create(job.events_path())?);
    events.iter().try_for_each(|event| log.write_all(event.line().as_bytes()))?;
    Ok(log.flush()?)
}
