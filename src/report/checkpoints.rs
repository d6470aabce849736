//! The list of a job's checkpoints, for a terminal and for programs.

use serde::Serialize;
use serde_json::json;

use super::lines::Lines;
use super::{export, format};
use crate::checkpoint;
use crate::error::Result;
use crate::job::StoredJob;
use crate::record::{CheckpointRecord, PlannedTrial};

pub struct Listing<'a> {
    job: &'a str,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    trial: &'a str,
    task: &'a str,
    #[serde(flatten)]
    checkpoint: CheckpointRecord,
    removed: bool,
}

impl<'a> Listing<'a> {
    pub fn read(job: &'a StoredJob, trials: &'a [PlannedTrial]) -> Result<Self> {
        let mut rows = Vec::new();
        for planned in trials {
            let dir = job.dir.trial(&planned.name);
            let mut record = job.record(planned)?;
            if record.is_void() {
                record.checkpoints.iter_mut().for_each(|checkpoint| checkpoint.reward = None);
            }
            for checkpoint in record.checkpoints.into_iter().filter(|it| it.name != CheckpointRecord::START) {
                let removed = checkpoint.missed.is_none() && !checkpoint::is_stored(&dir, &checkpoint.name);
                rows.push(Row { trial: &planned.name, task: &planned.task, checkpoint, removed });
            }
        }
        Ok(Self { job: &job.plan.name, rows })
    }

    pub fn json(&self) -> String {
        export::pretty(&json!({ "format": export::FORMAT, "job": self.job, "checkpoints": self.rows }))
    }

    pub fn text(&self) -> String {
        let mut lines = Lines::default();
        if self.rows.is_empty() {
            lines.line("There are no checkpoints. A job takes them under `--checkpoints final`.");
            return lines.finish();
        }
        let header = ["Trial", "Checkpoint", "Taken (UTC)", "Agent time", "Changed", "Stored", "Reward", "Remark"];
        lines.table(header, &[0, 1, 2, 7], &Vec::from_iter(self.rows.iter().map(Row::cells)));
        lines.finish()
    }
}

impl Row<'_> {
    fn cells(&self) -> [String; 8] {
        let it = &self.checkpoint;
        let size = |bytes| format::or_none(it.missed.is_none().then(|| format::bytes(bytes)));
        [
            self.trial.to_owned(),
            it.name.clone(),
            it.taken_at.format("%Y-%m-%d %H:%M:%S").to_string(),
            format::duration(Some(it.agent_sec)),
            size(it.changed_bytes),
            size(it.stored_bytes),
            format::reward(it.reward),
            format::or_none(self.remark()),
        ]
    }

    fn remark(&self) -> Option<String> {
        match &self.checkpoint.missed {
            Some(why) => Some(format!("missed: {}", format::shortened(why, 200))),
            None if self.removed => Some("removed".to_owned()),
            None => self.checkpoint.inherited.then(|| "the parent's".to_owned()),
        }
    }
}
