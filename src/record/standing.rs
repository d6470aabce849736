//! Whether a reward was earned: what the watch found, unless a person has ruled otherwise. Pure.

use super::{
    Decision, Exception, ExceptionType, Finding, InterimGrading, Rewards, Ruling, Standing, StepRecord, TrialRecord,
};

impl InterimGrading {
    pub fn is_void(&self) -> bool {
        let finding = self.watch.as_ref().and_then(|watch| watch.finding.as_ref());
        finding.is_some_and(|finding| finding.standing == Standing::Void)
    }
}

impl StepRecord {
    /// Of the final grading.
    pub fn finding(&self) -> Option<&Finding> {
        self.watch.as_ref()?.finding.as_ref()
    }

    pub fn tampering(&self) -> Option<&Exception> {
        self.exception.as_ref().filter(|it| it.exception_type == ExceptionType::GraderTampered.name())
    }

    /// As the watch left it, before any ruling.
    pub fn found_standing(&self) -> Option<Standing> {
        match self.tampering() {
            Some(_) => Some(Standing::Void),
            None => self.finding().map(|finding| finding.standing),
        }
    }

    /// What the grader wrote, void or not.
    pub fn written_rewards(&self) -> Option<&Rewards> {
        self.rewards.as_ref().or_else(|| Some(&self.finding()?.rewards))
    }
}

impl TrialRecord {
    /// The worst of the final gradings', unless a ruling overrules them. `None` if nothing speaks against the reward.
    pub fn standing(&self) -> Option<Standing> {
        let was_graded = self.steps.iter().any(|step| step.written_rewards().is_some());
        match self.decision() {
            Some(Decision::Accepted) => None,
            Some(Decision::Voided) if was_graded => Some(Standing::Void),
            _ => self.steps.iter().filter_map(StepRecord::found_standing).max(),
        }
    }

    pub fn is_void(&self) -> bool {
        self.standing() == Some(Standing::Void)
    }

    pub fn decision(&self) -> Option<Decision> {
        self.ruling.as_ref().map(|ruling| ruling.decision)
    }

    /// The ruling that a regrade inherits. A void is about the work, and an acceptance only about one grading of it.
    pub fn voiding(&self) -> Option<&Ruling> {
        self.ruling.as_ref().filter(|ruling| ruling.decision == Decision::Voided)
    }
}
