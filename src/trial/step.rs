//! One step of a task: making ready, the agent's time, and the final grading. Each part is skipped if it is on record.

use super::attempt::Attempt;
use super::{Trial, blame};
use crate::agent::CODEX_RECORDS;
use crate::error::{Context, Error, Kind};
use crate::record::{Cause, Exception, Fault, Preparation, Span, Stage, StepRecord};
use crate::sandbox::{AGENT_LOGS, Blame, Filter, Halt, ORACLE_LOG, Stilled};
use crate::task::Step;
use crate::verifier::{Collection, Verdict};
use crate::warden::{Command, Op};

/// What the runner itself writes in a step's `agent` folder.
const OUR_AGENT_FILES: &[&str] = &["wakes", "trajectory.json", "exit-code.txt", ORACLE_LOG, "sessions", "loopx"];

impl<'a> Attempt<'a> {
    pub async fn run_step(&mut self, index: usize) -> Result<(), Halt> {
        let Trial { journal, task, setting, arm, .. } = self.trial;
        let (step, experiment) = (&task.steps[index], &setting.experiment);
        if journal.read(|record| record.steps.len() == index) {
            let budget = experiment.agent_timeout(arm, step);
            let may_continue = arm.codex().is_some() && budget.is_some() && !experiment.verifier.disable;
            let record = StepRecord {
                name: step.name.clone(),
                budget_sec: budget.map(|budget| budget.as_secs_f64()),
                verifier_timeout_sec: experiment.verifier_timeout(step).as_secs_f64(),
                continues: task.continue_until_timeout && may_continue,
                preparation: Some(Preparation::Upload),
                receipt_key: uuid::Uuid::new_v4(),
                ..StepRecord::default()
            };
            // Saved with the first thing that must not be done twice. Until then a resume begins the step anew.
            journal.jot(|trial, _| trial.steps.push(record));
        }
        if let Err(halt) = self.prepare(index, step).await {
            let failure = halt.into_exception()?;
            self.sandbox.check_intact().await?;
            return Ok(journal.update_step(|step| (step.exception, step.finished) = (Some(failure), true))?);
        }
        if journal.step(|step| step.agent_end.is_none()) {
            let end = self.work(step).await?;
            journal.stop_clock();
            journal.update_whole(|record| {
                let step = record.steps.last_mut().expect("a step has begun");
                (step.agent, step.agent_end) = (step.agent.map(Span::ended), Some(end));
            })?;
        }
        self.finish(step, index + 1 < task.steps.len()).await
    }

    /// Does what is left of making the container ready for the step's agent.
    async fn prepare(&mut self, index: usize, step: &Step) -> Result<(), Halt> {
        let Trial { task, journal, .. } = self.trial;
        while let Some(due) = journal.step(|step| step.preparation) {
            self.release(task.environment.network).await?;
            let next = match due {
                Preparation::Upload => self.upload_step(index, step).await.map(|()| Preparation::SetupScript)?,
                Preparation::SetupScript => self.run_setup_script(step).await.map(|()| Preparation::Healthcheck)?,
                Preparation::Healthcheck => {
                    if let Some(check) = &step.healthcheck {
                        self.sandbox.await_health(check).await?;
                    }
                    journal.jot_step(|step| (step.preparation, step.agent) = (None, Some(Span::begin())));
                    return Ok(());
                }
            };
            journal.jot_step(|step| step.preparation = Some(next));
            if step.workdir_upload.is_some() {
                journal.update(|_| {})?;
            }
        }
        Ok(())
    }

    async fn upload_step(&self, index: usize, step: &Step) -> Result<(), Halt> {
        if index > 0 {
            let path = || AGENT_LOGS.to_owned();
            let empty_logs = vec![Op::Remove { path: path() }, Op::OpenUp { path: path() }];
            self.sandbox.housekeep(empty_logs).await.blame(Fault::AgentSetup)?;
        }
        let Some(folder) = &step.workdir_upload else { return Ok(()) };
        self.trial.files.read(self.sandbox.upload_to_workdir(folder.clone())).await.blame(Fault::AgentSetup)
    }

    async fn run_setup_script(&self, step: &Step) -> Result<(), Halt> {
        let Trial { journal, setting, arm, files, .. } = self.trial;
        let has_script = step.workdir_upload.as_ref().is_some_and(|folder| folder.join("setup.sh").is_file());
        files.check()?;
        if !has_script {
            return Ok(());
        }
        let command = Command {
            receipt: Some(journal.step(|step| step.receipt("setup"))),
            ..self.sandbox.command(["bash", "setup.sh"], setting.experiment.setup_timeout(arm))
        };
        let run = self.sandbox.run(step.agent.user.as_deref(), Vec::new(), command).await;
        let outcome = run.and_then(|run| if run.succeeded() { Ok(()) } else { Err(run.failure()) });
        outcome.context(|| "the step's setup.sh failed").blame(Fault::AgentSetup)
    }

