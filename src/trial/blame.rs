//! Whose doing the end of the agent's time was. A fault of the provider or the machine must not pass for a bad
//! answer. Pure.

use crate::record::{
    Cause, End, Exception, ExceptionType, ProviderFailure, Rewards, TrialRecord, Wake, WakeOutcome, headline, is_full,
};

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
    if is_full(rewards.and_then(headline)) {
        return of_agent;
    }
    // Any of these may have lowered the reward.
    let ran_out_of_time = matches!(end.cause, Cause::Timeout | Cause::BudgetExhausted | Cause::PhaseTimeout);
    let of_provider = providers_fault(record).filter(|_| ran_out_of_time);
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

fn providers_fault(record: &TrialRecord) -> Option<Exception> {
    let spent: f64 = record.steps.iter().map(|step| step.spent_sec).sum();
    let lost = record.provider_lost_sec;
    let has_asked = record.wakes().any(|wake| wake.requests > 0);
    let message = if lost > spent / 2.0 {
        format!("the provider's failures took {lost:.0} s of the agent's {spent:.0} s")
    } else if has_asked && !record.wakes().any(Wake::was_answered) {
        "the provider answered no request before the agent's time was up".to_owned()
    } else {
        return None;
    };
    let last_failure = record.wakes().filter_map(|wake| wake.provider_failure).last();
    let was_limited = last_failure == Some(ProviderFailure::RateLimited);
    Some(Exception::new(if was_limited { ExceptionType::ApiRateLimit } else { ExceptionType::Api }, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Phase, StepRecord};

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
            (Cause::ProviderLimit, &worked, "ApiError"),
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
        for (cause, wake, provider_lost_sec, wanted) in [
            (Cause::Timeout, answered(), 50.0, ["AgentTimeoutError"; 2]),
            (Cause::Timeout, answered(), 51.0, ["ApiError", "AgentTimeoutError"]),
            (Cause::BudgetExhausted, failed(ProviderFailure::Outage), 0.0, ["ApiError", ""]),
            (Cause::PhaseTimeout, failed(ProviderFailure::RateLimited), 0.0, ["ApiRateLimitError", ""]),
            (Cause::Exited, answered(), 90.0, [""; 2]),
        ] {
            assert_eq!(names(&TrialRecord { provider_lost_sec, ..record(cause, &wake) }), wanted, "{cause:?}");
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
