//! What follows a wake that got nowhere: how long to back off, and when to give up. Pure.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::config::Setting;
use crate::record::{Cause, End, Mishap, Phase, ProviderFailure, Refusal, WaitReason, Wake, WakeOutcome};

/// Failures in a row, of any of its programs, that end the agent's time.
pub const MAX_FAILURES: u32 = 5;

/// The default of `idle_wake_limit`.
pub const IDLE_LIMIT: u32 = 4;
pub const IDLE_LIMITS: RangeInclusive<u64> = 1..=10_000;
pub const IDLE_OPTION: Setting =
    Setting::new("idle_wake_limit", "Idle wakes in a row that end the agent's time").default("4");

#[derive(Debug, PartialEq)]
pub enum Pace {
    Go,
    Wait(Duration, WaitReason),
    End(End),
}

#[derive(Default)]
pub struct Pacing {
    idle: u32,
    failed: u32,
    /// Wakes that failed after a mishap, with the provider up at their end.
    excused: u32,
    unserved: u32,
}

/// 1 s after the first of a series, doubling up to a minute.
pub fn backoff(count: u32) -> Duration {
    Duration::from_secs((1 << count.saturating_sub(1).min(6)).min(60))
}

/// The end of a phase whose last wake failed.
pub fn failure(wake: &Wake) -> End {
    let cause = match (wake.provider_failure, wake.refusal) {
        (_, Some(Refusal::TrialCap)) => Cause::CapReached,
        (Some(ProviderFailure::ContextWindow), _) => Cause::ContextWindow,
        (Some(ProviderFailure::Refused | ProviderFailure::BadRequest), _) => Cause::Refused,
        (_, Some(refusal)) if refusal.is_about_the_request() => Cause::BadRequest,
        _ if wake.is_excused() => Cause::ProviderLimit,
        (_, None) if wake.mishaps.contains(&Mishap::Refusal) => Cause::BadRequest,
        _ => Cause::AgentFailed,
    };
    let word = (cause == Cause::ProviderLimit).then(|| "no_clean_wake".to_owned());
    End { cause, word, detail: wake.error.clone().unwrap_or_default(), exit_status: wake.exit_status }
}

/// The end of a phase that was one run of a program.
pub fn end_of_program(wake: &Wake) -> End {
    match wake.outcome {
        WakeOutcome::Failed => failure(wake),
        _ => End { exit_status: Some(0), ..End::new(Cause::Exited, "") },
    }
}

/// Most agents are idle when the model answers and calls no tool.
pub fn has_run_a_tool(wake: &Wake) -> bool {
    wake.tool_calls > 0
}

/// The end of the agent's time, if it has done no work in the last `limit` phases.
pub fn idle_end(phases: &[Phase], limit: u32, has_worked: fn(&Wake) -> bool) -> Option<End> {
    // A wake that the provider failed had no chance to work.
    let was_idle = |wake: &Wake| (wake.planning || !has_worked(wake)) && wake.provider_failure.is_none();
    let idle_phases = phases.iter().rev().take_while(|phase| phase.wakes.iter().all(was_idle)).count();
    (idle_phases >= limit as usize).then(|| End::new(Cause::Idle, format!("{idle_phases} phases in a row ran no tool")))
}

/// The thread that can go on after `wakes`: the last in which the model answered, unless it can take no more.
pub fn open_thread<'a>(wakes: impl Iterator<Item = &'a Wake>) -> Option<String> {
    let mut thread = None;
    let mut is_closed = false;
    for wake in wakes {
        if wake.was_answered() && wake.thread_id.is_some() {
            thread = wake.thread_id.clone();
            is_closed = false;
        }
        // A failure that parked the trial was not the thread's fault.
        if wake.provider_failure.is_some_and(ProviderFailure::ends_conversation) {
            is_closed = wake.outcome != WakeOutcome::Interrupted;
        }
    }
    if is_closed { None } else { thread }
}

