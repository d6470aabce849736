//! What an audit measures.

use crate::error::Result;
use crate::record::{Answer, Journal, MemoryUse, ProbeRun, StepAudit, TrialRecord};

impl Journal {
    pub fn observe_solution_memory(&self, memory: MemoryUse) {
        self.observe(|record| audit(record).solution_memory = Some(memory));
    }

    pub fn observe_tests_memory(&self, memory: MemoryUse) {
        self.observe(|record| audit(record).tests_memory = Some(memory));
    }

    pub fn add_probe_run(&self, run: ProbeRun) -> Result<()> {
        self.save(|record| audit(record).runs.push(run))
    }

    pub fn finish_search_for_answers(&self, answers: Vec<Answer>) -> Result<()> {
        self.save(|record| audit(record).answers = Some(answers))
    }
}

fn audit(record: &mut TrialRecord) -> &mut StepAudit {
    record.present_step().audit.get_or_insert_default()
}
