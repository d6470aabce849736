//! Where an arm departs from LHTB's submission rules, or from the conditions that they take for granted.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::job::{Arm, Job, Origin};
use super::trial::Trial;
use super::{amendments, format};
use crate::config::{FeedbackMode, Services};
use crate::record::{Cause, Derivation, Fate, StillProof, TrialRecord, TrialStatus, Wake};

const TASKS: usize = 46;
const BUDGET_SEC: f64 = 5400.0;
/// The rules that mean nothing for other tasks.
const ONLY_LHTBS: [&str; 5] = ["tasks", "attempts", "budget", "agent", "artifacts"];

#[derive(Serialize)]
pub struct Departure {
    /// A stable name, for programs.
    pub rule: &'static str,
    pub detail: String,
    /// Empty when it is a setting of the whole arm.
    pub trials: Vec<String>,
}

impl Departure {
    pub fn sentence(&self) -> String {
        if self.trials.is_empty() {
            self.detail.clone()
        } else {
            format!("{}: {}", self.detail, format::some(&self.trials))
        }
    }
}

pub fn departures(job: &Job, arm: &Arm) -> Vec<Departure> {
    let mut found: Vec<_> = of_settings(job, arm)
        .into_iter()
        .filter(|(_, applies, _)| *applies)
        .map(|(rule, _, detail)| Departure { rule, detail, trials: Vec::new() })
        .collect();
    found.extend(of_amendments(job, arm));
    found.extend(of_builds(job, arm));
    for (rule, applies, what) in OF_TRIALS {
        let trials: Vec<_> = arm.trials.iter().filter(|it| applies(it)).map(|it| it.label().to_owned()).collect();
        if !trials.is_empty() {
            found.push(Departure { rule, detail: format!("{} {what}", format::count(trials.len(), "trial")), trials });
        }
    }
    found
}

/// Whether the job looks like a run of LHTB, or of a part of it.
pub fn is_lhtb(job: &Job) -> bool {
    let has_its_form = |arm: &Arm| arm.by_task().len() == TASKS || job.budget_sec(arm) == Some(BUDGET_SEC);
    job.experiment.expected_shape.is_some() || job.arms.iter().any(has_its_form)
}

/// The departures that a reader needs, who may not be running LHTB.
pub fn worth_telling(job: &Job, arm: &Arm) -> Vec<Departure> {
    let mut all = departures(job, arm);
    all.retain(|departure| is_lhtb(job) || !ONLY_LHTBS.contains(&departure.rule));
    all
}

fn of_amendments(job: &Job, arm: &Arm) -> Vec<Departure> {
    let mut found = Vec::new();
    let mut had_rewards = Vec::new();
    let mut were_void = Vec::new();
    for amendment in &job.amendments {
        for change in &amendment.changes {
            let own = Vec::from_iter(change.trials.iter().filter(|trial| trial.arm == arm.name));
            let detail = format!(
                "Amended on {} to {}",
                amendment.at.format("%Y-%m-%d %H:%M UTC"),
                amendments::sentence(change, &own)
            );
            if !own.is_empty() {
                found.push(Departure { rule: "amended", detail, trials: Vec::new() });
            }
            let rerun = own.iter().filter(|trial| trial.fate == Fate::RunAgain && trial.reward.is_some());
            had_rewards.extend(rerun.map(|trial| trial.name.clone()));
            let rerun = own.iter().filter(|trial| trial.fate == Fate::RunAgain && trial.was_void);
            were_void.extend(rerun.map(|trial| trial.name.clone()));
        }
    }
    if !were_void.is_empty() {
        let detail = format!("{} run again after a void reward", format::count(were_void.len(), "trial"));
        found.insert(0, Departure { rule: "rerun_after_void", detail, trials: were_void });
    }
    if !had_rewards.is_empty() {
        let detail = format!("{} run again after a valid reward", format::count(had_rewards.len(), "trial"));
        found.insert(0, Departure { rule: "rerun_with_reward", detail, trials: had_rewards });
    }
    found
}