impl Pacing {
    pub fn after(&mut self, wake: &Wake, has_worked: bool, wait_left: Duration, idle_limit: u32) -> Pace {
        if has_worked {
            *self = Self::default();
        }
        if wake.refusal == Some(Refusal::TrialCap) {
            return Pace::End(failure(wake));
        }
        if wake.provider_was_down() && wake.outcome != WakeOutcome::Completed {
            self.unserved += 1;
            return Pace::Wait(backoff(self.unserved).max(wait_left), WaitReason::Provider);
        }
        match wake.outcome {
            WakeOutcome::Idle => {
                self.idle += 1;
                if self.idle >= idle_limit {
                    return Pace::End(End::new(Cause::Idle, format!("{} wakes in a row ran no tool", self.idle)));
                }
                Pace::Wait(backoff(self.idle), WaitReason::Idle)
            }
            WakeOutcome::Failed => {
                let count = if wake.is_excused() { &mut self.excused } else { &mut self.failed };
                *count += 1;
                if *count >= MAX_FAILURES {
                    return Pace::End(failure(wake));
                }
                match wake.refusal {
                    // The scheduler, which is asked next, says the same.
                    Some(Refusal::GoalStopped | Refusal::QuotaPaused) => Pace::Go,
                    _ if wake.is_excused() => Pace::Wait(backoff(self.excused), WaitReason::Provider),
                    _ => Pace::Wait(backoff(self.failed), WaitReason::Error),
                }
            }
            _ => Pace::Go,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wake(outcome: WakeOutcome, tool_calls: u64) -> Wake {
        Wake { outcome, tool_calls, ..Wake::default() }
    }

    #[test]
    fn idle_wakes_back_off_until_their_limit_and_work_clears_the_count() {
        let mut pacing = Pacing::default();
        let mut after = |outcome, tools| pacing.after(&wake(outcome, tools), tools > 0, Duration::ZERO, 3);
        let wait = |seconds| Pace::Wait(Duration::from_secs(seconds), WaitReason::Idle);
        assert_eq!([after(WakeOutcome::Idle, 0), after(WakeOutcome::Idle, 0)], [wait(1), wait(2)]);
        assert_eq!(after(WakeOutcome::Completed, 1), Pace::Go);
        assert_eq!([after(WakeOutcome::Idle, 0), after(WakeOutcome::Idle, 0)], [wait(1), wait(2)]);
        assert!(matches!(after(WakeOutcome::Idle, 0), Pace::End(End { cause: Cause::Idle, .. })));
    }

    #[test]
    fn a_providers_failures_never_count_against_the_agent() {
        let mut pacing = Pacing::default();
        let limited = Wake { provider_failure: Some(ProviderFailure::RateLimited), ..wake(WakeOutcome::Failed, 0) };
        let wait = |seconds| Pace::Wait(Duration::from_secs(seconds), WaitReason::Provider);
        assert_eq!(pacing.after(&limited, false, Duration::from_secs(90), 1), wait(90));
        assert_eq!((0..100).map(|_| pacing.after(&limited, false, Duration::ZERO, 1)).last(), Some(wait(60)));
    }

    #[test]
    fn an_agent_is_blamed_only_for_a_clean_wake() {
        let end = |mishaps: &[Mishap]| {
            let mut pacing = Pacing::default();
            let failed = Wake { mishaps: mishaps.iter().copied().collect(), ..wake(WakeOutcome::Failed, 0) };
            match (0..MAX_FAILURES).map(|_| pacing.after(&failed, false, Duration::ZERO, 1)).last() {
                Some(Pace::End(end)) => end.cause,
                other => panic!("{other:?}"),
            }
        };
        assert_eq!([end(&[]), end(&[Mishap::Refusal])], [Cause::AgentFailed, Cause::BadRequest]);
        for mishap in [Mishap::Provider, Mishap::Unanswered, Mishap::Suspension] {
            assert_eq!([end(&[mishap]), end(&[mishap, Mishap::Refusal])], [Cause::ProviderLimit; 2]);
        }
    }

    #[test]
    fn a_thread_goes_on_until_the_provider_will_take_no_more_of_it() {
        let answered = |id: &str| Wake { thread_id: Some(id.into()), answered: 1, ..Wake::default() };
        let failed = |failure, outcome| Wake { provider_failure: Some(failure), outcome, ..Wake::default() };
        let after = |last: Wake| open_thread([answered("old"), answered("new"), last].iter());
        assert_eq!(after(failed(ProviderFailure::Outage, WakeOutcome::Failed)).as_deref(), Some("new"));
        assert_eq!(after(failed(ProviderFailure::BadRequest, WakeOutcome::Interrupted)).as_deref(), Some("new"));
        assert_eq!(after(failed(ProviderFailure::ContextWindow, WakeOutcome::Failed)), None);
    }

    #[test]
    fn text_that_looks_like_a_rate_limit_is_an_ordinary_failure() {
        let mut pacing = Pacing::default();
        let failed = Wake { error: Some("429 Too Many Requests".into()), ..wake(WakeOutcome::Failed, 0) };
        let last = (0..MAX_FAILURES).map(|_| pacing.after(&failed, false, Duration::ZERO, 1)).last();
        assert!(matches!(last, Some(Pace::End(End { cause: Cause::AgentFailed, .. }))));
    }
}
