//! Whose doing the end of the agent's time was. A fault of the provider or the machine must not pass for a bad
//! answer. Pure.

use crate::record::{
    Cause, End, Exception, ExceptionType, Mishap, ProviderFailure, Rewards, StepRecord, TrialRecord, Wake, WakeOutcome,
    headline, is_full,
};

/// An agent that has waited in vain for more of its time than this did not have that time.
const MAX_SHARE_IN_VAIN: f64 = 0.1;

/// The exception of the present step, if its agent's end calls for one.
pub fn exception(record: &TrialRecord, rewards: Option<&Rewards>) -> Option<Exception> {
    let step = record.steps.last()?;
    let end = step.agent_end.as_ref()?;
    let of_agent = match end.cause {
        Cause::Timeout => {
            let message = format!("the agent used up its {} s", step.budget_sec.unwrap_or_default());
            Some(Exception::new(ExceptionType::AgentTimeout, message))
        }
        cause => type_of_end(record, cause).map(|kind| Exception::new(kind, describe(end))),
    };
    let reward = rewards.and_then(headline);
    if is_full(reward) {
        // Whatever cut the agent off, its work was finished.
        return of_agent.filter(|_| !matches!(end.cause, Cause::BadRequest | Cause::ProviderLimit));
    }
    // Any of these may have lowered the reward.
    let ran_out_of_time = matches!(end.cause, Cause::Timeout | Cause::BudgetExhausted | Cause::PhaseTimeout);
    let of_provider = lost_time(step).filter(|_| ran_out_of_time).or_else(|| missing_answer(step, reward));
    let of_restart = record
        .unhealthy_since_restart
        .as_ref()
        .map(|why| Exception::new(ExceptionType::Healthcheck, format!("after its container was started again, {why}")));
    let refusal = step.wakes().rfind(|wake| wake.was_refused());
    let of_refusal =
        refusal.map(|wake| Exception::new(ExceptionType::RequestRefused, wake.error.clone().unwrap_or_default()));
    of_provider.or(of_restart).or(of_agent).or(of_refusal)
}

/// Like LHTB's Harbor, we give tests that timed out a second run even when retries are off.
pub fn tests_run_again(failure: &Exception, runs: u32, max_retries: u32) -> bool {
    let has_timed_out = failure.exception_type == ExceptionType::VerifierTimeout.name();
    let is_void = failure.exception_type == ExceptionType::GraderTampered.name();
    !is_void && (runs <= max_retries || (has_timed_out && runs == 1))
}

fn type_of_end(record: &TrialRecord, cause: Cause) -> Option<ExceptionType> {
    let has_started = record.wakes().any(|wake| wake.outcome != WakeOutcome::BudgetExhausted);
    let has_worked = record.wakes().any(|wake| (wake.was_answered() || wake.tool_calls > 0) && !wake.planning);
    Some(match cause {
        Cause::ContextWindow => ExceptionType::ContextWindowExceeded,
        Cause::BudgetExhausted | Cause::PhaseTimeout if !has_started => ExceptionType::BudgetTooShort,
        Cause::Refused if has_worked => ExceptionType::RequestRefused,
        Cause::Refused | Cause::BadRequest => ExceptionType::BadRequest,
        Cause::ProviderLimit => ExceptionType::Api,
        Cause::AgentFailed | Cause::EntryFailed if has_worked => ExceptionType::NonZeroAgentExit,
        Cause::EntryFailed => ExceptionType::TaskEntry,
        Cause::AgentFailed => ExceptionType::Infrastructure,
        _ => return None,
    })
}

fn describe(end: &End) -> String {
    if end.detail.is_empty() { format!("the agent's time ended with {:?}", end.name()) } else { end.detail.clone() }
}