    /// Stills the agent for good, or until the next step, and collects and grades its work.
    async fn finish(&mut self, step: &'a Step, has_next: bool) -> Result<(), Halt> {
        let Trial { journal, setting, .. } = self.trial;
        journal.stage(Stage::Grading);
        let timed_out = journal.step(|step| step.agent_end.as_ref().is_some_and(|end| end.cause == Cause::Timeout));
        let returns = has_next && !timed_out;
        let spare = self.spared_in_grading(timed_out);
        let still =
            async || if returns { self.sandbox.freeze(&spare).await } else { self.sandbox.end_agent(&spare).await };
        let mut stilled = still().await?;
        self.note_listeners(&stilled);
        journal.jot_step(|step| step.still = Some(stilled.proof.clone()));
        let artifacts = self.collect_once(step, &stilled).await?;

        let span = Span::begin();
        let mut verdict = None;
        if !setting.experiment.verifier.disable {
            let logs = journal.dir.step(step.name.as_deref()).join("verifier");
            verdict = Some(loop {
                let latest = self.run_tests(step, &stilled, Some(&artifacts), &logs, has_next).await?;
                journal.jot_step(|step| step.verifier_runs += 1);
                let runs = journal.step(|step| step.verifier_runs);
                match latest {
                    Err(failure) if runs <= verifier_retries(&failure, setting.schedule.max_retries) => {
                        journal.note(format!("the verifier runs again after this: {}", failure.exception_message));
                        stilled = still().await?;
                    }
                    latest => break latest,
                }
            });
        }
        if returns && self.sandbox.has_stirred(&stilled).await? {
            verdict = Some(Err(Exception::new(
                Fault::AgentNotStill,
                "a frozen process of the agent's ran while it was graded",
            )));
        }
        self.frozen = Some(stilled);
        Ok(self.record_verdict(verdict, span)?)
    }

    /// As in Harbor the first exception is the one that is kept, so the agent's outranks the verifier's.
    fn record_verdict(&self, verdict: Option<Verdict>, span: Span) -> Result<(), Error> {
        let journal = &self.trial.journal;
        let rewards = verdict.clone().and_then(Result::ok);
        let of_agent = journal.read(|record| blame::exception(record, rewards.as_ref()));
        let of_verifier = verdict.clone().and_then(Result::err);
        if let (Some(_), Some(failure)) = (&of_agent, &of_verifier) {
            journal.note(format!(
                "there is no reward because of {}: {}",
                failure.exception_type, failure.exception_message
            ));
        }
        journal.update_step(|step| {
            step.verifier = verdict.map(|_| span.ended());
            (step.rewards, step.exception, step.finished) = (rewards, of_agent.or(of_verifier), true);
        })
    }

    /// Copies out the agent's logs and the artifacts, unless a runner before this one has.
    async fn collect_once(&self, step: &Step, stilled: &Stilled) -> Result<Collection, Halt> {
        let journal = &self.trial.journal;
        let folder = journal.dir.step(step.name.as_deref());
        if journal.step(|step| step.artifacts_collected) {
            return Ok(Collection::reopen(self.sandbox, &folder.join("artifacts"))?);
        }
        let logs = folder.join("agent");
        fs_err::create_dir_all(&logs)?;
        let of_codex = CODEX_RECORDS.iter().filter(|_| self.trial.model.is_some());
        let of_codex = of_codex.map(|&(source, name)| (source, logs.join(name), &[][..]));
        let of_agent = (!stilled.found_bare(AGENT_LOGS)).then(|| (AGENT_LOGS, logs.clone(), OUR_AGENT_FILES));
        for (source, target, reserved) in Vec::from_iter(of_agent.into_iter().chain(of_codex)) {
            match self.sandbox.download(None, source, &target, Filter { reserved, ..Filter::default() }).await {
                Err(error) if error.kind == Kind::Rejected => journal.note(format!("{source} was not copied: {error}")),
                Err(error) if error.kind != Kind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        let artifacts = self.collect(step, &folder.join("artifacts"), stilled, "final").await?;
        journal.update_step(|step| step.artifacts_collected = true)?;
        Ok(artifacts)
    }
}

/// Like LHTB's Harbor, we give a verifier that timed out a second run even when retries are off.
fn verifier_retries(failure: &Exception, max_retries: u32) -> u32 {
    max_retries.max(u32::from(failure.exception_type == Fault::VerifierTimeout.class_name()))
}
