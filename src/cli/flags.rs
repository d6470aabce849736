//! The flags that describe a job. Where Harbor has the same flag, it has Harbor's name.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::messages::say;
use super::setting_flags::{OfArm, OfJob, SettingFlags, pair};
use crate::config::{self, Loaded, NamedTasks, Override, Overrides, Preset};
use crate::dataset::Downloader;
use crate::error::Result;
use crate::record::Shard;

/// Which tasks, and which job file.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Tasks")]
pub struct SelectFlags {
    /// A task's folder, or a folder of tasks; replaces the job file's
    #[arg(short, long, value_name = "DIR")]
    pub path: Vec<PathBuf>,
    /// A dataset by name: ORG/NAME[@REF] on Harbor's Hub, or NAME[@VERSION] in a registry; replaces the job file's
    #[arg(short, long, value_name = "NAME")]
    dataset: Vec<String>,
    /// One task on the Hub
    #[arg(id = "hub_task", short = 't', long = "task", value_name = "ORG/NAME[@REF]")]
    task: Vec<String>,
    /// The JSON registry that has the dataset
    #[arg(long, value_name = "URL", requires = "dataset")]
    registry_url: Option<String>,
    /// The same as a file; with --repo, its path there
    #[arg(long, value_name = "FILE", requires = "dataset")]
    registry_path: Option<String>,
    /// A git repository, as ORG/NAME or a URL, with @REF if you like: its tasks/, its folder -p, or its dataset -d
    #[arg(long, value_name = "REPOSITORY", conflicts_with_all = ["hub_task", "task_git_url"])]
    repo: Option<String>,
    /// The git repository in which -p is one task
    #[arg(long, value_name = "URL", requires = "path")]
    task_git_url: Option<String>,
    /// Its commit [default: the present HEAD]
    #[arg(long, value_name = "COMMIT", requires = "task_git_url")]
    task_git_commit: Option<String>,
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

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Agent")]
struct AgentFlags {
    /// codex, terminus-2, claude-code, mini-swe-agent, another of Harbor's, your own module:Class, command, oracle (the
    /// task's own solution) or nop; repeat it for an arm with each [default: the job file's, or oracle]
    #[arg(short, long, alias = "agent-import-path", value_name = "NAME")]
    agent: Vec<String>,
    /// A Python package that your agent's class needs, as pip names it
    #[arg(long, value_name = "PACKAGE")]
    with: Vec<String>,
    /// The model, as PROVIDER/MODEL; repeat it for an arm with each [variable: MODEL_NAME]
    #[arg(short, long, value_name = "NAME")]
    model: Vec<String>,
    /// The reasoning effort, such as low, high or max [variable: REASONING_EFFORT]
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// An option of the agent, such as execution_mode=plain for codex or max_turns=50 for terminus-2
    #[arg(long = "ak", alias = "agent-kwarg", value_name = "KEY=VALUE", value_parser = pair)]
    kwargs: Vec<(String, String)>,
}

/// Everything about a new job.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Job")]
pub struct JobFlags {
    /// Only the Ith of N stable parts of the job; `merge` joins them
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Give tasks the host variables that they ask for, without a question
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub select: SelectFlags,
    #[command(flatten)]
    agent: AgentFlags,
    #[command(flatten)]
    arm: SettingFlags<OfArm>,
    #[command(flatten)]
    job: SettingFlags<OfJob>,
}

/// The job that the flags describe. Tasks that they name are downloaded.
pub fn load(flags: &Overrides, preset: Preset) -> Result<Loaded> {
    let host = flags.host()?;
    let downloads = Downloader::new(&host, &say);
    config::load(flags, preset, host, &downloads)
}

/// From `--effort` and `--ak`.
pub fn kwargs(effort: &Option<String>, pairs: &[(String, String)]) -> Vec<Override> {
    let effort = effort.as_deref().map(|effort| Override::new("--effort", "reasoning_effort", effort));
    let others = pairs.iter().map(|(key, value)| Override::new(format!("--ak {key}"), key, value.as_str()));
    effort.into_iter().chain(others).collect()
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
            named: NamedTasks {
                datasets: self.dataset.clone(),
                tasks: self.task.clone(),
                registry_url: self.registry_url.clone(),
                registry_path: self.registry_path.clone(),
                repository: self.repo.clone(),
                git_url: self.task_git_url.clone(),
                git_commit: self.task_git_commit.clone(),
            },
            include: self.include_task_name.clone(),
            exclude: self.exclude_task_name.clone(),
            n_tasks: self.n_tasks.map(NonZeroUsize::get),
            ..self.host.overrides()
        }
    }
}

impl JobFlags {
    pub fn overrides(&self) -> Overrides {
        let agent = &self.agent;
        let mut kwargs = kwargs(&agent.effort, &agent.kwargs);
        if !agent.with.is_empty() {
            kwargs.push(Override::new("--with", "with", agent.with.as_slice()));
        }
        Overrides {
            agents: agent.agent.clone(),
            models: agent.model.clone(),
            job: self.job.given.clone(),
            arms: self.arm.given.clone(),
            kwargs,
            ..self.select.overrides()
        }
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
