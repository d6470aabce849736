//! One run of a step's tests, interim or final, in the agent's sandbox or in a verifier's own.

use std::path::Path;

use super::Trial;
use super::attempt::Attempt;
use super::launch::VERIFIER_ROLE;
use crate::error::Result;
use crate::record::{Fault, InterimGrading, Span, Stage};
use crate::sandbox::{Halt, Loss, LossKind, Stilled};
use crate::task::Step;
use crate::verifier::{self, Collection, Tests, Verdict};
use crate::warden::Spare;

impl<'a> Attempt<'a> {
    pub fn spared_in_grading(&self, timed_out: bool) -> Spare {
        Spare { all: self.trial.setting.experiment.keep_services && !timed_out, ..self.always_spared() }
    }

    pub fn note_listeners(&self, stilled: &Stilled) {
        for command in stilled.listeners() {
            self.trial.journal.note(format!(
                "the agent's `{command:.200}` was listening on a socket, and was stopped for grading; if the tests need \
                 it, pass --keep-services or name it in lhtb_docker.spared_commands"
            ));
        }
    }

    /// The hooks run once for each `occasion`.
    pub async fn collect(&self, step: &Step, folder: &Path, stilled: &Stilled, occasion: &str) -> Result<Collection> {
        let receipt = self.trial.journal.step(|step| step.receipt(occasion));
        let declared = self.trial.setting.experiment.artifacts(step);
        let (artifacts, failures) =
            verifier::collect(self.sandbox, &step.verifier.collect, declared, folder, stilled, &receipt).await?;
        failures.into_iter().for_each(|failure| self.trial.journal.note(failure));
        Ok(artifacts)
    }

    /// Freezes the agent and grades the present phase. The agent stays frozen. `at_sec` is left to the caller.
    pub async fn grade_interim(&mut self, step: &'a Step, logs: &Path) -> Result<InterimGrading, Halt> {
        let journal = &self.trial.journal;
        journal.stage(Stage::InterimGrading);
        let span = Span::begin();
        let mut stilled = self.sandbox.freeze(&self.spared_in_grading(false)).await?;
        self.note_listeners(&stilled);
        let verdict = self.run_tests(step, &stilled, None, logs, true).await?;
        let mut reward = verdict.map_err(|failure| failure.exception_message).and_then(|rewards| {
            rewards.get("reward").and_then(|reward| reward.as_f64()).ok_or("there is no key `reward`".to_owned())
        });
        let still = stilled.proof.clone();
        if self.sandbox.has_stirred(&stilled).await? {
            let what = "a frozen process of the agent's ran during an interim grading, so all of them were ended";
            journal.note(what.to_owned());
            (stilled, reward) = (self.sandbox.end_agent(&self.always_spared()).await?, Err(what.to_owned()));
        }
        self.frozen = Some(stilled);
        Ok(InterimGrading { span: span.ended(), at_sec: 0.0, reward: reward.clone().ok(), error: reward.err(), still })
    }

    /// A separate verifier that is given no `artifacts` gets a passing copy of them.
    pub async fn run_tests(
        &self,
        step: &'a Step,
        stilled: &Stilled,
        artifacts: Option<&Collection>,
        logs: &Path,
        agent_returns: bool,
    ) -> Result<Verdict, Halt> {
        let Trial { setting, task, journal, .. } = self.trial;
        let env = setting.experiment.verifier_env(task, step, self.trial.templates())?;
        let is_shared = step.verifier.separate.is_none();
        let timeout = setting.experiment.verifier_timeout(step);
        let tests =
            Tests { step, files: &self.trial.files, env, timeout, logs, agent_returns: agent_returns && is_shared };
        if is_shared {
            return tests.run_shared(self.sandbox, stilled).await;
        }
        if let Some(artifacts) = artifacts {
            return self.run_separate(&tests, artifacts, stilled).await;
        }
        let passing = journal.dir.0.join("interim-artifacts");
        let occasion = format!("phase {}", journal.phase(|phase| phase.number));
        let artifacts = self.collect(step, &passing, stilled, &occasion).await?;
        let verdict = self.run_separate(&tests, &artifacts, stilled).await;
        fs_err::remove_dir_all(passing)?;
        verdict
    }

    /// What goes wrong in the verifier's own containers is the verifier's failure, and spares the agent's work.
    async fn run_separate(
        &self,
        tests: &Tests<'a>,
        artifacts: &Collection,
        stilled: &Stilled,
    ) -> Result<Verdict, Halt> {
        let trial = self.trial;
        let run = async {
            let start = async {
                trial.start(&trial.verifier_launch(tests.step, self.images)?, trial.journal.present_stage()).await
            };
            let sandbox = trial.files.read(start).await?;
            trial.journal.update_step(|step| step.verifier_services = sandbox.project.read_back())?;
            let halt = match tests.run_separate(&sandbox, artifacts, stilled).await {
                Err(halt) => halt,
                verdict => return verdict,
            };
            Err(match sandbox.settled_loss().await? {
                Some(loss @ Loss { kind: LossKind::Died(_), .. }) => {
                    Halt::Fault(Fault::VerifierKilled, loss.to_error())
                }
                Some(loss) => Halt::Machine(loss.to_error().context("the separate verifier was lost")),
                None => halt,
            })
        };
        let outcome = run.await;
        trial.remove_objects(Some(VERIFIER_ROLE)).await?;
        match outcome {
            Err(Halt::Fault(fault, error)) => {
                let fault = if fault == Fault::VerifierKilled { fault } else { Fault::VerifierStart };
                Halt::Fault(fault, error.context("the separate verifier failed")).into_exception().map(Err)
            }
            other => other,
        }
    }
}
