//! The flags that describe a job. Where Harbor has the same flag, it has Harbor's name.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde_yaml::{Mapping, Value};

use crate::config::{Override, Overrides};
use crate::record::Shard;

/// Which tasks, and which job file.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Tasks")]
pub struct SelectFlags {
    /// A task's folder, or a folder of tasks; replaces the job file's
    #[arg(short, long, value_name = "DIR")]
    pub path: Vec<PathBuf>,
    /// A job file in Harbor's format, YAML or JSON; a later one is laid over an earlier one
    #[arg(short, long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// Only the tasks whose folder's name matches; replaces the job file's filters
    #[arg(short, long, value_name = "GLOB")]
    pub include_task_name: Vec<String>,
    /// Leave out the tasks whose folder's name matches
    #[arg(short = 'x', long, value_name = "GLOB")]
    pub exclude_task_name: Vec<String>,
    /// Only the first N tasks that the filters leave
    #[arg(short = 'l', long, value_name = "N")]
    pub n_tasks: Option<NonZeroUsize>,
    #[command(flatten)]
    pub host: HostFlags,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "This machine")]
pub struct HostFlags {
    /// Read variables from this file instead of ./.env
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// The provider's address [variables: OPENAI_BASE_URL, and ANTHROPIC_BASE_URL for anthropic/ models]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
}

/// What a resume may change.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Schedule and caps (`none` lifts a limit)")]
pub struct ScheduleFlags {
    /// Trials that run at once [default: 4] [variable: CONCURRENCY]
    #[arg(short, long, value_name = "N")]
    n_concurrent: Option<String>,
    /// How often a trial starts again after a fault of the infrastructure [variable: LHTB_MAX_RETRIES]
    #[arg(short = 'r', long, value_name = "N")]
    max_retries: Option<String>,
    /// Cap the tokens of each trial, input and output together
    #[arg(long, value_name = "N")]
    max_trial_tokens: Option<String>,
    /// Cap the cost of each trial; needs prices in the job file
    #[arg(long, value_name = "USD")]
    max_trial_usd: Option<String>,
    /// Cap the tokens of the whole job
    #[arg(long, value_name = "N")]
    max_job_tokens: Option<String>,
    /// Cap the cost of the whole job; needs prices in the job file
    #[arg(long, value_name = "USD")]
    max_job_usd: Option<String>,
    /// Start a trial only while the running ones, with it, declare at most this many CPUs
    #[arg(long, value_name = "CPUS")]
    admit_cpus: Option<String>,
    /// The same for memory
    #[arg(long, value_name = "MIB")]
    admit_memory_mb: Option<String>,
    /// When to save the agent's work: auto, final, phase, wake, replan, a number of seconds, or off [default: auto]
    #[arg(long, value_name = "WHEN[,WHEN]")]
    checkpoints: Option<String>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Agent")]
pub struct AgentFlags {
    /// codex, terminus-2, claude-code, mini-swe-agent, another of Harbor's, your own module:Class, command, oracle (the
    /// task's own solution) or nop; repeat it for an arm with each [default: the job file's, or oracle]
    #[arg(short, long, alias = "agent-import-path", value_name = "NAME")]
    pub agent: Vec<String>,
    /// A Python package that your agent's class needs, as pip names it
    #[arg(long, value_name = "PACKAGE")]
    with: Vec<String>,
    /// The variable that holds the provider's key [default: OPENAI_API_KEY, or ANTHROPIC_API_KEY for anthropic/ models]
    #[arg(long, value_name = "NAME")]
    api_key_name: Option<String>,
    /// The provider's API: openai_chat_completions, openai_responses or anthropic_messages [default: by the model]
    #[arg(long, value_name = "FORMAT")]
    api_format: Option<String>,
    /// The model, as PROVIDER/MODEL; repeat it for an arm with each [variable: MODEL_NAME]
    #[arg(short, long, value_name = "NAME")]
    pub model: Vec<String>,
    /// The reasoning effort, such as low, high or max [variable: REASONING_EFFORT]
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// An option of the agent, such as execution_mode=plain for codex or max_turns=50 for terminus-2
    #[arg(long = "ak", alias = "agent-kwarg", value_name = "KEY=VALUE", value_parser = pair)]
    kwargs: Vec<(String, String)>,
    /// Let the agent reach this host, in tasks with no internet
    #[arg(long, value_name = "HOST")]
    allow_agent_host: Vec<String>,
    /// A variable for the agent
    #[arg(long = "ae", alias = "agent-env", value_name = "NAME=VALUE", value_parser = pair)]
    agent_env: Vec<(String, String)>,
    /// The agent's time in every task [variable: AGENT_TIMEOUT_SEC]
    #[arg(long, value_name = "SECONDS")]
    agent_timeout_sec: Option<String>,
    /// Text to append to every instruction
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    extra_instruction: Vec<String>,
    /// A file to append to every instruction
    #[arg(long, value_name = "FILE")]
    extra_instruction_path: Vec<String>,
    /// Answer the agent from a script, the built-in one or FILE: no provider, key or cost
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "true")]
    pub scripted_model: Option<String>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Time")]
