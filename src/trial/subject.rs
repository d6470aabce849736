//! What a trial is of: a task, an arm and its agent, with the record so far.

use tokio::sync::{Mutex, watch};

use super::JobContext;
use super::next::Rules;
use crate::agent::{self, Agent, ModelAccess, transcript};
use crate::checkpoint::{Masks, Policy};
use crate::config::{Arm, Experiment, Feedback, FeedbackMode, Pricing, Services, Templates};
use crate::error::Result;
use crate::gateway::Meter;
use crate::grading::Grader;
use crate::record::{
    CallLog, Cause, End, FORMAT, Journal, Live, Preparation, Refusal, Spend, StepAudit, StepRecord, TaskImages,
    TrialRecord, while_others_run,
};
use crate::runtime::Part;
use crate::sandbox::Exemptions;
use crate::task::{Step, Task, TaskFiles};
use crate::warden::{Release, Spare};

pub struct Trial<'a> {
    pub(super) job: &'a JobContext,
    pub(super) name: &'a str,
    pub(super) task: &'a Task,
    pub(super) files: TaskFiles<'a>,
    /// By step.
    pub(super) tests_digests: Vec<String>,
    pub(super) arm: &'a Arm,
    pub(super) agent: Box<dyn Agent>,
    pub(super) staged: Vec<Part>,
    /// Present when the arm calls a model.
    pub(super) model: Option<ModelAccess>,
    /// The agent's processes that run on even when it is frozen or ended.
    pub(super) spare: Spare,
    pub(super) journal: Journal,
    pub(super) policy: Policy,
    /// Says that a round was taken or graded.
    pub(super) rounds_changed: watch::Sender<()>,
    /// A trial has one separate verifier at a time.
    pub(super) verifiers_turn: Mutex<()>,
}

impl<'a> Trial<'a> {
    /// Takes up the trial where its folder says that it stands.
    pub fn open(job: &'a JobContext, name: &'a str, task: &'a Task, arm: &'a Arm) -> Result<Self> {
        let dir = job.job_dir.trial(name);
        fs_err::create_dir_all(&dir.0)?;
        let mut record = match dir.state()? {
            Some(record) => job.secrets.unmasked(record)?,
            None => new_record(&job.experiment, task, arm),
        };
        let live = dir.live().unwrap_or_default();
        record.catch_up_with(&live);
        dir.recount(&mut record, &Pricing::new(&job.experiment, arm));
        let fingerprint = &job.fingerprints[&task.dir_name];
        let writable = job.sandboxes.writable_folders(task);
        let agent = agent::of(arm);
        let spare = Spare { commands: job.experiment.spared_commands(task).to_vec() };
        let mut trial = Self {
            policy: checkpoint_policy(job, task, arm, &*agent, &spare),
            staged: agent.staged(),
            tests_digests: (0..task.steps.len()).map(|step| fingerprint.digest_of_tests(step)).collect(),
            job,
            name,
            task,
            files: TaskFiles { task, fingerprint, needs: job.experiment.needs(arm), writable },
            arm,
            agent,
            model: None,
            rounds_changed: watch::Sender::new(()),
            verifiers_turn: Mutex::default(),
            spare,
            journal: Journal::new(
                dir,
                name,
                TrialRecord { format: FORMAT, ..record },
                job.events.clone(),
                job.secrets.clone(),
            ),
        };
        trial.close_interrupted_wake(&live)?;
        trial.model = trial.model_access();
        for key in &arm.ignored_options {
            let agent = arm.agent.name();
            trial.journal.note(format!("`kwargs.{key}` is not an option of the {agent} agent, and was ignored"));
        }
        Ok(trial)
    }

    fn model_access(&self) -> Option<ModelAccess> {
        let service = self.job.model.as_ref().filter(|_| self.arm.agent.calls_model())?;
        let schedule = &self.job.schedule;
        let spent = self.journal.read(TrialRecord::total_spend);
        Some(ModelAccess {
            gateway: service.gateway,
            provider: service.providers[&self.arm.name].clone(),
            calls: CallLog::new(self.journal.dir.clone(), self.job.secrets.text.clone()).into(),
            trial_meter: Meter::new(spent, schedule.trial_caps, Refusal::TrialCap),
            job_meter: service.job_meter.clone(),
            outage_limit: schedule.provider_outage_limit,
            idle_timeout: schedule.model_idle_timeout,
        })
    }

