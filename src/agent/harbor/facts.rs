//! What a class is told of its trial, in the words of Harbor's own models.

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::agent::Workplace;
use crate::agent::notes::{time_note, time_note_hook};
use crate::agent::variables::path_in;
use crate::config::Feedback;
use crate::error::Result;
use crate::record::StepRecord;
use crate::sandbox::paths::TIME_NOTE;
use crate::syntax::Vars;
use crate::task::{AllowedHost, Healthcheck, McpServer, Network};

/// The default is of no trial in particular.
#[derive(Default, Serialize)]
pub struct TrialFacts {
    id: Uuid,
    name: String,
    task: String,
    path: String,
    /// For a shell that is started before the agent's phase, and lasts into it.
    shell_variables: Vars,
    mcp_servers: Vec<McpServer>,
    network: NetworkFacts,
    /// Present where there are timed gradings.
    timing: Option<Timing>,
    /// Shell code for a program's hook, which passes on the runner's notes.
    note_hook: Option<String>,
    /// Where the runner says that a sample is the best so far.
    news_file: Option<&'static str>,
    /// The rest of the task's `[environment]`, with the job's overrides.
    settings: serde_json::Map<String, Value>,
}

#[derive(Serialize)]
struct Timing {
    interval_sec: f64,
    /// Of the first step.
    budget_sec: Option<f64>,
}

/// Where the agent's time stands.
#[derive(Serialize)]
pub struct TimeFacts {
    active_sec: f64,
    budget_sec: Option<f64>,
    completed_checkpoints: usize,
    /// The word on the time, if the class has yet to hear it.
    note: Option<String>,
}

#[derive(Serialize)]
pub struct NetworkFacts {
    mode: &'static str,
    hosts: Vec<AllowedHost>,
}

impl TrialFacts {
    /// `variables` are those of the class's commands.
    pub fn of(work: Workplace, variables: &Vars) -> Result<Self> {
        let Workplace { sandbox, experiment, arm, task, templates, .. } = work;
        let environment = &task.environment;
        let limits = experiment.limits(environment);
        let has_allowlist = experiment.agent_network(arm, task, work.step).is_allowlist();
        let settings = json!({
            "docker_image": environment.docker_image,
            "build_timeout_sec": environment.build_timeout.as_secs_f64(),
            "cpus": limits.cpus,
            "memory_mb": limits.memory_mb,
            "storage_mb": environment.storage_mb,
            "gpus": Some(limits.gpus).filter(|gpus| *gpus > 0),
            "workdir": environment.workdir,
            "env": environment.env,
            "skills_dir": arm.skills_dir_in(task),
            "healthcheck": environment.healthcheck.as_ref().map(healthcheck),
        });
        Ok(Self {
            id: work.journal.read(|record| record.id(work.journal.trial_name())),
            name: work.journal.trial_name().to_owned(),
            task: task.name.rsplit('/').next().unwrap_or_default().to_owned(),
            path: path_in(variables).to_owned(),
            shell_variables: if has_allowlist { sandbox.proxy_variables() } else { Vars::new() },
            mcp_servers: experiment.mcp_servers(arm, task, templates)?,
            network: NetworkFacts::during_set_up(work),
            timing: experiment.timed_gradings.map(|timed| Timing {
                interval_sec: timed.interval.as_secs_f64(),
                budget_sec: experiment.agent_timeout(arm, work.step).map(|budget| budget.as_secs_f64()),
            }),
            note_hook: experiment.leaves_notes(arm).then(time_note_hook),
            news_file: (arm.feedback == Some(Feedback::BestOnly)).then_some(TIME_NOTE),
            settings: serde_json::from_value(settings)?,
        })
    }
}

impl TimeFacts {
    pub fn after_grading(step: &StepRecord) -> Self {
        Self {
            active_sec: step.spent_sec,
            budget_sec: step.budget_sec,
            completed_checkpoints: step.timed_gradings.len(),
            note: Some(time_note(step)),
        }
    }

    /// The latest timed grading is news if no wake has run since.
    pub fn before_wake(step: &StepRecord) -> Self {
        let last_end = step.wakes().filter_map(|wake| wake.span.finished_at).next_back();
        let is_news = step.timed_gradings.last().is_some_and(|grading| Some(grading.span.started_at) >= last_end);
        let facts = Self::after_grading(step);
        if is_news { facts } else { Self { note: None, ..facts } }
    }
}

impl NetworkFacts {
    pub fn during_set_up(work: Workplace) -> Self {
        Self::of(&work.experiment.environment_network(work.task))
    }

    pub fn during_work(work: Workplace) -> Self {
        Self::of(&work.experiment.agent_network(work.arm, work.task, work.step))
    }

    fn of(network: &Network) -> Self {
        let mode = match network {
            Network::Public => "public",
            Network::Offline => "no-network",
            Network::Allowlist(_) => "allowlist",
        };
        Self { mode, hosts: network.hosts().to_vec() }
    }
}

impl Default for NetworkFacts {
    fn default() -> Self {
        Self::of(&Network::Public)
    }
}

fn healthcheck(check: &Healthcheck) -> Value {
    json!({
        "command": check.command,
        "interval_sec": check.interval.as_secs_f64(),
        "timeout_sec": check.timeout.as_secs_f64(),
        "start_period_sec": check.start_period.as_secs_f64(),
        "start_interval_sec": check.start_interval.as_secs_f64(),
        "retries": check.retries,
    })
}