struct TimeFlags {
    /// Multiply every timeout
    #[arg(long, value_name = "X")]
    timeout_multiplier: Option<String>,
    /// Multiply the agent's timeout by this instead
    #[arg(long, value_name = "X")]
    agent_timeout_multiplier: Option<String>,
    /// Multiply the verifier's timeout by this instead
    #[arg(long, value_name = "X")]
    verifier_timeout_multiplier: Option<String>,
    /// Multiply the timeout of the agent's set-up by this instead
    #[arg(long, value_name = "X")]
    agent_setup_timeout_multiplier: Option<String>,
    /// Multiply the timeout of the build and start by this instead
    #[arg(long, value_name = "X")]
    environment_build_timeout_multiplier: Option<String>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Containers")]
pub struct EnvironmentFlags {
    /// Build from the task's Dockerfile even when it names an image
    #[arg(long)]
    force_build: bool,
    /// Replace every task's CPU limit
    #[arg(long, value_name = "CPUS")]
    override_cpus: Option<String>,
    /// Replace every task's memory limit
    #[arg(long, value_name = "MIB")]
    override_memory_mb: Option<String>,
    /// Replace every task's number of GPUs
    #[arg(long, value_name = "N")]
    override_gpus: Option<String>,
    /// What to do with declared CPUs: limit or ignore [default: limit]
    #[arg(long, value_name = "POLICY")]
    cpus: Option<String>,
    /// What to do with declared memory: limit or ignore [default: limit]
    #[arg(long, value_name = "POLICY")]
    memory: Option<String>,
    /// Mounts for the agent's container: a JSON list in Compose's long form
    #[arg(long, alias = "mounts-json", value_name = "JSON", value_parser = json)]
    mounts: Option<Value>,
    /// A Compose file to lay over each task's
    #[arg(long, value_name = "FILE")]
    extra_docker_compose: Vec<String>,
    /// Let tasks reach the host: privileges, devices, published ports, binds outside the task
    #[arg(long)]
    allow_host_access: bool,
    /// Let tasks with no internet reach this host, such as example.org, *.example.org or 10.0.0.0/8
    #[arg(long, value_name = "HOST")]
    allow_environment_host: Vec<String>,
    /// Accepted as in Harbor: containers are always removed; `shell` opens one again from a checkpoint
    #[arg(long, alias = "delete")]
    no_delete: bool,
    /// Accepted as in Harbor: only docker
    #[arg(short, long = "env", value_name = "TYPE", hide = true)]
    environment_type: Option<String>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Grading")]
struct GradingFlags {
    /// A variable for the verifier
    #[arg(long = "ve", alias = "verifier-env", value_name = "NAME=VALUE", value_parser = pair)]
    verifier_env: Vec<(String, String)>,
    /// Let the tests reach this host, in tasks with no internet
    #[arg(long, value_name = "HOST")]
    allow_verifier_host: Vec<String>,
    /// Run the agent, and grade nothing
    #[arg(long)]
    disable_verification: bool,
    /// Also collect this path from every trial
    #[arg(long, value_name = "PATH")]
    artifact: Vec<String>,
    /// What the agent left running, during the tests: auto, run, on-call or none [default: auto]
    #[arg(long, value_name = "MODE")]
    services: Option<String>,
    /// The same as --services run
    #[arg(long, conflicts_with = "services")]
    keep_services: bool,
}

/// Everything about a new job.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Job")]
pub struct JobFlags {
    /// The job's folder is DIR/NAME [default: jobs]
    #[arg(short = 'o', long, value_name = "DIR")]
    pub jobs_dir: Option<String>,
    /// Running a name again resumes that job [default: the date and time]
    #[arg(long, value_name = "NAME")]
    pub job_name: Option<String>,
    /// Trials of each task and arm [default: 1]
    #[arg(short = 'k', long, value_name = "N")]
    n_attempts: Option<String>,
    /// Only the Ith of N stable parts of the job; `merge` joins them
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Give tasks the host variables that they ask for, without a question
    #[arg(short, long)]
    pub yes: bool,
    /// Show no progress
    #[arg(short, long, alias = "silent")]
    quiet: bool,
    #[command(flatten)]
    pub select: SelectFlags,
    #[command(flatten)]
    pub agent: AgentFlags,
    #[command(flatten)]
    schedule: ScheduleFlags,
    #[command(flatten)]
    time: TimeFlags,
    #[command(flatten)]
    environment: EnvironmentFlags,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

/// The flags that were given, from rows of flag, job-file key and value.
fn given<const N: usize>(rows: [(&str, &str, Option<Value>); N]) -> Vec<Override> {
    rows.into_iter().filter_map(|(flag, key, value)| Some(Override::new(flag, key, value?))).collect()
}

fn text(flag: &Option<String>) -> Option<Value> {
    flag.as_deref().map(Value::from)
}

fn switch(flag: bool) -> Option<Value> {
    flag.then_some(Value::Bool(true))
}

fn list(flag: &[String]) -> Option<Value> {
    (!flag.is_empty()).then(|| flag.into())
}

fn table(flag: &[(String, String)]) -> Option<Value> {
    let rows = flag.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into()));
    (!flag.is_empty()).then(|| Mapping::from_iter(rows).into())
}

/// From `--effort` and `--ak`.
pub fn kwargs(effort: &Option<String>, pairs: &[(String, String)]) -> Vec<Override> {
    let mut kwargs = given([("--effort", "reasoning_effort", text(effort))]);
    kwargs.extend(pairs.iter().map(|(key, value)| Override::new(format!("--ak {key}"), key, value.as_str())));
    kwargs
}

impl HostFlags {
    pub fn overrides(&self) -> Overrides {
        Overrides { env_file: self.env_file.clone(), base_url: self.base_url.clone(), ..Overrides::default() }
    }
}

impl SelectFlags {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            job_files: self.config.clone(),
            paths: self.path.clone(),
            include: self.include_task_name.clone(),
            exclude: self.exclude_task_name.clone(),
            n_tasks: self.n_tasks.map(NonZeroUsize::get),
            ..self.host.overrides()
        }
    }
}

