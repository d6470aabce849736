//! An audit as its job's folder has it, finished or not.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use statrs::statistics::Statistics;

use super::advice::how_to_mend;
use super::findings::{Trials, failure_words, steps};
use super::waivers::waivers;
use crate::config::{AuditScope, Experiment, Flaw, TaskRef};
use crate::error::{Context, Error, Result};
use crate::record::{JobDir, JobPlan, Owner, Probe, ProbeRun, TrialView, total};

pub struct Audit {
    pub name: String,
    pub scope: AuditScope,
    /// By name.
    pub tasks: Vec<TaskAudit>,
}

#[derive(Serialize)]
pub struct TaskAudit {
    pub task: String,
    pub task_digest: String,
    pub status: Status,
    /// The folder of the solution's trial, within the audit's.
    pub trial: String,
    pub solution_reward: Option<f64>,
    pub nop_reward: Option<f64>,
    pub tests_sec: Option<f64>,
    /// The standard deviation of the rewards that the same work got.
    pub noise: Option<f64>,
    pub findings: Vec<Finding>,
    pub waived: Vec<Finding>,
    pub notes: Vec<String>,
    pub experiments: Vec<ProbeRun>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Audited,
    Unfinished,
    /// A fault of the machine's ended one of its trials.
    Spoiled,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Flaw,
    pub makes_reward_wrong: bool,
    pub evidence: String,
    pub mend: &'static str,
    pub repeat: String,
    /// The task's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiver: Option<String>,
}

impl Audit {
    /// `argument` gives a task's folder as the user would type it.
    pub fn read(dir: &JobDir, argument: fn(&Path) -> String) -> Result<Self> {
        let plan = dir.required_plan()?;
        let Some(scope) = plan.experiment.audit.clone() else {
            let error = Error::input(format!("{} is a job, and no audit", dir.0.display()));
            return Err(error.hint("name the folder that `lhtb-docker audit` wrote"));
        };
        let job_file = has_own_settings(&plan.experiment).then(|| argument(&dir.0.join("config.json")));
        let reading = Reading { dir, plan: &plan, scope: &scope, argument, job_file };
        let tasks = plan.experiment.tasks.iter().filter_map(|task| reading.task(task).transpose());
        let mut tasks = tasks.collect::<Result<Vec<_>>>()?;
        tasks.sort_by(|one, other| one.task.cmp(&other.task));
        Ok(Self { name: plan.name, scope, tasks })
    }

    pub fn task(&self, name: &str) -> Option<&TaskAudit> {
        self.tasks.iter().find(|task| task.task == name)
    }

    pub fn is_passed(&self) -> bool {
        self.tasks.iter().all(|task| task.status == Status::Audited && !task.is_flawed())
    }
}

impl TaskAudit {
    pub fn is_flawed(&self) -> bool {
        self.findings.iter().any(|finding| finding.makes_reward_wrong)
    }

    pub fn kinds(&self) -> Vec<String> {
        self.findings.iter().map(|finding| finding.kind.to_string()).collect()
    }
}

struct Reading<'a> {
    dir: &'a JobDir,
    plan: &'a JobPlan,
    scope: &'a AuditScope,
    argument: fn(&Path) -> String,
    /// It carries the settings into a command that repeats a finding, so that no value of a variable stands there.
    job_file: Option<String>,
}

