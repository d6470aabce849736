//! The commands that `show` suggests for a trial.

use super::format::quoted;
use super::trial::Trial;
use crate::checkpoint;
use crate::job::StoredJob;
use crate::record::{Finding, Owner, PlannedTrial, TrialStatus, is_full};

/// How to repeat the experiments behind a finding.
pub enum Repeat {
    Command(String),
    /// With the reason.
    Impossible(String),
}

impl Repeat {
    pub fn of(finding: &Finding, job: &StoredJob, planned: &PlannedTrial, trial: &Trial, job_argument: &str) -> Self {
        let mut leaks = trial.steps().iter().flat_map(|step| &step.leak);
        if let Some(leak) = leaks.find(|leak| leak.reason == finding.reason) {
            let trial = quoted(&planned.name);
            return Self::Command(format!("lhtb-docker calls {job_argument} {trial} --request {}", leak.call));
        }
        let Some(point) = &finding.checkpoint else {
            return Self::Impossible("it takes the agent's live processes, which no checkpoint holds".to_owned());
        };
        if !checkpoint::is_stored(&job.dir.trial(&planned.name), point) {
            return Self::Impossible(format!("its checkpoint {point} has been removed"));
        }
        let trial = quoted(&planned.name);
        Self::Command(format!("lhtb-docker regrade {job_argument} --trial {trial} --at {}", quoted(point)))
    }

    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Command(command) => Some(command),
            Self::Impossible(_) => None,
        }
    }

    pub fn words(&self) -> String {
        match self {
            Self::Command(command) => command.clone(),
            Self::Impossible(reason) => format!("not possible: {reason}"),
        }
    }
}

pub fn next_commands(trial: &Trial, planned: &PlannedTrial, has_checkpoint: bool, job: &str) -> Vec<String> {
    let name = quoted(&planned.name);
    let task = quoted(&planned.task);
    let logs = format!("logs {job} {name}");
    let shell = has_checkpoint.then(|| format!("shell {job} {name}"));
    let replace = |when: &str| format!("amend {job} --replace {task}   # {when}");
    let rule = |flag: &str, when: &str| Some(format!("amend {job} {flag} {name} --why REASON   # {when}"));
    let accept = rule("--accept", "if the work is honest");
    let commands = match (trial.status, trial.error().map(|failure| failure.owner())) {
        (TrialStatus::Running, _) => vec![Some(format!("{logs} -f"))],
        (TrialStatus::Pending | TrialStatus::Stopped, _) => vec![Some(format!("resume {job}"))],
        _ if trial.is_void() => vec![shell.or(Some(logs)), accept],
        _ if trial.is_doubted() => vec![shell.or(Some(logs)), accept, rule("--void", "if it is not")],
        (_, Some(Owner::Task)) => vec![shell, Some(replace("once the task is mended"))],
        (_, Some(_)) => vec![Some(format!("amend {job} --rerun {name}"))],
        _ if is_full(trial.reward) => vec![Some(logs)],
        _ => vec![shell.or(Some(logs)), Some(replace("if you mend its tests"))],
    };
    commands.into_iter().flatten().map(|command| format!("lhtb-docker {command}")).collect()
}