/// The provider's failures are not charged, but these losses cannot be measured and given back.
fn lost_time(step: &StepRecord) -> Option<Exception> {
    let in_vain: f64 = step.wakes().filter_map(|wake| wake.waited_in_vain_sec).sum();
    let redone: f64 = step.phases.iter().filter_map(|phase| phase.redone_sec).sum();
    let was_cut_short = |wake: &&Wake| wake.outcome == WakeOutcome::Interrupted || wake.is_excused();
    let message = if step.wakes().any(|wake| wake.requests > 0) && !step.wakes().any(Wake::was_answered) {
        "the provider answered no request before the agent's time was up".to_owned()
    } else if in_vain + redone > step.spent_sec * MAX_SHARE_IN_VAIN {
        let spent = step.spent_sec;
        format!("{:.0} of the agent's {spent:.0} s went to requests or runs that were cut short", in_vain + redone)
    } else {
        let wake = step.wakes().filter(was_cut_short).find(|wake| wake.lost_its_conversation)?;
        format!("wake {} was cut short, so the agent had to begin anew, and its time ran out", wake.id)
    };
    if step.wakes().any(has_met_provider) {
        return Some(of_provider(step, message));
    }
    Some(Exception::new(ExceptionType::Infrastructure, message))
}

/// A program may end in good order although a request of its last wake came to nothing.
fn missing_answer(step: &StepRecord, reward: Option<f64>) -> Option<Exception> {
    let wake =
        step.wakes().next_back().filter(|it| matches!(it.outcome, WakeOutcome::Completed | WakeOutcome::Idle))?;
    if wake.lacks_an_answer && has_met_provider(wake) {
        return Some(of_provider(step, format!("a request of wake {} was never answered", wake.id)));
    }
    // A mishap of our own voids no work, and so explains only a reward for none.
    if reward.is_none_or(|reward| reward > 0.0) {
        return None;
    }
    if wake.lacks_an_answer {
        let message = format!("the runner was suspended in wake {}, which may have cost it an answer", wake.id);
        return Some(Exception::new(ExceptionType::Infrastructure, message));
    }
    let message = format!("the gateway refused a request of wake {}", wake.id);
    wake.mishaps.contains(&Mishap::Refusal).then(|| Exception::new(ExceptionType::BadRequest, message))
}

fn has_met_provider(wake: &Wake) -> bool {
    let has_failed = wake.mishaps.iter().any(|mishap| matches!(mishap, Mishap::Provider | Mishap::Unanswered));
    has_failed || wake.provider_failure.is_some()
}

