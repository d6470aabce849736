//! Sets Codex up in a sandbox, and makes its wakes.

use std::time::Duration;

use super::environment::{Environment, Extras};
use super::goal::GoalDialogue;
use super::program::{self, CODEX, CONTROL, HOME, SHIMS, TOKEN_VARIABLE};
use super::{CodexOptions, ExecDialogue, IterationContext, read_event};
use crate::agent::notes::time_note_hook;
use crate::agent::pacing::open_thread;
use crate::agent::shell::{Shell, write_file};
use crate::agent::wake::{Stop, WakeRules, WakeSpec, Wakes};
use crate::agent::{Clock, Workplace};
use crate::error::{Context, Result};
use crate::record::End;
use crate::warden::Op;

const SET_UP_LIMIT: Duration = Duration::from_secs(120);
/// In a phase's state: how many of its wakes belong to Goals that are complete.
const EARLIER_GOAL_WAKES: &str = "earlier_goal_wakes";

pub struct CodexRunner<'a> {
    pub wakes: Wakes<'a>,
    pub options: &'a CodexOptions,
    shell_policy: toml::Table,
    pub path_override: String,
}

impl<'a> CodexRunner<'a> {
    pub fn new(work: Workplace<'a>, options: &'a CodexOptions, clock: Clock, extras: &Extras) -> Result<Self> {
        let of_agent = work.agent_env()?;
        let gateway = work.model_access()?.gateway.ip();
        let Environment { variables, policy, path_override } =
            Environment::new(work.sandbox.env(), of_agent, gateway, extras);
        let rules = WakeRules {
            program: "Codex".to_owned(),
            log_format: read_event,
            token_variables: &[TOKEN_VARIABLE],
            max_dead_ends: None,
            reserve: options.execution_mode.reserve(),
            cap: options.wake_timeout,
            idle_limit: options.idle_wake_limit,
        };
        let wakes = Wakes::new(work, Shell::new(work, variables), clock, rules)?;
        Ok(Self { wakes, options, shell_policy: policy, path_override })
    }

    /// Makes Codex's folders and `more_folders`, and proves that Codex and `more_programs` run as the agent's user.
    pub async fn set_up(&self, more_folders: &[&str], more_programs: &[&str]) -> Result<()> {
        let work = self.wakes.work;
        let folders = [CONTROL, HOME].iter().chain(more_folders);
        let ops = folders.map(|&path| Op::Directory { path: path.to_owned(), mode: 0o777 });
        work.sandbox.perform_as_root(ops.collect()).await?;
        work.sandbox.perform(work.user(), vec![link_nohup()]).await?;

        let mut checks = Vec::new();
        for &program in [CODEX].iter().chain(more_programs) {
            checks.push(self.require(
                vec![program, "--version"],
                "the staged programs need an x86-64 image with glibc 2.28 or later",
            ));
        }
        futures::future::try_join_all(checks).await?;
        match work.arm.skills_dir_in(work.task) {
            Some(skills) => {
                let from = format!("{skills}/.");
                let to = format!("{HOME}/skills");
                self.require(vec!["cp", "-R", "--", &from, &to], "check the task's `environment.skills_dir`").await
            }
            None => Ok(()),
        }
    }

    /// `hint` is for a command that began and failed, not for a user whom the image lacks.
    async fn require(&self, argv: Vec<&str>, hint: &str) -> Result<()> {
        let words = argv.iter().map(|&word| word.to_owned()).collect();
        let run = self.wakes.shell.run(Vec::new(), words, SET_UP_LIMIT).await;
        run.and_then(|output| output.require_success().map_err(|error| error.hint(hint)))
            .context(|| format!("`{}` does not run as the agent's user", argv.join(" ")))
    }

    /// Codex's config, which is written anew for each wake: the agent can edit it, and a resume moves the gateway.
    pub fn config(&self, goals: bool) -> Result<toml::Table> {
        let Workplace { experiment, arm, task, templates, .. } = self.wakes.work;
        let model = self.wakes.model;
        let mut config =
            program::settings(&model.provider.request_model, self.options, goals, model.gateway, model.idle_timeout);
        config.insert("shell_environment_policy".to_owned(), self.shell_policy.clone().into());
        config.insert("mcp_servers".to_owned(), program::mcp_settings(&experiment.mcp_servers(arm, task, templates)?));
        if experiment.leaves_notes(arm) {
            config.insert("hooks".to_owned(), program::hook_settings(&time_note_hook()));
        }
        Ok(config)
    }

    /// The config, and the folder that `path_override` names.
    pub fn write_config(config: &toml::Table) -> Vec<Op> {
        vec![write_file(format!("{HOME}/config.toml"), config.to_string()), link_nohup()]
    }

    /// One `codex exec`, in `thread` or else in a new one.
    pub fn exec(
        &self,
        prompt: String,
        thread: Option<String>,
        flags: &[&str],
    ) -> Result<(WakeSpec<'static>, ExecDialogue)> {
        let argv = program::exec_argv(thread.as_deref(), &[&["-c", &self.path_override], flags].concat());
        let files = Self::write_config(&self.config(false)?);
        Ok((WakeSpec { argv, prompt, files, ..WakeSpec::default() }, ExecDialogue { thread }))
    }

    /// Pursues `objective` as a native Goal. After a failure of the provider's, it goes on in the same thread.
    pub async fn pursue_goal(&self, objective: &str, files: &[Op]) -> Result<End, Stop> {
        let prepare = || {
            let spec = WakeSpec {
                argv: [CODEX, "-c", &self.path_override, "app-server"].map(str::to_owned).into(),
                prompt: objective.to_owned(),
                files: [files, &Self::write_config(&self.config(true)?)].concat(),
                ..WakeSpec::default()
            };
            let workdir = self.wakes.work.sandbox.workdir();
            Ok((spec, GoalDialogue::new(workdir, self.interrupted_thread(), self.options.idle_wake_limit)))
        };
        self.wakes.run_as_phase(prepare, GoalDialogue::end).await
    }

    /// Lets the phase that a Goal has just ended go on with another Goal, in a new thread.
    pub fn reopen_phase(&self) -> Result<()> {
        self.wakes.work.journal.reopen_phase(EARLIER_GOAL_WAKES)
    }

    /// The thread that `iteration_context: resume` continues.
    pub fn thread_to_resume(&self) -> Option<String> {
        match self.options.iteration_context {
            IterationContext::Resume => self.wakes.work.journal.read(|record| open_thread(record.wakes())),
            IterationContext::Fresh => None,
        }
    }

    /// The thread in which this phase's work was cut short, by the provider or by a resume.
    pub fn interrupted_thread(&self) -> Option<String> {
        self.wakes.work.journal.phase(|phase| {
            let earlier = phase.agent_state.get(EARLIER_GOAL_WAKES).unwrap_or(0);
            open_thread(phase.wakes.iter().skip(earlier).filter(|wake| !wake.planning))
        })
    }
}

fn link_nohup() -> Op {
    Op::Link { path: format!("{SHIMS}/nohup") }
}
