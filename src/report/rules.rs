//! Where an arm departs from its edition's rules, or from the conditions that any score takes for granted.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::edition::{self, Check};
use super::job::{Arm, Job, Origin};
use super::moment::Moment;
use super::trial::Trial;
use super::{amendments, format};
use crate::config::{Edition, FeedbackMode, Services};
use crate::record::{Cause, Derivation, EarlierAttempt, Fate, Owner, StillProof, TrialRecord, TrialStatus, Wake};

/// The rules that mean nothing without an edition.
const OF_EDITIONS: [&str; 3] = ["agent", "artifacts", "setup_timeout"];

#[derive(Serialize)]
pub struct Departure {
    /// A stable name, for programs.
    pub rule: &'static str,
    pub detail: String,
    /// Empty when it is a setting of the whole arm.
    pub trials: Vec<String>,
    /// Whether the edition's leaderboard would refuse the arm for it.
    pub breaks_a_rule: bool,
}

impl Departure {
    fn new(rule: &'static str, detail: String, trials: Vec<String>) -> Self {
        Self { rule, detail, trials, breaks_a_rule: false }
    }

    pub fn sentence(&self) -> String {
        if self.trials.is_empty() {
            self.detail.clone()
        } else {
            format!("{}: {}", self.detail, format::some(&self.trials))
        }
    }
}

pub fn departures(job: &Job, arm: &Arm) -> Vec<Departure> {
    let mut checks = job.edition().map(|edition| edition::checks(job, arm, edition)).unwrap_or_default();
    checks.extend(of_settings(job, arm));
    checks.retain(|(_, applies, _)| *applies);
    let mut found =
        Vec::from_iter(checks.into_iter().map(|(rule, _, detail)| Departure::new(rule, detail, Vec::new())));
    found.extend(of_amendments(job, arm));
    found.extend(of_builds(job, arm));
    for (rule, applies, what) in OF_TRIALS {
        let trials: Vec<_> = arm.trials.iter().filter(|it| applies(it)).map(|it| it.label().to_owned()).collect();
        if !trials.is_empty() {
            found.push(Departure::new(rule, format!("{} {what}", format::count(trials.len(), "trial")), trials));
        }
    }
    match job.edition() {
        Some(edition) => found.iter_mut().for_each(|it| it.breaks_a_rule = !edition.tolerates(it.rule)),
        None => found.retain(|departure| !OF_EDITIONS.contains(&departure.rule)),
    }
    found.sort_by_key(|departure| !departure.breaks_a_rule);
    found
}

pub fn are_met(departures: &[Departure]) -> bool {
    !departures.iter().any(|departure| departure.breaks_a_rule)
}

/// What stands above the departures. `None` if there is nothing to say.
pub fn verdict(job: &Job, departures: &[Departure]) -> Option<String> {
    let Some(Edition { title, .. }) = job.edition() else {
        return (!departures.is_empty()).then(|| "Departures from a plain run:".to_owned());
    };
    let broken = departures.iter().filter(|departure| departure.breaks_a_rule).count();
    let verdict = match (broken, departures.len() - broken) {
        (0, 0) => "met".to_owned(),
        (0, tolerated) => format!("met, with {} that they tolerate", format::count(tolerated, "departure")),
        (_, 0) => format!("not met, {}", format::count(broken, "departure")),
        (_, tolerated) => {
            format!("not met, {}, and then {tolerated} that they tolerate", format::count(broken, "departure"))
        }
    };
    Some(format!("{title}'s submission rules: {verdict}"))
}

