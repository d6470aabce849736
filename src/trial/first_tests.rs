//! The tests that first graded a regrade's work, run once more on the restored work.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::Trial;
use super::attempt::Attempt;
use crate::config::Templates;
use crate::error::{Error, Result};
use crate::grading::{Grader, Setting, Variation};
use crate::record::{FirstGrading, HeldValue, KeptFolder, Stage, copy_tree, while_others_run};
use crate::sandbox::Halt;
use crate::syntax::Vars;
use crate::task::{Needs, Task, TaskFiles};
use crate::warden::WatchPlan;

/// In a step's folder, for the logs of these runs.
pub const FOLDER: &str = "proof";

pub struct FirstTests {
    task: Task,
    variables: Vars,
    /// Holds the task, unless that is the present one.
    unpacked: Option<TempDir>,
}

/// Of the present step.
pub fn first_grading(trial: &Trial) -> FirstGrading {
    trial.journal.read(|record| record.regrade.as_ref()?.first.get(record.steps.len() - 1).cloned()).unwrap_or_default()
}

pub fn are_the_present_ones(trial: &Trial) -> bool {
    let first = first_grading(trial);
    first.tests_digest.as_ref() == Some(trial.tests_digest()) && variables(trial, &first) == trial.job.host.vars
}

/// The job has only the digest of a secret, so the present one stands in.
fn variables(trial: &Trial, first: &FirstGrading) -> Vars {
    let mut variables = trial.job.host.vars.clone();
    for (name, held) in &first.variables {
        match held {
            HeldValue::Value(value) => {
                variables.insert(name.clone(), value.clone());
            }
            HeldValue::Unset => {
                variables.remove(name);
            }
            HeldValue::Digest(_) => {}
        }
    }
    variables
}

impl FirstTests {
    /// An error of the kind `Input` says why they cannot be had.
    pub fn find(trial: &Trial) -> Result<Self> {
        let first = first_grading(trial);
        let index = trial.step_index();
        let variables = variables(trial, &first);
        if first.tests_digest.as_ref() == Some(trial.tests_digest()) {
            trial.files.check()?;
            return Ok(Self { task: trial.task.clone(), variables, unpacked: None });
        }
        for kept in KeptFolder::versions_of_task(&trial.job.job_dir, &trial.task.dir_name) {
            // It may hold credentials that the job's folder has masked.
            let unpacked = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
            let folder = unpacked.path().join(&trial.task.dir_name);
            let load = || {
                kept.unpack(&folder, &trial.job.secrets.work.reversed())?;
                let task = Task::load(&folder)?;
                task.check_links()?;
                Ok::<_, Error>((task.fingerprint()?.digest_of_tests(index), task))
            };
            let Ok((digest, task)) = while_others_run(load) else { continue };
            if Some(digest) != first.tests_digest {
                continue;
            }
            let Some(step) = task.steps.get(index) else { continue };
            // A separate verifier may be made from it, and no job keeps it.
            let environment = trial.task.environment_dir();
            if step.verifier.separate.is_some() && environment.is_dir() && !task.environment_dir().is_symlink() {
                while_others_run(|| copy_tree(&environment, &task.environment_dir(), &|_| true))?;
            }
            return Ok(Self { task, variables, unpacked: Some(unpacked) });
        }
        Err(Error::input("the job has not kept them"))
    }

    /// Returns the reward that they give. `attempt` has been restored, and not graded.
    pub async fn run(&self, attempt: &Attempt<'_>) -> Result<Option<f64>, Halt> {
        let Trial { job, journal, .. } = attempt.trial;
        let task = &self.task;
        let step = &task.steps[attempt.trial.step_index()];
        let mut images = attempt.images.clone();
        if self.unpacked.is_some() && step.verifier.separate.is_some() {
            images.extend(job.sandboxes.images_of_earlier_verifiers(task, &journal.dir.0.join("build.log")).await?);
        }
        let files = TaskFiles {
            task,
            fingerprint: &task.fingerprint()?,
            needs: Needs { solution: false, tests: true },
            writable: job.sandboxes.writable_folders(task),
        };
        let templates = Templates::Strict(&self.variables);
        let grader = Grader { files: &files, step, templates, images: &images, ..attempt.grader() };

        journal.enter_stage(Stage::Grading);
        let still = attempt.still_for_grading(false).await?;
        let number = journal.step(|step| step.proof.as_ref().map_or(0, |proof| proof.runs.len())) + 1;
        let folder = journal.step_folder().join(FOLDER);
        let passing_copy = folder.join("artifacts");
        let artifacts = grader.collect(&still, &passing_copy, &journal.step(|step| step.receipt(FOLDER))).await?;
        let logs = folder.join(format!("first-tests-{number}"));
        let setting = Setting { plan: &WatchPlan::default(), variation: &Variation::default(), logs: &logs };
        let run = if grader.is_separate() {
            grader.grade_separate(&artifacts, &setting, &|| {}).await.map(|grade| grade.run)
        } else {
            grader.grade_shared(&still, &setting).await
        };
        fs_err::remove_dir_all(passing_copy)?;
        Ok(run?.total())
    }
}
