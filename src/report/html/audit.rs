//! The page of an audit, with a card for each task.

use askama::Template;

use crate::audit::{Audit, Status, TaskAudit};
use crate::error::Result;
use crate::record::{Probe, ProbeRun};
use crate::report::audit::{outcome, summary};
use crate::report::format;

#[derive(Template)]
#[template(path = "audit.html", config = "src/report/html/askama.toml")]
struct Page<'a> {
    audit: &'a Audit,
    /// Those that need their author most come first.
    tasks: Vec<&'a TaskAudit>,
}

pub fn audit(audit: &Audit) -> Result<String> {
    let mut tasks = Vec::from_iter(&audit.tasks);
    tasks.sort_by_key(|task| (!task.is_flawed(), task.status == Status::Audited, task.findings.is_empty()));
    super::render(&Page { audit, tasks })
}

impl Page<'_> {
    fn summary(&self) -> String {
        summary(self.audit)
    }

    fn outcome(&self, task: &TaskAudit) -> String {
        outcome(task)
    }

    fn colour(&self, task: &TaskAudit) -> &'static str {
        match task.status {
            _ if task.is_flawed() => "bad",
            Status::Audited if task.findings.is_empty() => "good",
            _ => "warn",
        }
    }

    fn experiment(&self, run: &ProbeRun) -> String {
        let what = match run.probe {
            Probe::Again => "The same work",
            Probe::BusyCpu => "On a busy CPU",
            Probe::OfflineTraced => "Offline, traced",
            Probe::Offline => "Offline",
            Probe::Emptied => "Its files emptied",
            Probe::WithoutFiles => "Without its files",
            Probe::Noise => "Its files filled with noise",
            Probe::ExitsZero => "Programs that only exit with 0",
            Probe::ExitsOnLoad => "Code that exits when it is loaded",
            Probe::EqualsAnything => "Code whose results equal anything",
        };
        format!("{what}{}", if run.is_in_place { ", in the trial's own containers" } else { "" })
    }
}
