//! One run of a step's tests, in the still sandbox itself or in a separate verifier's.

use std::path::Path;

use tokio::time::Instant;

use super::trace::Trace;
use super::{Artifacts, Verdict, reward};
use crate::config::{Experiment, Secrets, Templates};
use crate::error::{Error, Kind, Result};
use crate::record::{ExceptionType, MemoryUse, ServiceReadBack, TaskImages, headline, is_full, rewards_of, total};
use crate::sandbox::paths::{TESTS, VERIFIER_LOGS};
use crate::sandbox::{
    self, Blame, Filter, Halt, LossKind, Purpose, Role, Sandbox, SandboxSpec, Sandboxes, StillSandbox, Watch,
};
use crate::task::{Network, Step, TaskFiles};
use crate::warden::{Blob, Command, Leave, Op, Owner, Reply, Seen, Spare, TEST_SCRIPT, WatchPlan};

/// A judge's image may keep its own files in `/tests`.
const JUDGES_SCRIPT: &str = "/tmp/eval.sh";

pub struct Grader<'a> {
    pub files: &'a TaskFiles<'a>,
    pub step: &'a Step,
    pub experiment: &'a Experiment,
    pub templates: Templates<'a>,
    /// What a separate verifier is started from, and the name that its containers are labelled with.
    pub sandboxes: &'a dyn Sandboxes,
    pub images: &'a TaskImages,
    pub label: &'a str,
    pub secrets: &'a Secrets,
}

pub struct Setting<'a> {
    pub plan: &'a WatchPlan,
    pub variation: &'a Variation,
    /// Where `/logs/verifier` is copied to.
    pub logs: &'a Path,
}

/// How an experiment differs from the grading that counts.
#[derive(Clone, Default)]
pub struct Variation {
    /// The agent's files that are as it found them.
    pub put_back: Vec<String>,
    /// Done once the tests are in place.
    pub edits: Vec<Op>,
    pub is_traced: bool,
    pub is_offline: bool,
    pub has_busy_cpu: bool,
}

pub struct Run {
    pub verdict: Verdict,
    /// Absent if the watch was lost.
    pub seen: Option<Seen>,
    pub trace: Trace,
    pub outranked: Option<f64>,
    /// Absent if the tests did not start.
    pub seconds: Option<f64>,
    /// Only in an audit.
    pub memory: Option<MemoryUse>,
}

impl Variation {
    pub(super) fn traced() -> Self {
        Self { is_traced: true, ..Self::default() }
    }
}

impl Run {
    /// One of which nothing else is known.
    pub(super) fn of(verdict: Verdict) -> Self {
        Self { verdict, seen: None, trace: Trace::default(), outranked: None, seconds: None, memory: None }
    }

    pub fn headline(&self) -> Option<f64> {
        self.verdict.as_ref().ok().and_then(headline)
    }

    pub fn total(&self) -> Option<f64> {
        self.verdict.as_ref().ok().map(total)
    }

    pub fn is_full(&self) -> bool {
        is_full(self.headline())
    }

    /// Whether a `reward.json` has the last word over a lower `reward.txt`.
    pub(super) fn is_outranked(&self) -> bool {
        self.outranked.zip(self.headline()).is_some_and(|(text, json)| text < json)
    }
}

pub struct SeparateGrade {
    pub run: Run,
    /// The verifier's containers, if they started.
    pub services: Vec<ServiceReadBack>,
}

