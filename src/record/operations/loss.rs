//! What a trial's containers have lost, and a regrade's proof that this changes nothing.

use crate::error::Result;
use crate::record::{Exception, ExceptionType, FirstGrading, Journal, RestoreProof, TrialRecord, headline};

impl Journal {
    /// The first loss of a step is the one that is kept.
    pub fn observe_lost_processes(&self, how: String) {
        self.observe(|record| _ = record.present_step().lost_processes.get_or_insert(how));
    }

    pub fn observe_crashed_sidecar(&self, how: String) {
        self.observe(|record| _ = record.present_step().crashed_sidecar.get_or_insert(how));
    }

    /// For a fork, whose starting point is what it is.
    pub fn forget_losses(&self) {
        self.observe(|record| {
            for step in &mut record.steps {
                step.lost_processes = None;
                step.crashed_sidecar = None;
            }
        });
    }

    pub fn observe_restore(&self, proof: RestoreProof) {
        self.observe(|record| record.present_step().proof = Some(proof));
    }

    pub fn add_run_of_first_tests(&self, reward: Option<f64>) -> Result<()> {
        self.save(|record| proof(record).runs.push(reward))
    }

    pub fn give_up_on_first_tests(&self, obstacle: String) -> Result<()> {
        self.save(|record| proof(record).obstacle = Some(obstacle))
    }

    /// The step gets its `first` grading back, or else has no reward that counts.
    pub fn fail_proof(&self, why: String, first: Option<FirstGrading>) -> Result<()> {
        self.save(|record| {
            let index = record.steps.len() - 1;
            for checkpoint in record.checkpoints.iter_mut().filter(|it| it.step == index) {
                checkpoint.reward = None;
            }
            proof(record).failure = Some(why.clone());
            let Some(first) = first else {
                record.present_step().exception = Some(Exception::new(ExceptionType::RestoreUnproved, why));
                return;
            };
            if let Some(name) = record.next_to_regrade().map(str::to_owned) {
                record.set_reward_of(&name, first.rewards.as_ref().and_then(headline));
            }
            let step = record.present_step();
            step.rewards = first.rewards;
            step.exception = first.exception;
            step.watch = first.watch;
        })
    }
}

fn proof(record: &mut TrialRecord) -> &mut RestoreProof {
    record.present_step().proof.get_or_insert_default()
}
