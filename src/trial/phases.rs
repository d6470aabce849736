//! LHTB's continuation loop: the agent works, is graded, and is sent back until it passes or its time is up.

use std::path::PathBuf;
use std::time::Duration;

use super::attempt::Attempt;
use super::{Trial, brief};
use crate::agent::{Agent, Clock};
use crate::record::{Cause, End, EventKind, InterimGrading, Phase, Span, Stage, StepRecord};
use crate::sandbox::Halt;
use crate::task::Step;

const PASSING_REWARD: f64 = 1.0;

#[derive(Debug, PartialEq)]
enum Next {
    Begin,
    Work,
    Grade,
    Finish(End),
}

impl<'a> Attempt<'a> {
    /// Returns why the agent's time in this step is over.
    pub async fn work(&mut self, step: &'a Step) -> Result<End, Halt> {
        let Trial { journal, arm, .. } = self.trial;
        let idle_limit = arm.codex().map_or(1, |options| options.idle_wake_limit);
        let mut agent = Agent::new(self.workplace(step))?;
        // The first fence and a resume's thaw are not charged to the agent.
        if journal.step(|record| record.phases.last().is_none_or(|phase| phase.end.is_none())) {
            self.release(step.agent.network).await?;
        }
        let clock = Clock::new(journal.start_clock(), journal.step(|it| it.budget_sec.map(Duration::from_secs_f64)));
        loop {
            let number = journal.step(|record| record.phases.len() as u32);
            match journal.step(|record| next(record, !clock.left().is_zero(), idle_limit)) {
                Next::Finish(end) => return Ok(end),
                Next::Begin => {
                    let started_sec = clock.spent().as_secs_f64();
                    let phase = Phase { number: number + 1, span: Span::begin(), started_sec, ..Phase::default() };
                    journal.update_step(|record| record.phases.push(phase))?;
                }
                Next::Work => {
                    let fence = self.release(step.agent.network).await?;
                    journal.jot(|record, _| record.fence = fence);
                    journal.stage(Stage::Agent);
                    let brief = self.trial.files.read(async { self.brief(step) }).await?;
                    let end = agent.run_phase(clock, &brief).await?;
                    journal.update_phase(|phase| (phase.span, phase.end) = (phase.span.ended(), Some(end.clone())))?;
                    journal.emit(EventKind::PhaseEnded { number, end });
                }
                Next::Grade => {
                    let grading = self.grade_interim(step, &self.interim_logs(step, number)).await?;
                    let reward = grading.reward;
                    let grading = InterimGrading { at_sec: clock.spent().as_secs_f64(), ..grading };
                    journal.update_phase(|phase| phase.grading = Some(grading))?;
                    journal.emit(EventKind::InterimGraded { number, reward });
                }
            }
        }
    }

    /// The same text whenever it is asked for, so that a resumed phase keeps its task.
    fn brief(&self, step: &Step) -> Result<String, Halt> {
        let Trial { journal, setting, .. } = self.trial;
        let instruction = setting.experiment.instruction(step)?;
        let diagnostic = journal.read(|record| record.diagnostic_feedback);
        Ok(journal.step(|record| {
            let [.., rejected, present] = record.phases.as_slice() else { return instruction };
            let seconds_left = (record.budget_sec.unwrap_or_default() - present.started_sec).max(0.0);
            let error = rejected.grading.as_ref().and_then(|grading| grading.error.as_deref());
            let diagnosis = diagnostic.then(|| brief::diagnosis(&self.interim_logs(step, rejected.number), error));
            brief::continuation(&instruction, rejected.number, seconds_left as u64, diagnosis.as_deref())
        }))
    }

    fn interim_logs(&self, step: &Step, phase: u32) -> PathBuf {
        self.trial.journal.dir.step(step.name.as_deref()).join(format!("interim_verifier_artifacts/phase-{phase:04}"))
    }
}

