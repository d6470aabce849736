//! Puts the sources of settings together, in their order.

use std::path::PathBuf;

use super::draft::Draft;
use super::notes::notes;
use super::overrides::Override;
use super::selection::{self, Found};
use super::settings::{self, Group};
use super::skills::find_skills;
use super::source::Source;
use super::{
    Arm, AuditScope, Downloads, Edition, Experiment, Host, Overrides, Pricing, Schedule, Services, TaskRef, arms,
};
use crate::error::{Error, Result};
use crate::syntax::yaml;
use crate::task::{GroupedWarnings, Task};

const HEARTBEAT_JOB: &str = include_str!("../../configs/heartbeat.yaml");

/// Which job a command starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preset {
    /// Only what the flags and their job files say.
    Run,
    /// The built-in job on an edition's tasks, unless the flags give a job file.
    Full,
    /// One task of that job.
    Smoke(Option<String>),
}

impl Preset {
    /// For commands that serve both kinds of job: an edition's, unless the flags name other tasks or a job file.
    pub fn implied(flags: &Overrides) -> Self {
        let named = &flags.named;
        let is_edition = |dataset: &String| dataset.split('@').next().and_then(Edition::of_dataset).is_some();
        let has_own_tasks = !flags.paths.is_empty() || !named.tasks.is_empty() || named.repository.is_some();
        let is_own_job = has_own_tasks || !flags.job_files.is_empty() || !named.datasets.iter().all(is_edition);
        if is_own_job { Self::Run } else { Self::Full }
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
        shape.check(&Vec::from_iter(self.unfiltered.iter().map(|task| task.path.as_path())))
    }
}

/// The settings that shape a task's containers, and the warnings about them. No task is selected or read.
pub fn load_without_tasks(flags: &Overrides, host: &Host) -> Result<(Experiment, Vec<String>)> {
    let mut draft = Draft::new(host);
    draft.overlay_files(&flags.job_files)?;
    draft.apply(&flags.job)?;
    Ok((draft.experiment, draft.warnings))
}

pub fn load(flags: &Overrides, preset: Preset, mut host: Host, downloads: &dyn Downloads) -> Result<Loaded> {
    let mut draft = draft(flags, &preset, &host)?;
    let jobs_dir = draft.jobs_dir.take().map_or_else(|| std::path::absolute("jobs"), Ok)?;
    let job_name = draft.job_name.take().or(flags.usual_job_name.clone()).unwrap_or_else(|| default_job_name(&preset));
    let Draft { mut experiment, mut schedule, quiet, sources, .. } = draft;
    experiment.arms = arms::complete(experiment.arms, flags, &host, experiment.scripted_model.is_some())?;
    find_skills(&mut experiment.arms, &host, downloads)?;
    if let Some(url) = &flags.base_url {
        experiment.replace_base_url(url)?;
    }
    experiment.choose_providers(&host);
    experiment.extra_instructions.splice(..0, draft.instruction_files);
    experiment.refer_to_host_secrets(&host);
    experiment.withhold_keys_if_scripted(&mut host);
    schedule.check(&experiment, &host)?;

    if sources.is_empty() {
        return Err(Error::input("the job has no tasks")
            .hint("pass -p with a task or a folder of tasks, -d with a dataset's name, or -c with a job file"));
    }
    let found = Found::in_sources(sources, &host, downloads, &jobs_dir.join(&job_name))?;
    let edition = experiment.edition.take().or_else(|| Edition::recognise(&found.signs()).cloned());
    let followed = edition.as_ref().filter(|_| draft.follows_edition);
    let mut warnings = [host.warnings.clone(), draft.warnings].concat();
    warnings.extend(draft.timed.settle(&mut experiment, followed.and_then(|edition| edition.grading_interval))?);
    if let Some(edition) = followed {
        if !draft.has_attempts && !matches!(preset, Preset::Smoke(_)) {
            experiment.n_attempts = edition.attempts;
        }
        let other_budget = take_budget(&mut experiment, edition);
        if preset == Preset::Full {
            warnings.extend(other_budget);
        }
    }
    if experiment.services == Services::Auto {
        experiment.services = match followed {
            Some(edition) => edition.services.unwrap_or(Services::Auto),
            None if preset == Preset::Run => Services::Auto,
            None => Services::OnCall,
        };
    }

    if let Some(scope) = &flags.audit {
        make_an_audit(&mut experiment, &mut schedule, scope)?;
    }

    let selection = found.select(&with_smoke_task(flags, &preset, edition.as_ref(), &found))?;
    let reads_all = experiment.expected_shape.as_ref().is_some_and(|shape| shape.needs_files());
    selection::fetch(&selection.tasks, downloads)?;
    if reads_all {
        selection::fetch(&selection.unfiltered, downloads)?;
    }
    experiment.tasks = selection.tasks;
    experiment.datasets = found.datasets;
    experiment.edition = edition;
    let tasks = experiment.load_tasks()?;
    experiment.sampling.check(&tasks, experiment.arms.iter().any(|arm| arm.feedback.is_some()))?;

    warnings.extend(selection.warnings);
    warnings.extend(notes(&experiment, &selection.unfiltered, &host));
    let mut of_tasks = GroupedWarnings::default();
    for task in &tasks {
        of_tasks.add(&task.dir_name, &task.warnings);
    }
    warnings.extend(of_tasks.lines());
    let unfiltered = selection.unfiltered;
    Ok(Loaded { experiment, schedule, host, job_name, jobs_dir, quiet, tasks, warnings, unfiltered })
}