    pub(super) fn rules(&self) -> Rules<'_> {
        Rules {
            steps: &self.task.steps,
            agent: &*self.agent,
            max_retries: self.job.schedule.max_retries,
            retry: &self.job.schedule.retry,
            is_graded: !self.job.experiment.verifier.disable,
            tests_digests: &self.tests_digests,
            checkpoints: self.policy.times,
        }
    }

    /// Of the present step, or of the first if none has begun.
    pub(super) fn step_index(&self) -> usize {
        self.journal.read(|record| record.steps.len().saturating_sub(1))
    }

    pub(super) fn step(&self) -> &'a Step {
        &self.task.steps[self.step_index()]
    }

    /// Of the present step's tests, as the task has them now.
    pub(super) fn tests_digest(&self) -> &String {
        &self.tests_digests[self.step_index()]
    }

    /// The name of a checkpoint.
    pub(super) fn next_to_regrade(&self) -> Option<String> {
        self.journal.read(|record| record.next_to_regrade().map(str::to_owned))
    }

    pub(super) fn grader<'b>(&'b self, images: &'b TaskImages) -> Grader<'b> {
        Grader {
            files: &self.files,
            step: self.step(),
            experiment: &self.job.experiment,
            templates: self.templates(),
            sandboxes: &*self.job.sandboxes,
            images,
            label: self.name,
            secrets: &self.journal.secrets,
        }
    }

    pub(super) fn feedback(&self) -> Feedback {
        self.arm.feedback.unwrap_or_default()
    }

    pub(super) fn takes_submissions(&self) -> bool {
        self.journal.step(|step| step.judge.as_ref().is_some_and(|judge| judge.takes_submissions()))
    }

    pub(super) fn has_work(&self) -> bool {
        self.journal.read(TrialRecord::has_work)
    }

    pub(super) fn is_regrade(&self) -> bool {
        self.journal.read(|record| record.regrade.is_some())
    }

    pub(super) fn templates(&self) -> Templates<'a> {
        Templates::Strict(&self.job.host.vars)
    }

    pub(super) fn exemptions(&self) -> Exemptions {
        self.policy.exemptions.clone()
    }

    /// Which of the agent's processes the tests of the present step meet.
    pub(super) fn services(&self) -> Release {
        let is_cut_off = |end: &End| {
            matches!(
                end.cause,
                Cause::Timeout | Cause::BudgetExhausted | Cause::PhaseTimeout | Cause::CapReached | Cause::Stopped
            )
        };
        let has_ended_by_itself = self.journal.step(|step| step.agent_end.as_ref().is_some_and(|it| !is_cut_off(it)));
        match self.job.experiment.services {
            Services::Auto if has_ended_by_itself && !self.task.continue_until_timeout => Release::All,
            Services::Auto | Services::OnCall => Release::OnCall,
            Services::Run => Release::All,
            Services::None => Release::None,
        }
    }

    pub(super) fn begin_step(&self) {
        let experiment = &self.job.experiment;
        let step = &self.task.steps[self.journal.read(|record| record.steps.len())];
        let budget = experiment.agent_timeout(self.arm, step);
        let can_continue = self.arm.agent.calls_model() && budget.is_some() && !experiment.verifier.disable;
        let has_rounds = experiment.has_rounds(step);
        let sample_interval = if has_rounds { experiment.sampling.interval_in(step) } else { None };
        let new_audit = || StepAudit { has_solution: self.task.has_solution(), ..StepAudit::default() };
        let begun = StepRecord {
            sample_interval_sec: sample_interval.map(|interval| interval.as_secs_f64()),
            judge: if has_rounds { step.verifier.judge.clone() } else { None },
            name: step.name.clone(),
            budget_sec: budget.map(|budget| budget.as_secs_f64()),
            verifier_timeout_sec: experiment.verifier_timeout(step).as_secs_f64(),
            continues: self.task.continue_until_timeout && can_continue,
            grading_interval_sec: experiment.timed_gradings.map(|timed| timed.interval.as_secs_f64()),
            audit: experiment.audit.is_some().then(new_audit),
            preparation: Some(Preparation::Upload),
            receipt_key: uuid::Uuid::new_v4(),
            ..StepRecord::default()
        };
        self.journal.observe_new_step(begun);
    }

    /// Stops the agent's clock, and books the wake that was cut short, if there is one.
    pub(super) fn close_open_work(&self) -> Result<()> {
        self.journal.stop_clock();
        if let Some(model) = &self.model {
            model.book_spend(&self.journal, Spend::default());
        }
        self.close_interrupted_wake(&self.journal.publish())
    }

    fn close_interrupted_wake(&self, live: &Live) -> Result<()> {
        let Some(mut wake) = self.journal.interrupted_wake(live) else { return Ok(()) };
        let folder = self.journal.wake_folder(&wake);
        while_others_run(|| transcript::summarize(&folder, self.agent.log_format(), &mut wake));
        self.journal.save_wake(&wake)
    }
}

fn checkpoint_policy(job: &JobContext, task: &Task, arm: &Arm, agent: &dyn Agent, spare: &Spare) -> Policy {
    let JobContext { experiment, schedule, host, .. } = job;
    let times = schedule.checkpoints.for_agent(arm.agent.calls_model());
    let request = agent.checkpoint_request();
    Policy {
        times: request.map_or(times, |request| request.add_to(times)),
        max_mb: schedule.max_checkpoint_mb,
        min_free_disk_mb: schedule.min_free_disk_mb,
        masks: Masks::new(&job.secrets, experiment.table_values(task, host)),
        exemptions: Exemptions { spare: spare.clone(), helpers: agent.helpers() },
        about: request.and_then(|request| request.point_metadata.clone()).map(Into::into),
        images: job.image_listings.clone(),
    }
}

pub fn new_record(experiment: &Experiment, task: &Task, arm: &Arm) -> TrialRecord {
    TrialRecord {
        format: FORMAT,
        task: task.dir_name.clone(),
        arm: arm.name.clone(),
        started_at: chrono::Utc::now(),
        scripted_model: experiment.scripted_model.is_some() && arm.agent.calls_model(),
        ignored_options: arm.ignored_options.clone(),
        keep_services: experiment.services == Services::Run,
        diagnostic_feedback: experiment.feedback_mode == FeedbackMode::Diagnostic,
        ..TrialRecord::default()
    }
}