fn of_provider(step: &StepRecord, message: String) -> Exception {
    let last_failure = step.wakes().filter_map(|wake| wake.provider_failure).next_back();
    let was_limited = last_failure == Some(ProviderFailure::RateLimited);
    Exception::new(if was_limited { ExceptionType::ApiRateLimit } else { ExceptionType::Api }, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Phase;

    /// Of an agent that has spent 100 s in one wake.
    fn record(cause: Cause, wake: &Wake) -> TrialRecord {
        let phases = vec![Phase { wakes: vec![wake.clone()], ..Phase::default() }];
        let step = StepRecord { spent_sec: 100.0, phases, agent_end: Some(End::new(cause, "")), ..Default::default() };
        TrialRecord { steps: vec![step], ..TrialRecord::default() }
    }

    /// With a reward of 0, and with one of 1.
    fn names(record: &TrialRecord) -> [String; 2] {
        [0, 1].map(|reward| {
            let rewards = Rewards::from([("reward".to_owned(), reward.into())]);
            exception(record, Some(&rewards)).map(|it| it.exception_type).unwrap_or_default()
        })
    }

    fn answered() -> Wake {
        Wake { requests: 1, answered: 1, ..Wake::default() }
    }

    #[test]
    fn a_failure_is_the_agents_own_only_once_it_has_worked() {
        let worked = answered();
        let planned = Wake { planning: true, ..answered() };
        let unasked = Wake::default();
        let unstarted = Wake { outcome: WakeOutcome::BudgetExhausted, ..Wake::default() };
        for (cause, wake, wanted) in [
            (Cause::Exited, &worked, ""),
            (Cause::Timeout, &unasked, "AgentTimeoutError"),
            (Cause::ContextWindow, &unasked, "ContextWindowExceededError"),
            (Cause::BudgetExhausted, &worked, ""),
            (Cause::BudgetExhausted, &unstarted, "BudgetTooShortError"),
            (Cause::Refused, &worked, "RequestRefusedError"),
            (Cause::Refused, &unasked, "BadRequestError"),
            (Cause::AgentFailed, &worked, "NonZeroAgentExitCodeError"),
            (Cause::AgentFailed, &unasked, "InfrastructureError"),
            (Cause::EntryFailed, &planned, "TaskEntryError"),
        ] {
            assert_eq!(names(&record(cause, wake)), [wanted; 2], "{cause:?}");
        }
    }

    #[test]
    fn a_low_reward_counts_only_if_the_provider_gave_the_agent_its_time() {
        let failed = |failure| Wake { requests: 1, provider_failure: Some(failure), ..Wake::default() };
        let waited =
            |seconds| Wake { waited_in_vain_sec: Some(seconds), mishaps: [Mishap::Unanswered].into(), ..answered() };
        let begun_anew = |outcome| Wake { outcome, lost_its_conversation: true, ..answered() };
        let broken = Wake { mishaps: [Mishap::Provider].into(), ..begun_anew(WakeOutcome::Failed) };
        for (cause, wake, wanted) in [
            (Cause::Timeout, waited(10.0), ["AgentTimeoutError"; 2]),
            (Cause::Timeout, waited(11.0), ["ApiError", "AgentTimeoutError"]),
            (Cause::BudgetExhausted, failed(ProviderFailure::Outage), ["ApiError", ""]),
            (Cause::PhaseTimeout, failed(ProviderFailure::RateLimited), ["ApiRateLimitError", ""]),
            (Cause::Exited, waited(90.0), [""; 2]),
            (Cause::Timeout, broken.clone(), ["ApiError", "AgentTimeoutError"]),
            (Cause::Exited, broken, [""; 2]),
            (Cause::Timeout, begun_anew(WakeOutcome::Interrupted), ["InfrastructureError", "AgentTimeoutError"]),
            (Cause::Timeout, begun_anew(WakeOutcome::Failed), ["AgentTimeoutError"; 2]),
        ] {
            assert_eq!(names(&record(cause, &wake)), wanted, "{cause:?} {wake:?}");
        }
    }

    #[test]
    fn a_request_that_came_to_nothing_explains_a_low_reward_and_voids_no_finished_work() {
        let completed = Wake { outcome: WakeOutcome::Completed, ..answered() };
        let suspended = Wake { lacks_an_answer: true, mishaps: [Mishap::Suspension].into(), ..completed.clone() };
        let refused = Wake { mishaps: [Mishap::Refusal].into(), ..completed.clone() };
        for (cause, wake, wanted) in [
            (Cause::Exited, &Wake { mishaps: [Mishap::Unanswered].into(), ..suspended.clone() }, "ApiError"),
            (Cause::Exited, &suspended, "InfrastructureError"),
            (Cause::Exited, &refused, "BadRequestError"),
            (Cause::BadRequest, &answered(), "BadRequestError"),
            (Cause::ProviderLimit, &answered(), "ApiError"),
            (Cause::Exited, &Wake { mishaps: [Mishap::Provider].into(), ..completed }, ""),
        ] {
            assert_eq!(names(&record(cause, wake)), [wanted, ""], "{cause:?} {wake:?}");
        }
        let partial = Rewards::from([("reward".to_owned(), serde_json::Number::from_f64(0.5).unwrap())]);
        for wake in [refused, suspended] {
            assert_eq!(exception(&record(Cause::Exited, &wake), Some(&partial)), None);
        }
    }

    #[test]
    fn a_refusal_and_a_restart_that_left_the_task_unhealthy_show_in_a_low_reward() {
        let refused =
            Wake { outcome: WakeOutcome::Failed, provider_failure: Some(ProviderFailure::Refused), ..answered() };
        assert_eq!(names(&record(Cause::Exited, &refused)), ["RequestRefusedError", ""]);
        let unhealthy =
            TrialRecord { unhealthy_since_restart: Some(String::new()), ..record(Cause::Exited, &answered()) };
        assert_eq!(names(&unhealthy), ["HealthcheckError", ""]);
    }

    #[test]
    fn tests_run_again_for_each_retry_and_once_after_a_timeout() {
        let reruns = |kind, max_retries| {
            (1..9).filter(|&runs| tests_run_again(&Exception::new(kind, ""), runs, max_retries)).collect::<Vec<_>>()
        };
        assert_eq!([0, 2].map(|retries| reruns(ExceptionType::RewardFileNotFound, retries)), [vec![], vec![1, 2]]);
        assert_eq!([0, 2].map(|retries| reruns(ExceptionType::VerifierTimeout, retries)), [vec![1], vec![1, 2]]);
    }
}