/// With all the sources of settings laid over each other, and an edition's tasks if they name none.
fn draft(flags: &Overrides, preset: &Preset, host: &Host) -> Result<Draft> {
    let mut draft = Draft::new(host);
    if *preset != Preset::Run && flags.job_files.is_empty() {
        draft.overlay("the built-in job", &yaml::parse(HEARTBEAT_JOB)?)?;
    }
    draft.overlay_files(&flags.job_files)?;
    if matches!(preset, Preset::Smoke(_)) {
        // The job file's name belongs to the whole job.
        draft.job_name = None;
    }
    let of_flags = Source::of_flags(flags, host)?;
    if !of_flags.is_empty() {
        draft.sources = of_flags;
        draft.experiment.expected_shape = None;
    }
    draft.apply(&Override::from_variables(host, Group::OF_JOB.into_iter().flat_map(settings::of)))?;
    draft.apply(&flags.job)?;
    if draft.sources.is_empty() && (draft.follows_edition || *preset != Preset::Run) {
        let edition = match draft.experiment.edition.take() {
            Some(named) => named,
            None => Edition::of_checkout(&host.lhtb_checkout()?).expect("a checkout has tasks/").clone(),
        };
        draft.sources = Source::of_edition(&edition, host)?;
        draft.follows_edition = true;
        draft.experiment.expected_shape.get_or_insert_with(|| edition.shape.clone());
        draft.experiment.edition = Some(edition);
    }
    Ok(draft)
}

/// Each arm gets one grading, whatever an edition asks of a run.
fn make_an_audit(experiment: &mut Experiment, schedule: &mut Schedule, scope: &AuditScope) -> Result<()> {
    if experiment.verifier.disable {
        return Err(Error::input("an audit has to run the tests").hint("leave out --disable-verification"));
    }
    experiment.audit = Some(scope.clone());
    experiment.n_attempts = 1;
    experiment.timed_gradings = None;
    // It brings the checkpoint at the start, which tells the solution's files from the task's.
    schedule.checkpoints.at_end = true;
    Ok(())
}

/// Gives it to the arms that have none. Returns a warning if one has another.
fn take_budget(experiment: &mut Experiment, edition: &Edition) -> Option<String> {
    let budget = edition.budget?;
    for arm in &mut experiment.arms {
        arm.override_timeout.get_or_insert(budget);
    }
    let other = experiment.arms.iter().filter_map(|arm| experiment.set_budget(arm)).find(|own| *own != budget)?;
    let other = other.as_secs_f64();
    let budget = budget.as_secs_f64();
    Some(format!("the agent's time is set to {other} s, and {} gives {budget} s", edition.title))
}

/// Under `smoke`: the task that is named, or else the edition's, or else the first.
fn with_smoke_task(flags: &Overrides, preset: &Preset, edition: Option<&Edition>, found: &Found) -> Overrides {
    let mut flags = flags.clone();
    let Preset::Smoke(task) = preset else { return flags };
    flags.include.extend(task.clone());
    if flags.include.is_empty() {
        flags.include.extend(edition.and_then(|it| it.smoke_task.clone()).filter(|task| found.has_task(task)));
        flags.n_tasks.get_or_insert(1);
    }
    flags
}

fn default_job_name(preset: &Preset) -> String {
    let prefix = match preset {
        Preset::Run => "",
        Preset::Smoke(_) => "smoke__",
        Preset::Full => "full__",
    };
    format!("{prefix}{}", chrono::Local::now().format("%Y-%m-%d__%H-%M-%S"))
}

impl Schedule {
    /// For a resume: the stored schedule stands in for the job file.
    pub fn overridden(self, flags: &Overrides, host: &Host, experiment: &Experiment) -> Result<Self> {
        let mut draft = Draft { schedule: self, ..Draft::new(host) };
        draft.apply(&Override::from_variables(host, settings::of(Group::Schedule)))?;
        draft.apply(&flags.job)?;
        draft.schedule.check(experiment, host)?;
        Ok(draft.schedule)
    }

    fn check(&self, experiment: &Experiment, host: &Host) -> Result<()> {
        let is_unpriced = |arm: &&Arm| Pricing::new(experiment, arm).likely_source(&arm.provider_host(host)).is_none();
        let unpriced = experiment.model_arms().filter(is_unpriced).find_map(|arm| arm.model_name.as_ref());
        match unpriced {
            Some(model) if self.trial_caps.usd.or(self.job_caps.usd).is_some() => {
                Err(Error::input(format!("a cap in dollars needs the price of {model}, and none is built in"))
                    .hint("add it to `lhtb_docker.prices` in the job file, or cap tokens"))
            }
            _ => Ok(()),
        }
    }
}