impl ScheduleFlags {
    pub fn overrides(&self) -> Overrides {
        let job = given([
            ("--n-concurrent", "n_concurrent_trials", text(&self.n_concurrent)),
            ("--max-retries", "retry.max_retries", text(&self.max_retries)),
            ("--max-trial-tokens", "lhtb_docker.trial_caps.tokens", text(&self.max_trial_tokens)),
            ("--max-trial-usd", "lhtb_docker.trial_caps.usd", text(&self.max_trial_usd)),
            ("--max-job-tokens", "lhtb_docker.job_caps.tokens", text(&self.max_job_tokens)),
            ("--max-job-usd", "lhtb_docker.job_caps.usd", text(&self.max_job_usd)),
            ("--admit-cpus", "lhtb_docker.admit_cpus", text(&self.admit_cpus)),
            ("--admit-memory-mb", "lhtb_docker.admit_memory_mb", text(&self.admit_memory_mb)),
            ("--checkpoints", "lhtb_docker.checkpoints", text(&self.checkpoints)),
        ]);
        Overrides { job, ..Overrides::default() }
    }
}

impl EnvironmentFlags {
    pub fn job_keys(&self) -> Vec<Override> {
        given([
            ("--env", "environment.type", text(&self.environment_type)),
            ("--force-build", "environment.force_build", switch(self.force_build)),
            ("--no-delete", "environment.delete", self.no_delete.then_some(false.into())),
            ("--override-cpus", "environment.override_cpus", text(&self.override_cpus)),
            ("--override-memory-mb", "environment.override_memory_mb", text(&self.override_memory_mb)),
            ("--override-gpus", "environment.override_gpus", text(&self.override_gpus)),
            ("--cpus", "environment.cpu_enforcement_policy", text(&self.cpus)),
            ("--memory", "environment.memory_enforcement_policy", text(&self.memory)),
            ("--mounts", "environment.mounts", self.mounts.clone()),
            ("--extra-docker-compose", "environment.extra_docker_compose", list(&self.extra_docker_compose)),
            ("--allow-environment-host", "environment.extra_allowed_hosts", list(&self.allow_environment_host)),
            ("--allow-host-access", "lhtb_docker.allow_host_access", switch(self.allow_host_access)),
        ])
    }
}

