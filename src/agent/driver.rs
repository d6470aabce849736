//! What all of Codex's execution modes share: the agent's shell, the phase's clock, and waiting.

use std::time::Duration;

use tokio::time::Instant;

use super::clock::{Bound, Clock};
use super::environment::Environment;
use super::pacing::{Pace, Pacing};
use super::wake::Woken;
use super::{ModelAccess, Workplace, codex, modes};
use crate::config::{CodexOptions, ExecutionMode};
use crate::error::{Error, Kind, Result};
use crate::record::{End, Span, Stage, Wait, WaitReason};
use crate::sandbox::{Captured, Halt, Sandbox};
use crate::warden::{Blob, Command, Leave, Op, Owner};

/// The end of a phase, on its way up through `?`, or a reason why the trial cannot go on.
pub(super) enum Break {
    End(End),
    Halt(Halt),
}

impl<E: Into<Halt>> From<E> for Break {
    fn from(error: E) -> Self {
        Self::Halt(error.into())
    }
}

/// Runs commands as the agent, with its mark and its variables.
#[derive(Clone)]
pub struct Shell {
    pub(super) sandbox: Sandbox,
    pub(super) user: Option<String>,
    template: Command,
}

impl Shell {
    pub(super) fn command(&self, argv: Vec<String>, limit: Duration) -> Command {
        let Command { argv, cwd, limit_ms, .. } = self.sandbox.command(argv, limit);
        Command { argv, cwd, limit_ms, ..self.template.clone() }
    }

    pub(super) async fn run(&self, before: Vec<Op>, argv: Vec<String>, limit: Duration) -> Result<Captured> {
        self.sandbox.run(self.user.as_deref(), before, self.command(argv, limit)).await
    }
}

pub struct Driver<'a> {
    pub(super) work: Workplace<'a>,
    pub(super) options: &'a CodexOptions,
    pub(super) model: &'a ModelAccess,
    pub(super) shell: Shell,
    shell_policy: toml::Table,
    pub(super) clock: Clock,
    pacing: Pacing,
    /// Since when the provider has failed without a break, across wakes.
    pub(super) failing_since: Option<Instant>,
    /// When each of the latest wakes began that the provider turned down at once, for a reason that we do not know.
    pub(super) turned_down: Vec<Instant>,
}

impl<'a> Driver<'a> {
    pub(super) fn new(work: Workplace<'a>, options: &'a CodexOptions) -> Result<Self> {
        let model = work.model.ok_or_else(|| Error::failed("the job has no gateway"))?;
        let of_agent = work.experiment.agent_env(work.arm, work.task, work.templates)?;
        let (gateway, uses_loopx) = (model.gateway.address().ip(), options.execution_mode.uses_loopx());
        let Environment { variables, policy } = Environment::new(work.sandbox.env(), of_agent, gateway, uses_loopx);
        let template = Command {
            env: variables.into_iter().collect(),
            owner: Owner::Agent,
            leave: Leave::Detached,
            spare: work.always_spared(),
            ..Command::default()
        };
        let shell = Shell { sandbox: work.sandbox.clone(), user: work.user().map(str::to_owned), template };
        // Until the first phase brings its own, for the set-up, which the trial limits.
        let clock = Clock::new((std::time::Instant::now(), Duration::ZERO), None);
        let (pacing, turned_down) = (Pacing::default(), Vec::new());
        Ok(Self { work, options, model, shell, shell_policy: policy, clock, pacing, failing_since: None, turned_down })
    }

    pub(super) async fn run_phase(&mut self, clock: Clock, brief: &str) -> Result<End, Halt> {
        let began = Duration::from_secs_f64(self.work.journal.phase(|phase| phase.started_sec));
        self.clock = clock.phase(began, self.options.phase_timeout);
        let phase = async {
            self.require_time(None)?;
            if self.options.execution_mode.uses_loopx() {
                self.enter(brief).await?;
            }
            match self.options.execution_mode {
                ExecutionMode::Plain => modes::plain::run(self, brief).await,
                ExecutionMode::NativeGoal => modes::native_goal::run(self, brief).await,
                ExecutionMode::Heartbeat => modes::heartbeat::run(self).await,
                ExecutionMode::Turn => modes::turn::run(self).await,
                ExecutionMode::LoopxGoal => modes::loopx_goal::run(self).await,
            }
        };
        match phase.await {
            Ok(end) | Err(Break::End(end)) => Ok(end),
            Err(Break::Halt(halt)) => Err(halt),
        }
    }

    /// Backs off after a wake that got nowhere, and ends the phase when its time or our patience is over.
    pub(super) async fn pace(&mut self, woken: &Woken) -> Result<(), Break> {
        if let Some(end) = woken.timeout().filter(|_| woken.bound != Bound::Cap) {
            return Err(Break::End(end));
        }
        match self.pacing.after(&woken.wake, woken.retry_after, self.options.idle_wake_limit) {
            Pace::Go => Ok(()),
            Pace::Wait(length, reason) => self.wait(length, reason).await,
            Pace::End(end) => Err(Break::End(end)),
        }
    }

    /// Sleeps, but never past the deadline.
    pub(super) async fn wait(&self, length: Duration, reason: WaitReason) -> Result<(), Break> {
        let for_provider = reason == WaitReason::Provider;
        let length = length.min(self.clock.left());
        let length = if for_provider { length.min(self.model.outage_limit) } else { length };
        if length.is_zero() {
            return Ok(());
        }
        let (journal, span) = (self.work.journal, Span::begin());
        journal.stage(Stage::Waiting);
        tokio::time::sleep(length).await;
        journal.stage(Stage::Agent);
        journal.jot(|record, _| record.provider_lost_sec += if for_provider { length.as_secs_f64() } else { 0.0 });
        Ok(journal.update_phase(|phase| phase.waits.push(Wait { span: span.ended(), reason }))?)
    }

    /// Passes on an error of LoopX's only if it is not really the deadline's or the machine's.
    pub(super) fn sift(&self, error: Error) -> Result<Error, Break> {
        if error.kind != Kind::Rejected {
            return Err(error.into());
        }
        self.require_time(None)?;
        Ok(error)
    }

    /// Codex's config, which is written anew for each wake: the agent can edit it, and a resume moves the gateway.
    pub(super) fn codex_config(&self, goals: bool) -> Result<toml::Table> {
        let Workplace { experiment, arm, task, templates, .. } = self.work;
        let (address, idle_timeout) = (self.model.gateway.address(), self.model.idle_timeout);
        let mut settings = codex::settings(&self.model.request_model, self.options, goals, address, idle_timeout);
        settings.insert("shell_environment_policy".to_owned(), self.shell_policy.clone().into());
        settings.insert("mcp_servers".to_owned(), codex::mcp_settings(&experiment.mcp_servers(arm, task, templates)?));
        Ok(settings)
    }
}

pub(super) fn write(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Op {
    Op::Write { path: path.into(), content: Blob(content.into()) }
}
