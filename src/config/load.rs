//! Puts the sources of settings together, in their order.

use std::path::PathBuf;

use super::draft::Draft;
use super::overrides::Override;
use super::selection::{self, Source};
use super::settings::{self, Group};
use super::{Experiment, Host, Overrides, Schedule, Services, TaskRef, arms, host, var};
use crate::error::{Error, Result};
use crate::syntax::yaml;
use crate::task::{self, GroupedWarnings, Task};

const HEARTBEAT_JOB: &str = include_str!("../../configs/heartbeat.yaml");
const SMOKE_TASK: &str = "tabular-data-feature-covshift";

/// Which job a command starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preset {
    /// Only what the flags and their job files say.
    Run,
    /// One task of the LHTB job.
    Smoke(Option<String>),
    /// The LHTB job, unless the flags give a job file.
    Full,
}

impl Preset {
    /// For commands that serve both kinds of job: LHTB's, unless the flags name another.
    pub fn implied(flags: &Overrides) -> Self {
        if flags.job_files.is_empty() && flags.paths.is_empty() { Self::Full } else { Self::Run }
    }
}

pub struct Loaded {
    pub experiment: Experiment,
    pub schedule: Schedule,
    pub host: Host,
    pub job_name: String,
    /// Absolute.
    pub jobs_dir: PathBuf,
    pub quiet: bool,
    /// Those of `experiment`, with their files checked.
    pub tasks: Vec<Task>,
    /// Of the host, the job and its tasks.
    pub warnings: Vec<String>,
    unfiltered: Vec<TaskRef>,
}

impl Loaded {
    /// Holds all the job file's tasks to its expected shape, however few of them the flags select.
    pub fn check_shape(&self) -> Result<()> {
        let Some(shape) = &self.experiment.expected_shape else { return Ok(()) };
        shape.check(&task::load_all(self.unfiltered.iter().map(|task| Task::load(&task.path)))?)
    }
}

pub fn load(flags: &Overrides, preset: Preset) -> Result<Loaded> {
    load_on(flags.host()?, flags, preset)
}

/// The settings that shape a task's containers, and the warnings about them. No task is selected or read.
pub fn load_without_tasks(flags: &Overrides, host: &Host) -> Result<(Experiment, Vec<String>)> {
    let mut draft = Draft::new(host);
    draft.overlay_files(&flags.job_files)?;
    draft.apply(&flags.job)?;
    Ok((draft.experiment, draft.warnings))
}

pub(super) fn load_on(mut host: Host, flags: &Overrides, preset: Preset) -> Result<Loaded> {
    let mut flags = flags.clone();
    let mut draft = Draft::new(&host);
    if preset != Preset::Run && flags.job_files.is_empty() {
        draft.overlay("the built-in job", &yaml::parse(HEARTBEAT_JOB)?)?;
    }
    draft.overlay_files(&flags.job_files)?;
    if let Preset::Smoke(task) = &preset {
        flags.include.extend(task.clone());
        if flags.include.is_empty() {
            flags.include.push(SMOKE_TASK.to_owned());
        }
        // The job file's name belongs to the whole job.
        draft.job_name = None;
    }
    if !flags.paths.is_empty() {
        draft.sources = flags.paths.iter().map(|path| Source::at(path)).collect();
        draft.experiment.expected_shape = None;
    }
    draft.apply(&Override::from_variables(&host, Group::OF_JOB.into_iter().flat_map(settings::of)))?;
    draft.apply(&flags.job)?;

    let Draft { mut experiment, schedule, job_name, jobs_dir, quiet, sources, .. } = draft;
    if preset != Preset::Run && experiment.services == Services::Auto {
        experiment.services = Services::OnCall;
    }
    experiment.arms = arms::complete(experiment.arms, &flags, &host, experiment.scripted_model.is_some())?;
    if let Some(url) = &flags.base_url {
        experiment.replace_base_url(url)?;
    }
    experiment.choose_providers(&host);
    experiment.extra_instructions.splice(..0, draft.instruction_files);
    experiment.refer_to_host_secrets(&host);
    experiment.withhold_keys_if_scripted(&mut host);
    schedule.check(&experiment)?;
    let selection = selection::select(&sources, &flags, &host)?;
    experiment.tasks = selection.tasks;
    let tasks = experiment.load_tasks()?;

    let mut warnings = [host.warnings.clone(), draft.warnings, selection.warnings].concat();
    warnings.extend(notes(&experiment, &selection.unfiltered, &host));
    let mut of_tasks = GroupedWarnings::default();
    tasks.iter().for_each(|task| of_tasks.add(&task.dir_name, &task.warnings));
    warnings.extend(of_tasks.lines());
    Ok(Loaded {
        job_name: job_name.unwrap_or_else(|| default_job_name(&preset)),
        jobs_dir: jobs_dir.map_or_else(|| std::path::absolute("jobs"), Ok)?,
        unfiltered: selection.unfiltered,
        experiment,
        schedule,
        host,
        quiet,
        tasks,
        warnings,
    })
}

fn default_job_name(preset: &Preset) -> String {
    let prefix = match preset {
        Preset::Run => "",
        Preset::Smoke(_) => "smoke__",
        Preset::Full => "full__",
    };
    format!("{prefix}{}", chrono::Local::now().format("%Y-%m-%d__%H-%M-%S"))
}

fn notes(experiment: &Experiment, unfiltered: &[TaskRef], host: &Host) -> Vec<String> {
    let mut notes = Vec::new();
    if host::setting(&host.vars, var::RUNNER_RESTARTS).is_some_and(|restarts| restarts != "0") {
        notes.push(
            "RUNNER_RESTARTS has no effect: if the runner dies, its trials wait in their containers, and \
             `lhtb-docker resume JOB` goes on from there"
                .to_owned(),
        );
    }
    let is_task = |name: &String| unfiltered.iter().chain(&experiment.tasks).any(|t| t.name() == *name);
    for name in experiment.spared_commands.keys().filter(|name| !is_task(name)) {
        notes.push(format!("`lhtb_docker.spared_commands` names `{name}`, which is no task of this job"));
    }
    let is_used = |model: &String| experiment.arms.iter().any(|arm| arm.model_names().any(|name| name == model));
    for model in experiment.prices.keys().filter(|model| !is_used(model)) {
        notes.push(format!("`lhtb_docker.prices` has a price for `{model}`, which no arm of this job uses"));
    }
    notes
}

impl Schedule {
    /// For a resume: the stored schedule stands in for the job file.
    pub fn overridden(self, flags: &Overrides, host: &Host, experiment: &Experiment) -> Result<Self> {
        let mut draft = Draft { schedule: self, ..Draft::new(host) };
        draft.apply(&Override::from_variables(host, settings::of(Group::Schedule)))?;
        draft.apply(&flags.job)?;
        draft.schedule.check(experiment)?;
        Ok(draft.schedule)
    }

    fn check(&self, experiment: &Experiment) -> Result<()> {
        let unpriced = experiment.arms.iter().find(|arm| arm.agent.calls_model() && experiment.price(arm).is_none());
        match unpriced.and_then(|arm| arm.model_name.as_ref()) {
            Some(model) if self.trial_caps.usd.or(self.job_caps.usd).is_some() => {
                Err(Error::input(format!("a cap in dollars needs the price of {model}"))
                    .hint("add it to `lhtb_docker.prices` in the job file, or cap tokens"))
            }
            _ => Ok(()),
        }
    }
}