impl Grader<'_> {
    /// A separate verifier sees only the artifacts, so they must be collected first.
    pub fn is_separate(&self) -> bool {
        self.step.verifier.separate.is_some()
    }

    pub async fn collect(&self, still: &StillSandbox, folder: &Path, receipt: &str) -> Result<Artifacts> {
        let declared = self.experiment.artifacts(self.step);
        let hooks = &self.step.verifier.collect;
        let artifacts = Artifacts::collect(still, hooks, declared, folder, receipt, self.secrets).await?;
        if self.step.verifier.judge.is_some() {
            artifacts.exclude_by_whole_paths()?;
        }
        Ok(artifacts)
    }

    /// Runs the tests beside the agent's work.
    pub async fn grade_shared(&self, still: &StillSandbox, setting: &Setting<'_>) -> Result<Run, Halt> {
        self.upload_tests(still.sandbox()).await?;
        self.run_tests(still.sandbox(), Some(still), setting).await
    }

    /// What goes wrong in the verifier's own containers is the verifier's failure, and spares the agent's work.
    pub async fn grade_separate(
        &self,
        artifacts: &Artifacts,
        setting: &Setting<'_>,
        on_wait: &(dyn Fn() + Sync),
    ) -> Result<SeparateGrade, Halt> {
        let mut services = Vec::new();
        let mut outcome = self.try_separate(artifacts, setting, on_wait, &mut services).await?;
        // One death is no evidence: a container that the engine's restart has killed looks the same.
        if matches!(outcome, Err(Halt::Verdict(ExceptionType::VerifierKilled, _))) {
            outcome = self.try_separate(artifacts, setting, on_wait, &mut services).await?;
        }
        let run = match outcome {
            Err(Halt::Verdict(kind, error)) => {
                let kind = if kind == ExceptionType::VerifierKilled { kind } else { ExceptionType::VerifierStart };
                let failure = Halt::Verdict(kind, error.context("the separate verifier failed")).into_exception()?;
                Run::of(Err(failure))
            }
            outcome => outcome?,
        };
        Ok(SeparateGrade { run, services })
    }

    /// Starts a verifier, runs the tests in it and removes it. The outer error is that of the removal.
    async fn try_separate(
        &self,
        artifacts: &Artifacts,
        setting: &Setting<'_>,
        on_wait: &(dyn Fn() + Sync),
        services: &mut Vec<ServiceReadBack>,
    ) -> Result<Result<Run, Halt>> {
        let run = async {
            let spec = self.verifier_spec();
            let limit = self.experiment.build_timeout(self.files.task);
            let verifier = self.files.read(sandbox::start_in_time(self.sandboxes, &spec, limit, on_wait)).await?;
            *services = verifier.read_back();
            match self.run_in_verifier(&*verifier, artifacts, setting).await {
                Ok(run) => Ok(run),
                Err(halt) => Err(look_for_loss(&*verifier, halt).await),
            }
        };
        let outcome = run.await;
        self.sandboxes.remove(self.label, Some(Role::Verifier)).await?;
        Ok(outcome)
    }

    fn verifier_spec(&self) -> SandboxSpec<'_> {
        SandboxSpec {
            trial: self.label,
            name: sandbox::unique_name(self.label, Role::Verifier),
            task: self.files.task,
            images: self.images,
            warden_volume: self.sandboxes.warden_volume().to_owned(),
            purpose: Purpose::SeparateVerifier(self.step),
            network: self.experiment.verifier_environment_network(self.files.task, self.step),
        }
    }

    async fn run_in_verifier(
        &self,
        verifier: &dyn Sandbox,
        artifacts: &Artifacts,
        setting: &Setting<'_>,
    ) -> Result<Run, Halt> {
        // It comes first, because LHTB uses it to clear what the artifacts replace.
        let healthcheck = self.step.verifier.separate.as_ref().and_then(|own| own.environment.healthcheck.as_ref());
        if let Some(check) = healthcheck {
            verifier.await_health(check).await?;
        }
        let judge = self.step.verifier.judge.as_ref();
        artifacts.restore(verifier, self.secrets, judge.is_some()).await.blame(ExceptionType::VerifierStart)?;
        if !setting.variation.put_back.is_empty() {
            let remove = |path: &String| Op::Remove { path: path.clone() };
            verifier.perform_as_root(setting.variation.put_back.iter().map(remove).collect()).await?;
        }
        if let Some(judge) = judge {
            let script = Op::Write { path: JUDGES_SCRIPT.to_owned(), content: Blob(judge.script.clone().into()) };
            let ops = vec![script, Op::MakeExecutable { path: JUDGES_SCRIPT.to_owned() }];
            verifier.perform_as_root(ops).await.blame(ExceptionType::VerifierStart)?;
        } else if !self.has_own_tests(verifier).await.blame(ExceptionType::VerifierStart)? {
            self.upload_tests(verifier).await?;
        }
        let began = chrono::Utc::now();
        let run = self.run_tests(verifier, None, setting).await?;
        if !run.is_full()
            && let Some(crash) = verifier.crashed_sidecar(&verifier.read_back(), began).await?
        {
            return Err(Halt::Verdict(ExceptionType::VerifierKilled, Error::rejected(crash)));
        }
        Ok(run)
    }

    async fn has_own_tests(&self, verifier: &dyn Sandbox) -> Result<bool> {
        if !self.step.verifier_brings_image() {
            return Ok(false);
        }
        let answers = verifier.perform_as_root(vec![Op::MakeExecutable { path: TEST_SCRIPT.to_owned() }]).await?;
        Ok(!answers.contains(&Reply::Missing))
    }

    async fn upload_tests(&self, sandbox: &dyn Sandbox) -> Result<(), Halt> {
        let upload = sandbox.upload_scripts(self.step.tests_dirs.clone(), TESTS, "test.sh");
        self.files.read(upload).await.blame(ExceptionType::VerifierStart)
    }

    /// `still` is absent in a separate verifier, where no agent has run.
    async fn run_tests(
        &self,
        sandbox: &dyn Sandbox,
        still: Option<&StillSandbox>,
        setting: &Setting<'_>,
    ) -> Result<Run, Halt> {
        let Setting { plan, variation, logs } = *setting;
        if !variation.edits.is_empty() {
            sandbox.perform_as_root(variation.edits.clone()).await.blame(ExceptionType::VerifierStart)?;
        }
        let settings = &self.step.verifier;
        let limit = self.experiment.verifier_timeout(self.step);
        let own_network = || self.experiment.verifier_network(self.files.task, self.step);
        let network = if variation.is_offline { Network::Offline } else { own_network() };
        sandbox.fence(&network).await?;
        let route = if network.is_allowlist() { sandbox.watch_route().await? } else { Default::default() };
        let script = if settings.judge.is_some() { JUDGES_SCRIPT } else { TEST_SCRIPT };
        let command = Command {
            env: self.experiment.verifier_env(self.files.task, self.step, self.templates)?.into_iter().collect(),
            log: Some(format!("{VERIFIER_LOGS}/{}", reward::OUTPUT_FILE)),
            owner: Owner::Verifier,
            leave: Leave::Nothing,
            traced_files: variation.is_traced.then(|| plan.files.clone()),
            gauges_memory: self.experiment.audit.is_some(),
            keeps_cpu_busy: variation.has_busy_cpu,
            ..sandbox.command(["bash", "-c", script], limit)
        };
        let tests = async {
            let began = Instant::now();
            let output = sandbox.run(settings.user.as_deref(), Vec::new(), command).await?;
            Ok((output, began.elapsed()))
        };
        let (output, seen) = match still {
            Some(still) => still.watch(plan, tests).await?,
            None => {
                let watch = Watch::begin(sandbox, plan, &Spare::default()).await?;
                (tests.await, watch.finish().await?)
            }
        };
        let (output, took) = output.blame(ExceptionType::VerifierStart)?;

        if logs.exists() {
            fs_err::remove_dir_all(logs)?;
        }
        let copied = match sandbox.download(None, VERIFIER_LOGS, logs, Filter::for_logs(self.secrets)).await {
            Err(error) if !matches!(error.kind, Kind::NotFound | Kind::Rejected) => return Err(error.into()),
            copied => copied.map(|_| logs),
        };
        let verdict = match &settings.judge {
            Some(judge) => Ok(rewards_of(judge.result(&[Some(reward::judges_report(judge, logs).marks)]), judge)),
            None => reward::judge(&output.report, limit, copied),
        };
        // A lost container can fail the tests, and cannot pass them.
        if settings.judge.is_some() || !is_full(verdict.as_ref().ok().and_then(headline)) {
            sandbox.check_intact().await?;
            route.confirm().await?;
        }
        Ok(Run {
            verdict,
            seen,
            trace: Trace::of(output.calls),
            outranked: reward::outranked(logs),
            seconds: Some(took.as_secs_f64()),
            memory: output.memory,
        })
    }
}

/// A failure in the verifier may be only the sign that its container has gone.
async fn look_for_loss(verifier: &dyn Sandbox, halt: Halt) -> Halt {
    match verifier.settled_loss().await {
        Ok(None) => halt,
        Ok(Some(loss)) if matches!(loss.kind, LossKind::Died(_)) => {
            Halt::Verdict(ExceptionType::VerifierKilled, loss.to_error())
        }
        Ok(Some(loss)) => Halt::Machine(loss.to_error().context("the separate verifier was lost")),
        Err(error) => error.into(),
    }
}
