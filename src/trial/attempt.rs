//! A trial's hold on its sandbox, from a start or an adoption until the next fault.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::Trial;
use crate::agent::{KeptAlive, Streaks, Workplace};
use crate::checkpoint::{Checkpoints, RestorePoints, WorkFile};
use crate::error::Result;
use crate::grading::{Artifacts, Grader, Work};
use crate::record::TaskImages;
use crate::sandbox::{Halt, Sandbox, StillSandbox};
use crate::task::Network;
use crate::warden::Release;

pub struct Attempt<'a> {
    pub trial: &'a Trial<'a>,
    pub sandbox: Arc<dyn Sandbox>,
    pub images: TaskImages,
    /// Present while the agent is frozen between two spells of work.
    pub frozen: Option<StillSandbox>,
    /// Present between the collection of a step's artifacts and the first run of its tests.
    pub ready_for_tests: Option<StillSandbox>,
    pub streaks: Mutex<Streaks>,
    pub kept: KeptAlive,
    pub checkpoints: Checkpoints<'a>,
    pub restore_points: RestorePoints<'a>,
}

impl<'a> Attempt<'a> {
    pub fn new(trial: &'a Trial<'a>, sandbox: Arc<dyn Sandbox>, images: TaskImages) -> Self {
        let checkpoints = Checkpoints::new(&trial.policy, &trial.journal, sandbox.clone());
        Self {
            restore_points: RestorePoints::new(&trial.policy, &trial.journal, sandbox.clone()),
            trial,
            sandbox,
            images,
            checkpoints,
            frozen: None,
            ready_for_tests: None,
            streaks: Mutex::default(),
            kept: KeptAlive::default(),
        }
    }

    /// Puts the fence for `network` in place, and only then lets a frozen agent run. Returns the fence's rules.
    pub async fn release(&mut self, network: &Network) -> Result<Vec<String>> {
        let rules = self.sandbox.fence(network).await?;
        if let Some(still) = self.frozen.take() {
            still.thaw().await?;
        }
        Ok(rules)
    }

    pub fn workplace(&self) -> Workplace<'_> {
        let trial = self.trial;
        Workplace {
            sandbox: &self.sandbox,
            journal: &trial.journal,
            experiment: &trial.job.experiment,
            arm: trial.arm,
            task: trial.task,
            files: &trial.files,
            step: trial.step(),
            templates: trial.templates(),
            spare: &trial.spare,
            model: trial.model.as_ref(),
            streaks: &self.streaks,
            kept: &self.kept,
            checkpoints: &self.checkpoints,
        }
    }

    pub fn grader(&self) -> Grader<'_> {
        self.trial.grader(&self.images)
    }

    pub fn work<'b>(&'b self, files: &'b [WorkFile]) -> Work<'b> {
        Work { files, workdir: self.sandbox.workdir(), env: self.sandbox.env() }
    }

    /// Freezes the agent. It is killed only if neither the tests nor the agent itself can need its processes.
    pub async fn still_for_grading(&self, agent_returns: bool) -> Result<StillSandbox, Halt> {
        let trial = self.trial;
        let services = trial.services();
        let still = if services == Release::None && !agent_returns {
            StillSandbox::kill(&self.sandbox, trial.exemptions()).await?
        } else {
            StillSandbox::with_services(&self.sandbox, trial.exemptions(), services, agent_returns).await?
        };
        if services == Release::None {
            for command in still.listeners() {
                trial.journal.note(format!(
                    "the agent's `{command:.200}` was listening on a socket, and was stopped for grading; if the tests \
                     need it, leave out `--services none`"
                ));
            }
        }
        Ok(still)
    }

    /// The collect hooks run once for each `occasion`.
    pub async fn collect_artifacts(&self, still: &StillSandbox, folder: &Path, occasion: &str) -> Result<Artifacts> {
        let journal = &self.trial.journal;
        let artifacts = self.grader().collect(still, folder, &journal.step(|step| step.receipt(occasion))).await?;
        artifacts.hook_failures.iter().for_each(|failure| journal.note(failure.clone()));
        Ok(artifacts)
    }
}