/// What is due, from the record alone, so that any runner comes to the same answer.
fn next(step: &StepRecord, has_time: bool, idle_limit: u32) -> Next {
    let Some(phase) = step.phases.last() else { return Next::Begin };
    let Some(end) = &phase.end else { return Next::Work };
    let finish = |cause, detail: &str| Next::Finish(End::new(cause, detail));
    let Some(grading) = &phase.grading else {
        return if step.continues && has_time && is_a_submission(end.cause) {
            Next::Grade
        } else {
            Next::Finish(end.clone())
        };
    };
    let idle_phases = step.phases.iter().rev().take_while(|phase| was_idle(phase)).count();
    if grading.reward.is_some_and(|reward| reward >= PASSING_REWARD) {
        finish(Cause::Passed, "")
    } else if !has_time {
        finish(Cause::BudgetExhausted, "the last interim grading used up the time")
    } else if idle_phases >= idle_limit as usize {
        finish(Cause::Idle, &format!("{idle_phases} phases in a row ran no tool"))
    } else {
        Next::Begin
    }
}

/// Whether the agent returned in good order. After any other end, sending it back would only repeat the failure.
fn is_a_submission(cause: Cause) -> bool {
    use Cause::*;
    matches!(
        cause,
        Exited
            | PhaseTimeout
            | SchedulerStop
            | SchedulerUnchanged
            | PlanBlocked
            | GoalComplete
            | GoalBlocked
            | GoalPaused
    )
}

fn was_idle(phase: &Phase) -> bool {
    phase.wakes.iter().all(|wake| (wake.planning || wake.tool_calls == 0) && wake.provider_failure.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Wake;

    fn phase(cause: Cause, tool_calls: u64, reward: Option<Option<f64>>) -> Phase {
        Phase {
            wakes: vec![Wake { tool_calls, ..Wake::default() }],
            end: Some(End::new(cause, "")),
            grading: reward.map(|reward| InterimGrading { reward, ..InterimGrading::default() }),
            ..Phase::default()
        }
    }

    fn after(phases: &[Phase], has_time: bool) -> Result<Next, Cause> {
        match next(&StepRecord { continues: true, phases: phases.to_vec(), ..StepRecord::default() }, has_time, 2) {
            Next::Finish(end) => Err(end.cause),
            other => Ok(other),
        }
    }

    #[test]
    fn only_a_full_reward_or_the_deadline_ends_a_working_agents_loop() {
        let graded = |reward| [phase(Cause::SchedulerStop, 1, Some(reward))];
        assert_eq!(after(&graded(Some(1.0)), false), Err(Cause::Passed));
        assert_eq!(after(&graded(Some(0.99)), true), Ok(Next::Begin));
        assert_eq!(after(&graded(None), true), Ok(Next::Begin));
        assert_eq!(after(&graded(Some(0.99)), false), Err(Cause::BudgetExhausted));
    }

    #[test]
    fn there_is_no_interim_grading_without_time_or_after_a_failure() {
        assert_eq!(after(&[phase(Cause::SchedulerStop, 1, None)], true), Ok(Next::Grade));
        assert_eq!(after(&[phase(Cause::SchedulerStop, 1, None)], false), Err(Cause::SchedulerStop));
        for cause in [Cause::Timeout, Cause::AgentFailed, Cause::Idle, Cause::SchedulerError, Cause::CapReached] {
            assert_eq!(after(&[phase(cause, 1, None)], true), Err(cause));
        }
    }

    #[test]
    fn idle_phases_in_a_row_end_the_loop() {
        let [idle, busy] = [0, 1].map(|tool_calls| phase(Cause::Exited, tool_calls, Some(Some(0.0))));
        assert_eq!(after(&[idle.clone(), busy.clone(), idle.clone()], true), Ok(Next::Begin));
        assert_eq!(after(&[busy, idle.clone(), idle], true), Err(Cause::Idle));
    }
}
