//! A step's way from its preparation through its phases to its verdict.

use crate::error::Result;
use crate::record::{
    CheckpointRecord, End, Exception, GradingWatch, InterimGrading, Journal, Leak, Phase, Preparation, Rewards,
    ServiceReadBack, Span, StepRecord, StillProof, TrialRecord, headline,
};

impl Journal {
    /// Until something is done in it, a resume begins the step anew.
    pub fn observe_new_step(&self, step: StepRecord) {
        self.observe(|record| record.steps.push(step));
    }

    /// For a part of the preparation that can be repeated. `next` is the one that is due now.
    pub fn observe_preparation(&self, next: Option<Preparation>) {
        self.observe(|record| {
            let step = record.present_step();
            step.preparation = next;
            if next.is_none() {
                step.agent = Some(Span::begin());
            }
        });
    }

    /// For one that cannot.
    pub fn advance_preparation(&self, next: Preparation) -> Result<()> {
        self.save(|record| record.present_step().preparation = Some(next))
    }

    pub fn fail_preparation(&self, failure: Exception) -> Result<()> {
        self.save(|record| {
            let step = record.present_step();
            step.exception = Some(failure);
            step.finished = true;
        })
    }

    pub fn begin_phase(&self) -> Result<()> {
        self.save(|record| {
            let step = record.present_step();
            let number = step.phases.len() as u32 + 1;
            step.phases.push(Phase { number, span: Span::begin(), started_sec: step.spent_sec, ..Phase::default() });
        })
    }

    pub fn end_phase(&self, end: End) -> Result<()> {
        self.save(|record| record.present_phase().finish(end))
    }

    /// For a phase that is ended from outside. The end of the agent's time or of the attempt follows.
    pub fn observe_loss_of_phase(&self, end: End) {
        self.observe(|record| {
            let last = record.steps.iter_mut().flat_map(|step| &mut step.phases).next_back();
            if let Some(phase) = last.filter(|phase| phase.end.is_none()) {
                phase.finish(end);
            }
        });
    }

    /// The checkpoints that hold the same work get its reward too.
    pub fn grade_phase(&self, grading: InterimGrading) -> Result<()> {
        self.save(|record| {
            record.set_reward_of(&CheckpointRecord::name_of_phase(record.phases().count()), grading.reward);
            if !record.present_phase().wakes.is_empty() {
                record.set_reward_of(&CheckpointRecord::name_of_wake(record.wakes().count()), grading.reward);
            }
            record.present_phase().grading = Some(grading);
        })
    }

    pub fn grade_boundary(&self, grading: InterimGrading) -> Result<()> {
        self.save(|record| {
            let checkpoint = CheckpointRecord::name_of_boundary(record.count_timed_gradings() + 1);
            record.set_reward_of(&checkpoint, grading.reward);
            record.present_step().timed_gradings.push(grading);
        })
    }

    pub fn end_agent(&self, end: End) -> Result<()> {
        self.stop_clock();
        self.save_whole(|record| {
            let step = record.present_step();
            step.agent = step.agent.map(Span::ended);
            step.agent_end = Some(end);
        })
    }

    /// Only the first proof shows what was running when the agent's time ended.
    pub fn observe_stillness(&self, proof: StillProof) {
        self.observe(|record| {
            record.present_step().still.get_or_insert(proof);
        });
    }

    pub fn observe_leak(&self, leak: Leak) {
        self.observe(|record| record.present_step().leak = Some(leak));
    }

    pub fn finish_collection(&self, tests_digest: String) -> Result<()> {
        self.save(|record| {
            let step = record.present_step();
            step.artifacts_collected = true;
            step.tests_digest = Some(tests_digest);
        })
    }

    pub fn observe_verifier_services(&self, services: Vec<ServiceReadBack>) {
        self.observe(|record| record.present_step().verifier_services = services);
    }

    pub fn observe_verifier_run(&self, began: Span) {
        self.observe(|record| {
            let step = record.present_step();
            step.verifier_runs += 1;
            step.verifier = Some(step.verifier.unwrap_or(began).ended());
        });
    }

    pub fn observe_time_of_tests(&self, seconds: f64) {
        self.observe(|record| record.present_step().tests_sec = Some(seconds));
    }

    pub fn finish_step(
        &self,
        rewards: Option<Rewards>,
        exception: Option<Exception>,
        watch: Option<GradingWatch>,
    ) -> Result<()> {
        self.save(|record| {
            let last = record.checkpoints.last().filter(|it| it.ends_a_step() && it.step + 1 == record.steps.len());
            let graded = record.next_to_regrade().or(last.map(|it| it.name.as_str())).map(str::to_owned);
            if let Some(name) = graded {
                record.set_reward_of(&name, rewards.as_ref().and_then(headline));
            }
            let step = record.present_step();
            step.rewards = rewards;
            step.exception = exception;
            step.watch = watch;
            step.finished = true;
        })
    }

    /// `step` and `then` are from the checkpoint that is to be graded.
    pub fn begin_regraded_step(&self, step: StepRecord, then: &TrialRecord) -> Result<()> {
        self.save_whole(|record| {
            record.steps.push(step);
            // They decide whether a low reward counts.
            record.provider_lost_sec = then.provider_lost_sec;
            record.unhealthy_since_restart.clone_from(&then.unhealthy_since_restart);
            record.restoring = record.next_to_regrade().map(str::to_owned);
        })
    }

    pub fn regrade_checkpoint(&self, name: &str, reward: Option<f64>) -> Result<()> {
        self.save(|record| {
            record.set_reward_of(name, reward);
            if let Some(regrade) = &mut record.regrade {
                regrade.due.retain(|due| due != name);
            }
            record.restoring = record.next_to_regrade().map(str::to_owned);
        })
    }
}