/// The arm's trials whose task ran on more than one build of an image, in any arm.
fn of_builds(job: &Job, arm: &Arm) -> Option<Departure> {
    let mut first_builds = BTreeMap::new();
    let mut mixed = BTreeSet::new();
    for (task, record) in job.trials().filter_map(|trial| Some((trial.task_label(), trial.record.as_ref()?))) {
        let of_verifiers = record.steps.iter().map(|step| &step.verifier_services);
        for (project, services) in [&record.services].into_iter().chain(of_verifiers).enumerate() {
            for service in services {
                let first = first_builds.entry((task, project, &service.service)).or_insert(service);
                if !first.has_image(&service.image_id, service.image_content.as_ref()) {
                    mixed.insert(task);
                }
            }
        }
    }
    let trials = arm.trials.iter().filter(|trial| mixed.contains(trial.task_label()));
    let trials = Vec::from_iter(trials.map(|trial| trial.label().to_owned()));
    if trials.is_empty() {
        return None;
    }
    let detail =
        format!("{} of tasks that ran on more than one build of an image", format::count(trials.len(), "trial"));
    Some(Departure { rule: "image_builds", detail, trials })
}

/// The rules of which a job's folder holds no evidence.
pub fn unchecked(job: &Job) -> Vec<&'static str> {
    let mut rules = vec!["the tasks are LHTB's own, unchanged", "the agent did not visit LHTB's site or repository"];
    if matches!(job.origin, Origin::Harbor { .. }) {
        rules.push("Harbor honoured continue_until_timeout, with binary feedback");
    }
    rules
}

fn of_settings(job: &Job, arm: &Arm) -> Vec<(&'static str, bool, String)> {
    let experiment = &job.experiment;
    let environment = &experiment.environment;
    let verifier = &experiment.verifier;
    let any_record = |test: fn(&TrialRecord) -> bool| arm.trials.iter().any(|trial| recorded(trial, test));
    let tasks = arm.by_task();
    let all_known = arm.trials.iter().all(|trial| trial.task.is_some());
    let attempts = tasks.values().map(Vec::len).max().unwrap_or_default();
    let multipliers = [Some(experiment.timeout_multiplier), experiment.agent_timeout_multiplier];
    let multiplier = multipliers.into_iter().flatten().find(|factor| *factor != 1.0);
    let verifier_scaled = experiment.verifier_timeout_multiplier.unwrap_or(experiment.timeout_multiplier) != 1.0;
    let harbor_retries = match job.origin {
        Origin::Harbor { retries, .. } => retries,
        Origin::Ours(_) => 0,
    };
    let mut providers = BTreeSet::from_iter(arm.providers().into_keys());
    if let Origin::Ours(provenance) = &job.origin
        && arm.settings.agent.calls_model()
    {
        providers.extend(provenance.providers_of(&arm.name).iter().map(String::as_str));
    }
    let models = BTreeSet::from_iter(arm.providers().into_values().flatten());
    let list = |names: BTreeSet<&str>| Vec::from_iter(names).join(", ");
    let ignored = &arm.settings.ignored_options;
    let derivation = format!("It is {}", job.derivation().unwrap_or_default());
    vec![
        ("regrade", job.is(Derivation::Regrade), derivation.clone()),
        ("fork", job.is(Derivation::Fork), derivation),
        ("provider", providers.len() > 1, format!("It ran on more than one provider: {}", list(providers))),
        ("answering_model", models.len() > 1, format!("More than one model answered: {}", list(models))),
        ("ignored_options", !ignored.is_empty(), format!("These `kwargs` were ignored: {}", ignored.join(", "))),
        ("scripted_model", job.is_scripted(arm), "The model was scripted".into()),
        ("agent", ["oracle", "nop"].contains(&&*arm.agent), format!("The {} agent calls no model", arm.agent)),
        (
            "tasks",
            all_known && tasks.len() != TASKS,
            format!("It has {}, and LHTB has {TASKS}", format::count(tasks.len(), "task")),
        ),
        ("attempts", attempts > 1, format!("A task has {attempts} trials, and LHTB allows one")),
        (
            "budget",
            job.budget_sec(arm) != Some(BUDGET_SEC),
            format!("The agent's time is {}, and LHTB's is {BUDGET_SEC} s", job.budget(arm)),
        ),
        ("multiplier", multiplier.is_some(), format!("Timeouts are multiplied by {}", multiplier.unwrap_or(1.0))),
        (
            "verifier_timeout",
            verifier_scaled || verifier.override_timeout.or(verifier.max_timeout).is_some(),
            "The verifier's timeouts are not the tasks' own".into(),
        ),
        ("verifier_disabled", verifier.disable, "Grading was turned off".into()),
        (
            "resources",
            environment.override_cpus.is_some()
                || environment.override_memory_mb.is_some()
                || environment.override_gpus.is_some()
                || environment.ignore_cpus
                || environment.ignore_memory,
            "The limits on CPUs, memory or GPUs are not the tasks' own".into(),
        ),
        (
            "environment",
            !environment.mounts.is_empty() || !environment.extra_docker_compose.is_empty(),
            "The job adds mounts or Compose files to the tasks".into(),
        ),
        ("allowed_hosts", experiment.adds_hosts(&arm.settings), "The job lets the tasks reach more hosts".into()),
        ("host_access", experiment.allow_host_access, "Tasks were allowed to reach the host".into()),
        (
            "extra_instructions",
            !experiment.extra_instructions.is_empty(),
            "The job adds to the tasks' instructions".into(),
        ),
        (
            "diagnostic_feedback",
            experiment.feedback_mode == FeedbackMode::Diagnostic || any_record(|it| it.diagnostic_feedback),
            "Feedback to the agent was diagnostic, not binary".into(),
        ),
        (
            "kept_services",
            experiment.services == Services::Run || any_record(|it| it.keep_services),
            "All that the agent left running ran on during grading, also after a deadline".into(),
        ),
        (
            "retried",
            harbor_retries > 0,
            format!("Harbor retried {} of this job", format::count(harbor_retries as usize, "attempt")),
        ),
    ]
}

