//! Whose doing the end of the agent's time was. A fault of the provider or the machine must not pass for a bad answer.

use crate::record::{Cause, Exception, Fault, ProviderFailure, Rewards, TrialRecord, Wake, WakeOutcome, headline};

/// The exception of the present step, if its agent's end calls for one.
pub fn exception(record: &TrialRecord, rewards: Option<&Rewards>) -> Option<Exception> {
    let end = record.steps.last()?.agent_end.as_ref()?;
    let ran_out_of_time = matches!(end.cause, Cause::Timeout | Cause::BudgetExhausted | Cause::PhaseTimeout);
    let has_full_reward = rewards.and_then(headline).is_some_and(|reward| reward >= 1.0);
    if let Some(exception) = providers_fault(record).filter(|_| ran_out_of_time && !has_full_reward) {
        return Some(exception);
    }
    if let Some(why) = record.unhealthy_since_restart.as_ref().filter(|_| !has_full_reward) {
        return Some(Exception::new(Fault::Healthcheck, format!("after its container was started again, {why}")));
    }
    let has_started = record.wakes().any(|wake| wake.outcome != WakeOutcome::BudgetExhausted);
    let refused = record.steps.last()?.phases.iter().flat_map(|phase| &phase.wakes).rfind(|wake| wake.was_refused());
    let has_worked = record.wakes().any(|wake| wake.was_answered() && !wake.planning);
    let fault = match end.cause {
        Cause::Timeout => {
            let budget = record.steps.last()?.budget_sec.unwrap_or_default();
            return Some(Exception::new(Fault::AgentTimeout, format!("the agent used up its {budget} s")));
        }
        Cause::ContextWindow => Fault::ContextWindowExceeded,
        Cause::BudgetExhausted | Cause::PhaseTimeout if !has_started => Fault::BudgetTooShort,
        Cause::Refused if has_worked => Fault::RequestRefused,
        Cause::Refused | Cause::BadRequest => Fault::BadRequest,
        Cause::GoalUsageLimited => Fault::Api,
        Cause::EntryFailed if !has_worked => Fault::TaskEntry,
        Cause::AgentFailed | Cause::GoalFailed | Cause::SchedulerError if !has_worked => Fault::Infrastructure,
        Cause::AgentFailed | Cause::GoalFailed | Cause::SchedulerError | Cause::EntryFailed => Fault::NonZeroAgentExit,
        // A reward that a refusal may have lowered counts, and does not pass for an ordinary one.
        _ => {
            let message = refused.filter(|_| !has_full_reward)?.error.clone().unwrap_or_default();
            return Some(Exception::new(Fault::RequestRefused, message));
        }
    };
    Some(Exception::new(fault, if end.detail.is_empty() { format!("{:?}", end.cause) } else { end.detail.clone() }))
}

/// The provider took more than half of the agent's time, or never answered.
fn providers_fault(record: &TrialRecord) -> Option<Exception> {
    let (spent, lost) = (record.steps.iter().map(|step| step.spent_sec).sum::<f64>(), record.provider_lost_sec);
    let never_answered = record.wakes().any(|wake| wake.requests > 0) && !record.wakes().any(Wake::was_answered);
    let message = match () {
        () if lost > spent / 2.0 => format!("the provider's failures took {lost:.0} s of the agent's {spent:.0} s"),
        () if never_answered => "the provider answered no request before the agent's time was up".to_owned(),
        () => return None,
    };
    let was_limited =
        record.wakes().filter_map(|wake| wake.provider_failure).last() == Some(ProviderFailure::RateLimited);
    Some(Exception::new(if was_limited { Fault::ApiRateLimit } else { Fault::Api }, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{End, Phase, StepRecord};

    fn class(cause: Cause, answered: u64, provider_lost_sec: f64, reward: u64) -> Option<String> {
        let phases = vec![Phase { wakes: vec![Wake { requests: 1, answered, ..Wake::default() }], ..Phase::default() }];
        let step =
            StepRecord { spent_sec: 100.0, phases, agent_end: Some(End::new(cause, "")), ..StepRecord::default() };
        let record = TrialRecord { steps: vec![step], provider_lost_sec, ..TrialRecord::default() };
        exception(&record, Some(&Rewards::from([("reward".to_owned(), reward.into())]))).map(|it| it.exception_type)
    }

    #[test]
    fn a_low_reward_counts_only_if_the_agent_had_its_chance() {
        for (cause, answered, lost, reward, wanted) in [
            (Cause::Timeout, 1, 49.0, 0, Some("AgentTimeoutError")),
            (Cause::Timeout, 1, 51.0, 0, Some("ApiError")),
            (Cause::Timeout, 1, 51.0, 1, Some("AgentTimeoutError")),
            (Cause::Timeout, 0, 0.0, 0, Some("ApiError")),
            (Cause::SchedulerStop, 1, 90.0, 0, None),
            (Cause::AgentFailed, 1, 0.0, 0, Some("NonZeroAgentExitCodeError")),
            (Cause::AgentFailed, 0, 0.0, 0, Some("InfrastructureError")),
            (Cause::EntryFailed, 0, 0.0, 0, Some("TaskEntryError")),
        ] {
            assert_eq!(class(cause, answered, lost, reward).as_deref(), wanted, "{cause:?}");
        }
    }
}
