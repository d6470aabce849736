//! A job as reports see it: its arms, each with every planned trial.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::format;
use super::moment::Moment;
use super::trial::Trial;
use crate::audit::Audit;
use crate::config::{self, ArmIdentity, Edition, Experiment, Scoring};
use crate::error::Error;
use crate::record::{Amendment, Derivation, Derived, HeldVariables, ImageRecord, JobDir, Provenance, Time};
use crate::task::Metadata;

pub struct Job {
    pub name: String,
    pub origin: Origin,
    pub experiment: Experiment,
    pub arms: Vec<Arm>,
    /// By task, then by service. Harbor records none.
    pub images: BTreeMap<String, BTreeMap<String, ImageRecord>>,
    pub variables: HeldVariables,
    /// Present in a regrade and in a fork.
    pub derived: Option<Derived>,
    pub amendments: Vec<Amendment>,
    /// By task.
    pub metadata: BTreeMap<String, Metadata>,
    /// Present if the rewards are not the final ones.
    pub moment: Option<Moment>,
    /// Present if the reader has named one.
    pub audit: Option<Arc<Audit>>,
}

/// The program that wrote a job.
pub enum Origin {
    Ours(Box<Provenance>),
    /// Harbor deletes the attempts that it retries, and keeps only their number.
    Harbor {
        version: Option<String>,
        retries: u64,
    },
}

pub struct Arm {
    pub name: String,
    /// What the user wants it called.
    pub label: Option<String>,
    pub agent: String,
    pub settings: config::Arm,
    /// By task, then by attempt.
    pub trials: Vec<Trial>,
}

/// An arm, under the name that a report gives it.
pub struct NamedArm<'a> {
    pub name: &'a str,
    pub job: &'a Job,
    pub arm: &'a Arm,
}

impl Job {
    pub fn named_arms(&self) -> Vec<NamedArm<'_>> {
        self.arms.iter().map(|arm| NamedArm { name: arm.shown_name(), job: self, arm }).collect()
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.arms.iter().flat_map(|arm| &arm.trials)
    }

    pub fn edition(&self) -> Option<&Edition> {
        self.experiment.edition.as_ref()
    }

    pub fn is_scored_by_accuracy(&self) -> bool {
        self.edition().is_some_and(|edition| edition.score == Scoring::Accuracy)
    }

    /// The kinds that the audit has found in a task. `None` without an audit of it.
    pub fn findings_of(&self, task: &str) -> Option<Vec<String>> {
        Some(self.audit.as_ref()?.task(task)?.kinds())
    }

    pub fn is_finished(&self) -> bool {
        self.trials().all(Trial::is_finished)
    }

    pub fn is(&self, kind: Derivation) -> bool {
        self.derived.as_ref().is_some_and(|derived| derived.by == kind)
    }

    /// Such as `a regrade of pilot at final`.
    pub fn derivation(&self) -> Option<String> {
        let Derived { by, job, point } = self.derived.as_ref()?;
        Some(format!("a {} of {job} at {point}", format::words(by)))
    }

    pub fn is_scripted(&self, arm: &Arm) -> bool {
        let is_set = self.experiment.scripted_model.is_some() && arm.settings.agent.calls_model();
        is_set || arm.trials.iter().any(Trial::is_scripted)
    }

    pub fn has_scripted_arm(&self) -> bool {
        self.arms.iter().any(|arm| self.is_scripted(arm))
    }

    pub fn started_at(&self) -> Option<Time> {
        self.trials().filter_map(|trial| trial.started_at).min()
    }

    /// From the first trial's start to the last thing recorded.
    pub fn wall_sec(&self) -> Option<f64> {
        Some((self.trials().filter_map(|trial| trial.last_at).max()? - self.started_at()?).as_seconds_f64())
    }

    /// The program that wrote the job, with its version.
    pub fn writer(&self) -> String {
        let (program, version) = match &self.origin {
            Origin::Ours(provenance) => ("lhtb-docker", provenance.lhtb_docker.as_str()),
            Origin::Harbor { version, .. } => ("Harbor", version.as_deref().unwrap_or_default()),
        };
        format!("{program} {version}").trim_end().to_owned()
    }

    pub fn agent_multiplier(&self) -> f64 {
        self.experiment.agent_timeout_multiplier.unwrap_or(self.experiment.timeout_multiplier)
    }

    /// The agent's time in every task. `None` when each task keeps its own.
    pub fn budget_sec(&self, arm: &Arm) -> Option<f64> {
        let set = self.experiment.set_budget(&arm.settings)?.min(arm.settings.max_timeout.unwrap_or(Duration::MAX));
        Some(set.as_secs_f64() * self.agent_multiplier())
    }

    /// The agent's time in words. Arms with the same words have the same time.
    pub fn budget(&self, arm: &Arm) -> String {
        if let Some(seconds) = self.budget_sec(arm) {
            return format!("{seconds} s");
        }
        let mut words = "each task's own".to_owned();
        if let Some(limit) = arm.settings.max_timeout {
            words += &format!(", at most {} s", limit.as_secs_f64());
        }
        if self.agent_multiplier() != 1.0 {
            words += &format!(", times {}", self.agent_multiplier());
        }
        words
    }
}

impl Arm {
    pub fn shown_name(&self) -> &str {
        self.label.as_ref().unwrap_or(&self.name)
    }

    pub fn identity(&self) -> ArmIdentity<'_> {
        let mut addresses = Vec::from_iter(self.providers().into_keys().map(str::to_owned));
        if addresses.is_empty() {
            addresses.extend(self.settings.base_url.clone());
        }
        ArmIdentity { arm: &self.settings, addresses }
    }

    /// Such as `codex, heartbeat, openai/gpt-5.6-sol, effort max`.
    pub fn description(&self) -> String {
        let mode = self.settings.agent.mode().map(str::to_owned);
        let effort = self.settings.agent.kwargs()["reasoning_effort"].as_str().map(|effort| format!("effort {effort}"));
        format::joined([Some(self.agent.clone()), mode, self.settings.model_name.clone(), effort], ", ")
    }

    /// The address of each provider that the arm's trials asked, with the models that answered there.
    pub fn providers(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut providers = BTreeMap::<_, BTreeSet<_>>::new();
        for (address, models) in self.trials.iter().flat_map(|trial| &trial.record).flat_map(|it| &it.providers) {
            providers.entry(address.as_str()).or_default().extend(models.iter().map(String::as_str));
        }
        providers
    }

    /// Such as `https://provider.example/v1 (answered as gpt-5.6-sol-2026-07-01)`.
    pub fn describe_providers(&self) -> Option<String> {
        let describe = |(address, models): (&str, BTreeSet<&str>)| match Vec::from_iter(models).join(", ") {
            models if models.is_empty() => address.to_owned(),
            models => format!("{address} (answered as {models})"),
        };
        Some(Vec::from_iter(self.providers().into_iter().map(describe)).join("; ")).filter(|text| !text.is_empty())
    }

    /// The trials whose task is known.
    pub fn by_task(&self) -> BTreeMap<&str, Vec<&Trial>> {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for trial in &self.trials {
            if let Some(task) = &trial.task {
                tasks.entry(task.as_str()).or_default().push(trial);
            }
        }
        tasks
    }
}

pub fn not_a_job(dir: &JobDir, reason: &str) -> Error {
    Error::input(format!("{} is not a job: {reason}", dir.0.display()))
        .hint("name the job's own folder, such as jobs/NAME")
}