type TrialRule = (&'static str, fn(&Trial) -> bool, &'static str);

const OF_TRIALS: [TrialRule; 11] = [
    (
        "unenforced_limits",
        |trial| recorded(trial, |it| it.conditions.iter().any(|it| !it.unenforced_limits.is_empty())),
        "on an engine that did not enforce the limits on CPUs or memory",
    ),
    ("unfinished", |trial| !trial.is_finished(), "with no result yet"),
    ("artifacts", |trial| trial.status == TrialStatus::Graded && !trial.has_artifacts, "with no artifacts folder"),
    ("resumed", |trial| recorded(trial, |it| it.resumes > 0), "resumed by a new runner"),
    (
        "retried",
        |trial| recorded(trial, |it| it.earlier_attempts.iter().any(|it| it.restored_from.is_none() && !it.amended)),
        "started again after a fault",
    ),
    (
        "restored",
        |trial| recorded(trial, |it| it.earlier_attempts.iter().any(|it| it.restored_from.is_some())),
        "restored from a checkpoint after the loss of a container",
    ),
    (
        "processes_not_restored",
        |trial| recorded(trial, |it| it.restored_without_processes),
        "restored without the processes that were alive in the original",
    ),
    (
        "processes_lost",
        |trial| recorded(trial, |it| it.restarts > 0),
        "whose containers stopped and lost their processes",
    ),
    ("refused", |trial| recorded(trial, |it| it.wakes().any(Wake::was_refused)), "with text that the provider refused"),
    ("cap_reached", |trial| recorded(trial, reached_cap), "ended by a cap on tokens or cost"),
    (
        "spared_processes",
        |trial| recorded(trial, |it| proofs(it).any(|proof| !proof.spared.is_empty())),
        "graded while processes of the agent's ran",
    ),
];

fn recorded(trial: &Trial, test: fn(&TrialRecord) -> bool) -> bool {
    trial.record.as_ref().is_some_and(test)
}

fn reached_cap(record: &TrialRecord) -> bool {
    record.steps.iter().flat_map(|step| &step.agent_end).any(|end| end.cause == Cause::CapReached)
}

/// Those of the interim gradings, then those of the final ones.
pub fn proofs(record: &TrialRecord) -> impl Iterator<Item = &StillProof> {
    let interim = record.phases().flat_map(|phase| &phase.grading).map(|grading| &grading.still);
    interim.chain(record.steps.iter().flat_map(|step| &step.still))
}