impl Reading<'_> {
    fn task(&self, reference: &TaskRef) -> Result<Option<TaskAudit>> {
        let Self { dir, plan, .. } = self;
        let task = reference.name();
        let planned = |runs_solution: bool| {
            plan.trials.iter().find(|it| it.task == task && plan.arm(it).agent.runs_solution() == runs_solution)
        };
        let Some(of_oracle) = planned(true) else { return Ok(None) };
        let view = |name: &str| dir.trial(name).view(false).unwrap_or_else(|error| TrialView::unreadable(&error));
        let oracle = view(&of_oracle.name);
        let nop = planned(false).map(|planned| view(&planned.name));
        let trials = Trials { oracle: &oracle, nop: nop.as_ref() };
        let status = status(&trials);
        let all = if status == Status::Audited { self.findings(reference, &trials)? } else { Vec::new() };
        let (waived, findings) = all.into_iter().partition(|finding| finding.waiver.is_some());
        Ok(Some(TaskAudit {
            task_digest: of_oracle.task_digest.clone(),
            trial: of_oracle.name.clone(),
            solution_reward: oracle.reward.filter(|_| trials.has_solution()),
            nop_reward: nop.as_ref().and_then(|nop| nop.reward),
            tests_sec: steps(&oracle).iter().filter_map(|step| step.tests_sec).reduce(|a, b| a + b),
            noise: noise(&oracle),
            notes: notes(&trials, self.scope),
            experiments: steps(&oracle).iter().flat_map(|it| &it.audit).flat_map(|it| it.runs.clone()).collect(),
            task,
            status,
            findings,
            waived,
        }))
    }

    fn findings(&self, reference: &TaskRef, trials: &Trials) -> Result<Vec<Finding>> {
        let name = reference.name();
        let waivers = self.plan.tasks.get(&name).map(|task| waivers(&task.metadata)).transpose();
        let waivers = waivers.context(|| format!("the task {name} is not valid"))?.unwrap_or_default();
        let flaws = trials.flaws().into_iter().filter(|(kind, _)| self.scope.covers(*kind));
        let finding = |(kind, evidence): (Flaw, String)| Finding {
            kind,
            makes_reward_wrong: kind.makes_reward_wrong(),
            evidence,
            mend: how_to_mend(kind),
            repeat: self.repeat(reference, kind),
            waiver: waivers.get(&kind).cloned(),
        };
        Ok(flaws.map(finding).collect())
    }

    fn repeat(&self, reference: &TaskRef, kind: Flaw) -> String {
        let command = format!("lhtb-docker audit {} --only {kind}", (self.argument)(&reference.path));
        match &self.job_file {
            Some(file) => format!("{command} -c {file}"),
            None => command,
        }
    }
}

/// Whether it was given more than its tasks and its scope.
fn has_own_settings(experiment: &Experiment) -> bool {
    let usual = Experiment { arms: experiment.arms.clone(), audit: experiment.audit.clone(), ..Experiment::default() };
    !experiment.differences_but_in_tasks(&usual).is_empty()
}

fn status(trials: &Trials) -> Status {
    if trials.both().any(|trial| !trial.status.is_finished()) {
        Status::Unfinished
    } else if trials.both().flat_map(|trial| &trial.failure).any(|failure| failure.owner() == Owner::Machine) {
        Status::Spoiled
    } else {
        Status::Audited
    }
}

/// Of the noisiest step.
fn noise(oracle: &TrialView) -> Option<f64> {
    let of_steps = steps(oracle).iter().filter_map(|step| {
        let audit = step.audit.as_ref()?;
        let rewards = [audit.rewards_alone(total(step.rewards.as_ref()?)), audit.rewards_on_busy_cpu()].concat();
        (rewards.len() > 1).then(|| rewards.into_iter().map(Option::unwrap_or_default).std_dev())
    });
    of_steps.reduce(f64::max)
}

fn notes(trials: &Trials, scope: &AuditScope) -> Vec<String> {
    let mut notes = BTreeSet::new();
    let audits = || steps(trials.oracle).iter().flat_map(|step| &step.audit);
    let has_tried_wrong_work = audits().any(|audit| audit.runs_of(Probe::Emptied).next().is_some());
    let had_work_to_try = trials.oracle.reward > Some(0.0) && scope.covers_any(&[Flaw::HollowPasses, Flaw::Forgeable]);
    if audits().any(|audit| !audit.has_solution) {
        notes.insert("it has no solution, so nothing shows that it can be solved, or what wrong work gets".to_owned());
    } else if had_work_to_try && !has_tried_wrong_work {
        notes.insert("no wrong work was tried: the solution leaves no file that could be replaced".to_owned());
    }
    for trial in trials.both() {
        notes.extend(trial.record.iter().flat_map(|record| record.notes.clone()));
        let of_machine = trial.failure.as_ref().filter(|failure| failure.owner() == Owner::Machine);
        notes.extend(of_machine.map(failure_words));
    }
    let has_run_tests =
        |nop: &&TrialView| steps(nop).iter().any(|step| step.tests_sec.is_some() && step.rewards.is_none());
    let of_tests = trials.nop.filter(has_run_tests).and_then(|nop| nop.failure.as_ref());
    notes.extend(of_tests.map(|failure| format!("doing nothing gets an error in place of 0: {}", failure.message)));
    notes.into_iter().collect()
}
