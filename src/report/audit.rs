//! An audit for a terminal, and for programs.

use std::path::Path;

use serde_json::json;

use super::lines::Lines;
use super::{export, format};
use crate::audit::{Audit, Finding, Status, TaskAudit};

pub fn text(audit: &Audit) -> String {
    let mut lines = Lines::default();
    let row = |task: &TaskAudit| {
        let [solution, nop] = [task.solution_reward, task.nop_reward].map(format::reward);
        [task.task.clone(), outcome(task), solution, nop, format::duration(task.tests_sec)]
    };
    let header = ["Task", "Findings", "Solution", "No work", "Tests' time"];
    lines.table(header, &[0, 1], &Vec::from_iter(audit.tasks.iter().map(row)));
    for task in &audit.tasks {
        for Finding { kind, evidence, mend, repeat, .. } in &task.findings {
            lines.gap();
            lines.line(format!("{}: {kind}", task.task));
            lines.message("  Evidence  ", evidence);
            lines.line(format!("  To mend   {mend}"));
            lines.line(format!("  To repeat {repeat}"));
        }
    }
    lines.gap();
    for task in &audit.tasks {
        let waiver = |it: &Finding| Some(format!("{} is waived: {}", it.kind, it.waiver.as_ref()?));
        for remark in task.waived.iter().filter_map(waiver).chain(task.notes.iter().cloned()) {
            lines.message(&format!("{}: ", task.task), &remark);
        }
    }
    lines.gap();
    lines.line(summary(audit));
    lines.finish()
}

pub fn json(audit: &Audit, folder: &Path) -> String {
    export::pretty(&json!({
        "format": export::FORMAT,
        "job": audit.name,
        "folder": folder.to_string_lossy(),
        "quick": audit.scope.is_quick,
        "only": audit.scope.only,
        "passed": audit.is_passed(),
        "tasks": audit.tasks,
    }))
}

pub(super) fn outcome(task: &TaskAudit) -> String {
    match task.status {
        Status::Audited if task.findings.is_empty() => "none".to_owned(),
        Status::Audited => task.kinds().join(", "),
        status => format!("not audited: {}", format::variant(status)),
    }
}

pub(super) fn summary(audit: &Audit) -> String {
    let count = |is_one: fn(&TaskAudit) -> bool| audit.tasks.iter().filter(|task| is_one(task)).count();
    let counts = [
        (count(TaskAudit::is_flawed), "with a flaw that makes a reward wrong"),
        (count(|task| !task.is_flawed() && !task.findings.is_empty()), "with warnings only"),
        (count(|task| task.status == Status::Audited && task.findings.is_empty()), "with no finding"),
        (count(|task| task.status != Status::Audited), "not audited"),
    ];
    let parts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, words)| format!("{count} {words}"));
    let mut summary = format!("{}: {}.", format::count(audit.tasks.len(), "task"), Vec::from_iter(parts).join(", "));
    if audit.scope.is_quick {
        summary += " The repeats and the busy CPU were left out.";
    }
    if !audit.scope.only.is_empty() {
        let kinds = Vec::from_iter(audit.scope.only.iter().map(ToString::to_string)).join(", ");
        summary += &format!(" Only this was looked for: {kinds}.");
    }
    summary
}