impl JobFlags {
    pub fn overrides(&self) -> Overrides {
        let agent = &self.agent;
        let packages = given([("--with", "with", list(&agent.with))]);
        Overrides {
            agents: agent.agent.clone(),
            models: agent.model.clone(),
            job: [self.job_keys(), self.environment.job_keys(), self.schedule.overrides().job].concat(),
            arms: given([
                ("--agent-timeout-sec", "override_timeout_sec", text(&agent.agent_timeout_sec)),
                ("--ae", "env", table(&agent.agent_env)),
                ("--allow-agent-host", "extra_allowed_hosts", list(&agent.allow_agent_host)),
                ("--api-key-name", "model_api_key_name", text(&agent.api_key_name)),
                ("--api-format", "model_api_format", text(&agent.api_format)),
            ]),
            kwargs: [kwargs(&agent.effort, &agent.kwargs), packages].concat(),
            ..self.select.overrides()
        }
    }

    #[rustfmt::skip]
    fn job_keys(&self) -> Vec<Override> {
        let Self { agent, time, grading, .. } = self;
        let (setup, build) = (&time.agent_setup_timeout_multiplier, &time.environment_build_timeout_multiplier);
        given([
            ("--jobs-dir", "jobs_dir", text(&self.jobs_dir)),
            ("--job-name", "job_name", text(&self.job_name)),
            ("--n-attempts", "n_attempts", text(&self.n_attempts)),
            ("--quiet", "quiet", switch(self.quiet)),
            ("--extra-instruction", "extra_instructions", list(&agent.extra_instruction)),
            ("--extra-instruction-path", "extra_instruction_paths", list(&agent.extra_instruction_path)),
            ("--scripted-model", "lhtb_docker.scripted_model", text(&agent.scripted_model)),
            ("--timeout-multiplier", "timeout_multiplier", text(&time.timeout_multiplier)),
            ("--agent-timeout-multiplier", "agent_timeout_multiplier", text(&time.agent_timeout_multiplier)),
            ("--verifier-timeout-multiplier", "verifier_timeout_multiplier", text(&time.verifier_timeout_multiplier)),
            ("--agent-setup-timeout-multiplier", "agent_setup_timeout_multiplier", text(setup)),
            ("--environment-build-timeout-multiplier", "environment_build_timeout_multiplier", text(build)),
            ("--ve", "verifier.env", table(&grading.verifier_env)),
            ("--allow-verifier-host", "verifier.extra_allowed_hosts", list(&grading.allow_verifier_host)),
            ("--disable-verification", "verifier.disable", switch(grading.disable_verification)),
            ("--artifact", "artifacts", list(&grading.artifact)),
            ("--services", "lhtb_docker.services", text(&grading.services)),
            ("--keep-services", "lhtb_docker.services", grading.keep_services.then(|| "run".into())),
        ])
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        job: JobFlags,
    }

    #[test]
    fn no_two_flags_collide() {
        <Command as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn a_flag_that_is_not_given_overrides_nothing() {
        let Overrides { job, arms, kwargs, .. } = Command::parse_from(["run"]).job.overrides();
        assert_eq!([job.len(), arms.len(), kwargs.len()], [0; 3]);
    }
}
