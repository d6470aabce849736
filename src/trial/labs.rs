//! The places in which a trial's saved work is graded again: a copy, its own containers, or a separate verifier.

use std::path::PathBuf;
use std::sync::Mutex;

use async_trait::async_trait;

use super::attempt::Attempt;
use super::{restore, start};
use crate::checkpoint::{KeptWrites, RestorePoint};
use crate::error::{Error, Kind};
use crate::grading::{Artifacts, Lab, Run, Setting, Variation};
use crate::sandbox::{self, Halt, Purpose, Role, SandboxSpec, StillSandbox};
use crate::warden::WatchPlan;

/// What all the labs of one grading share.
pub struct Bench<'a> {
    pub attempt: &'a Attempt<'a>,
    pub restore_point: &'a RestorePoint,
    pub plan: &'a WatchPlan,
}

/// Those of one grading.
pub struct Labs<'a> {
    pub in_copy: InCopy<'a>,
    pub in_place: InPlace<'a>,
    /// Present if the tests run in a separate verifier.
    pub in_verifier: Option<InVerifier<'a>>,
}

pub struct InCopy<'a>(pub &'a Bench<'a>);

/// For tests that need what only lives in the trial's own containers: the agent's services, or a daemon's memory.
pub struct InPlace<'a> {
    pub bench: &'a Bench<'a>,
    pub still: &'a StillSandbox,
    /// Its files must not change under the processes of an agent that returns.
    pub may_change_work: bool,
    /// Of every run so far.
    pub kept: &'a Mutex<KeptWrites>,
}

pub struct InVerifier<'a> {
    pub bench: &'a Bench<'a>,
    pub artifacts: &'a Artifacts,
}

impl Labs<'_> {
    /// Where the tests ran, unless an agent needs those containers as they are.
    pub fn own(&self) -> Option<&dyn Lab> {
        match &self.in_verifier {
            Some(in_verifier) => Some(in_verifier),
            None if self.in_place.may_change_work => Some(&self.in_place),
            None => None,
        }
    }
}

impl Bench<'_> {
    fn logs(&self) -> PathBuf {
        self.attempt.trial.journal.dir.restore_point().0.join("experiment")
    }

    /// The work may break the containers that it is tried in. Only if that happens twice is it taken for its doing.
    async fn twice<F>(&self, experiment: impl Fn() -> F) -> Result<Option<Run>, Halt>
    where
        F: Future<Output = Result<Run, Halt>>,
    {
        let trial = self.attempt.trial;
        for _ in 0..2 {
            let outcome = experiment().await;
            trial.job.sandboxes.remove(trial.name, Some(Role::Verifier)).await?;
            match outcome {
                Ok(run) => return Ok(Some(run)),
                Err(halt @ (Halt::ParkJob(_) | Halt::ParkArms(..) | Halt::Interrupted)) => return Err(halt),
                Err(halt) => tracing::debug!(error = %halt.into_error(), "an experiment failed"),
            }
            self.attempt.sandbox.check_intact().await?;
        }
        Ok(None)
    }
}

impl InCopy<'_> {
    async fn try_once(&self, variation: &Variation) -> Result<Run, Halt> {
        let Bench { attempt, restore_point, plan } = self.0;
        let trial = attempt.trial;
        let sandboxes = &*trial.job.sandboxes;
        let (snapshot, checkpoint) = attempt.restore_points.copy(restore_point, &variation.put_back).await?;
        let spec = SandboxSpec {
            name: sandbox::unique_name(trial.name, Role::Verifier),
            purpose: Purpose::Copy { staged: &trial.staged },
            ..start::restart_spec(trial, &attempt.images)
        };
        // It does not wait for a subnet, since every trial could be holding one and waiting for a second.
        let start = tokio::time::timeout(trial.job.experiment.build_timeout(trial.task), sandboxes.start(&spec));
        let fresh = start.await.map_err(|_| Error::failed("the copy did not start in time"))??;
        start::await_health(trial, &*fresh).await?;
        let copy = restore::of(trial, &spec, &checkpoint).run(fresh, snapshot).await?.sandbox;
        let still = StillSandbox::freeze(&copy, trial.exemptions()).await?;
        let plan = WatchPlan { files: plan.files.clone(), ..WatchPlan::default() };
        let setting = Setting { plan: &plan, variation, logs: &self.0.logs() };
        let grader = attempt.grader();
        if !grader.is_separate() {
            return grader.grade_shared(&still, &setting).await;
        }
        let folder = tempfile::tempdir_in(trial.journal.dir.restore_point().0).map_err(Error::from)?;
        let receipt = trial.journal.step(|step| step.receipt("copy"));
        let artifacts = grader.collect(&still, &folder.path().join("artifacts"), &receipt).await?;
        sandboxes.remove(trial.name, Some(Role::Verifier)).await?;
        // The artifacts have them put back already.
        let variation = &Variation { put_back: Vec::new(), ..variation.clone() };
        Ok(grader.grade_separate(&artifacts, &Setting { variation, ..setting }, &|| {}).await?.run)
    }
}

#[async_trait]
impl Lab for InCopy<'_> {
    async fn run(&self, variation: &Variation) -> Result<Option<Run>, Halt> {
        self.0.twice(|| self.try_once(variation)).await
    }

    fn can_be_repeated(&self) -> bool {
        true
    }
}

#[async_trait]
impl Lab for InPlace<'_> {
    async fn run(&self, variation: &Variation) -> Result<Option<Run>, Halt> {
        let Bench { attempt, restore_point, plan } = self.bench;
        if !self.may_change_work && !variation.put_back.is_empty() {
            return Ok(None);
        }
        let kept = self.kept.lock().unwrap().clone();
        match attempt.restore_points.undo(restore_point, &kept, &variation.put_back).await {
            Err(error) if error.kind == Kind::Rejected => return Ok(None),
            undone => undone?,
        };
        self.still.empty_graders_folders().await?;
        let setting = Setting { plan, variation, logs: &self.bench.logs() };
        let run = match attempt.grader().grade_shared(self.still, &setting).await {
            Err(Halt::Verdict(..)) => return Ok(None),
            run => run?,
        };
        if let Some(seen) = &run.seen {
            self.kept.lock().unwrap().add(seen);
        }
        Ok(Some(run))
    }

    fn can_be_repeated(&self) -> bool {
        false
    }
}

#[async_trait]
impl Lab for InVerifier<'_> {
    async fn run(&self, variation: &Variation) -> Result<Option<Run>, Halt> {
        let setting = Setting { plan: self.bench.plan, variation, logs: &self.bench.logs() };
        let grader = self.bench.attempt.grader();
        self.bench.twice(|| async { Ok(grader.grade_separate(self.artifacts, &setting, &|| {}).await?.run) }).await
    }

    fn can_be_repeated(&self) -> bool {
        true
    }
}
