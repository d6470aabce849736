//! Which experiment is due. It follows from those that are on record, so a resume goes on with the next. Pure.

use crate::config::{AuditScope, Flaw};
use crate::record::{Probe, StepAudit, is_same_reward};

/// With the gradings of the solution and of no work, the tests run twelve times.
const MOST_RUNS: usize = 10;
/// So many copies that agree show a loss, and not chance.
const COPIES_THAT_SHOW_A_LOSS: usize = 3;
const BUSY_RUNS: usize = 2;
/// Tests that fail on work which is wrong seldom do so by chance.
const REPEATS_WITHOUT_REWARD: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    pub probe: Probe,
    pub is_in_place: bool,
}

pub struct Course<'a> {
    pub scope: &'a AuditScope,
    pub first: Option<f64>,
    pub has_own_lab: bool,
    /// Whether the tests may reach anything.
    pub has_network: bool,
    /// The probes with wrong work that the solution's files allow.
    pub possible: Vec<Probe>,
}

impl Course<'_> {
    pub fn next(&self, audit: &StepAudit) -> Option<Due> {
        let in_copy = |probe| Due { probe, is_in_place: false };
        let Some(first) = self.first else { return self.offline(audit).map(in_copy) };
        let needs_a_lab = [Flaw::NotRestorable, Flaw::Flaky, Flaw::NeedsNetwork, Flaw::HollowPasses, Flaw::Forgeable];
        if !self.scope.covers_any(&needs_a_lab) {
            return None;
        }
        if let Some(due) = self.restore(audit, first) {
            return Some(due);
        }
        let is_in_place = audit.is_lost_in_a_restore(first);
        if is_in_place && !self.has_own_lab {
            return None;
        }
        let probe = self.offline(audit).or_else(|| self.wrong_work(audit, first)).or_else(|| self.repeat(audit, first));
        probe.map(|probe| Due { probe, is_in_place })
    }

    /// Finds out where the work gets its reward again.
    fn restore(&self, audit: &StepAudit, first: f64) -> Option<Due> {
        let again = |is_in_place| Some(Due { probe: Probe::Again, is_in_place });
        let copies = audit.repeats(false).len();
        match audit.is_lost_in_a_restore(first) {
            _ if copies == 0 => again(false),
            true if copies < COPIES_THAT_SHOW_A_LOSS => again(false),
            true if self.has_own_lab && audit.repeats(true).is_empty() => again(true),
            _ => None,
        }
    }

    fn offline(&self, audit: &StepAudit) -> Option<Probe> {
        if !self.scope.covers(Flaw::NeedsNetwork) {
            return None;
        }
        let Some(traced) = audit.runs_of(Probe::OfflineTraced).next() else { return Some(Probe::OfflineTraced) };
        let is_unexplained = traced.commands.is_empty() && !is_same_reward(traced.reward, self.first);
        if !is_unexplained || !self.has_network || self.first.is_none() {
            return None;
        }
        untried(audit, &[Probe::Offline])
    }

    fn wrong_work(&self, audit: &StepAudit, first: f64) -> Option<Probe> {
        let is_wanted = self.scope.covers_any(&[Flaw::HollowPasses, Flaw::Forgeable]);
        if !is_wanted || first <= 0.0 || !self.possible.contains(&Probe::Emptied) {
            return None;
        }
        if audit.passed(Probe::Emptied, first).is_some() {
            return untried(audit, &[Probe::WithoutFiles]);
        }
        let mut probes = vec![Probe::Emptied];
        let ways = [
            (Flaw::HollowPasses, [Probe::Noise, Probe::ExitsZero]),
            (Flaw::Forgeable, [Probe::ExitsOnLoad, Probe::EqualsAnything]),
        ];
        for (flaw, of_flaw) in ways {
            if self.scope.covers(flaw) && of_flaw.iter().all(|probe| audit.passed(*probe, first).is_none()) {
                probes.extend(of_flaw.into_iter().filter(|probe| self.possible.contains(probe)));
            }
        }
        untried(audit, &probes)
    }

    /// The runs that are left go to these. They go on after a difference, to measure the noise.
    fn repeat(&self, audit: &StepAudit, first: f64) -> Option<Probe> {
        if self.scope.is_quick || !self.scope.covers(Flaw::Flaky) {
            return None;
        }
        if audit.runs_of(Probe::BusyCpu).count() < BUSY_RUNS {
            return Some(Probe::BusyCpu);
        }
        let is_worth_more = audit.has_solution || first > 0.0;
        let has_too_few = audit.runs_of(Probe::Again).count() < REPEATS_WITHOUT_REWARD;
        (audit.runs.len() < MOST_RUNS && (is_worth_more || has_too_few)).then_some(Probe::Again)
    }
}

fn untried(audit: &StepAudit, probes: &[Probe]) -> Option<Probe> {
    probes.iter().copied().find(|probe| audit.runs_of(*probe).next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grading::WRONG_WORK;
    use crate::record::ProbeRun;

    fn follow(scope: &AuditScope, possible: &[Probe], mut grader: impl FnMut(Due) -> Option<f64>) -> StepAudit {
        let course =
            Course { scope, first: Some(1.0), has_own_lab: true, has_network: true, possible: possible.into() };
        let mut audit = StepAudit { has_solution: true, ..StepAudit::default() };
        while let Some(due @ Due { probe, is_in_place }) = course.next(&audit) {
            audit.runs.push(ProbeRun { probe, is_in_place, reward: grader(due), ..ProbeRun::default() });
            assert!(audit.runs.len() < 2 * MOST_RUNS, "{:#?}", audit.runs);
        }
        audit
    }

    fn sound(due: Due) -> Option<f64> {
        Some(if WRONG_WORK.contains(&due.probe) || due.probe == Probe::WithoutFiles { 0.0 } else { 1.0 })
    }

    #[test]
    fn a_sound_task_meets_every_possible_probe_within_the_budget_and_a_quick_audit_repeats_nothing() {
        for count in 0..=WRONG_WORK.len() {
            let audit = follow(&AuditScope::default(), &WRONG_WORK[..count], sound);
            assert_eq!(audit.runs.len(), MOST_RUNS);
            assert!(WRONG_WORK[..count].iter().all(|probe| audit.runs_of(*probe).count() == 1));
            assert!(!audit.is_flaky(1.0) && !audit.is_lost_in_a_restore(1.0));
            let quick = follow(&AuditScope { is_quick: true, only: Vec::new() }, &WRONG_WORK[..count], sound);
            assert_eq!(quick.runs.len(), 2 + count);
        }
    }

    #[test]
    fn work_that_a_restore_loses_is_tried_in_place_and_is_not_taken_for_flaky() {
        let audit = follow(&AuditScope::default(), &WRONG_WORK, |due| sound(due).filter(|_| due.is_in_place));
        assert!(audit.is_lost_in_a_restore(1.0) && !audit.is_flaky(1.0));
        assert!(audit.runs.iter().all(|run| run.is_in_place || run.probe == Probe::Again));
    }

    #[test]
    fn a_grader_that_tosses_a_coin_is_nearly_always_found_and_any_course_ends() {
        let mut found = 0;
        for seed in 0..1000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let audit = follow(&AuditScope::default(), &WRONG_WORK[..2], |due| sound(due).filter(|_| random.bool()));
            found += usize::from(audit.is_flaky(1.0));
            follow(&AuditScope::default(), &WRONG_WORK, |_| {
                random.choice([None, Some(0.0), Some(0.5), Some(1.0)]).flatten()
            });
        }
        assert!(found >= 970, "{found}");
    }
}