/// The rules of which a job's folder holds no evidence.
pub fn unchecked(job: &Job) -> Vec<String> {
    let Some(edition) = job.edition() else { return Vec::new() };
    let mut rules = edition.unchecked.clone();
    if edition::official_notice(job).is_none() {
        rules.insert(0, format!("the tasks are those of {}, unchanged", edition.title));
    }
    if matches!(job.origin, Origin::Harbor { .. }) && edition.budget.is_some() {
        rules.push("Harbor honoured continue_until_timeout, with binary feedback".to_owned());
    }
    rules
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
                found.push(Departure::new("amended", detail, Vec::new()));
            }
            let rerun = own.iter().filter(|trial| trial.fate == Fate::RunAgain && trial.reward.is_some());
            had_rewards.extend(rerun.map(|trial| trial.name.clone()));
            let rerun = own.iter().filter(|trial| trial.fate == Fate::RunAgain && trial.was_void);
            were_void.extend(rerun.map(|trial| trial.name.clone()));
        }
    }
    if !were_void.is_empty() {
        let detail = format!("{} run again after a void reward", format::count(were_void.len(), "trial"));
        found.insert(0, Departure::new("rerun_after_void", detail, were_void));
    }
    if !had_rewards.is_empty() {
        let detail = format!("{} run again after a valid reward", format::count(had_rewards.len(), "trial"));
        found.insert(0, Departure::new("rerun_with_reward", detail, had_rewards));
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
    Some(Departure::new("image_builds", detail, trials))
}

fn of_settings(job: &Job, arm: &Arm) -> Vec<Check> {
    let experiment = &job.experiment;
    let environment = &experiment.environment;
    let verifier = &experiment.verifier;
    let any_record = |test: fn(&TrialRecord) -> bool| arm.trials.iter().any(|trial| recorded(trial, test));
    let of_setup = [experiment.agent_setup_timeout_multiplier, experiment.environment_build_timeout_multiplier];
    let has_other_setup = of_setup.iter().any(Option::is_some) || arm.settings.override_setup_timeout.is_some();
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
        ("at", job.moment.is_some(), job.moment.map(Moment::sentence).unwrap_or_default()),
        ("regrade", job.is(Derivation::Regrade), derivation.clone()),
        ("fork", job.is(Derivation::Fork), derivation),
        ("provider", providers.len() > 1, format!("It ran on more than one provider: {}", list(providers))),
        ("answering_model", models.len() > 1, format!("More than one model answered: {}", list(models))),
        ("ignored_options", !ignored.is_empty(), format!("These `kwargs` were ignored: {}", ignored.join(", "))),
        ("scripted_model", job.is_scripted(arm), "The model was scripted".into()),
        ("agent", ["oracle", "nop"].contains(&&*arm.agent), format!("The {} agent calls no model", arm.agent)),
        ("setup_timeout", has_other_setup, "The time for building or for the agent's set-up is overridden".into()),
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

const OF_TRIALS: [TrialRule; 13] = [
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
        "retried_on_verdict",
        |trial| recorded(trial, |it| it.earlier_attempts.iter().any(was_retried_on_verdict)),
        "started again after a failure of the agent's or the task's own",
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
    (
        "cap_reached",
        |trial| recorded(trial, |it| has_ended_with(it, Cause::CapReached)),
        "ended by a cap on tokens or cost",
    ),
    ("stopped", |trial| recorded(trial, |it| has_ended_with(it, Cause::Stopped)), "ended early with `stop`"),
    (
        "spared_processes",
        |trial| recorded(trial, |it| proofs(it).any(|proof| !proof.spared.is_empty())),
        "graded while processes of the agent's ran",
    ),
];

fn recorded(trial: &Trial, test: fn(&TrialRecord) -> bool) -> bool {
    trial.record.as_ref().is_some_and(test)
}

/// Only a job's own list of exceptions to retry brings this about.
fn was_retried_on_verdict(attempt: &EarlierAttempt) -> bool {
    let is_spoiled = matches!(Owner::of(&attempt.exception.exception_type), Owner::Machine | Owner::Provider);
    attempt.retried && !attempt.exception.may_retry() && !is_spoiled
}

fn has_ended_with(record: &TrialRecord, cause: Cause) -> bool {
    record.steps.iter().flat_map(|step| &step.agent_end).any(|end| end.cause == cause)
}

/// Those of the interim gradings, then those of the final ones.
pub fn proofs(record: &TrialRecord) -> impl Iterator<Item = &StillProof> {
    let interim = record.interim_gradings().map(|grading| &grading.still);
    interim.chain(record.steps.iter().flat_map(|step| &step.still))
}
