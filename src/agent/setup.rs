//! An agent's set-up in a new sandbox, within its time.

use std::time::Duration;

use super::{Agent, Workplace, skills};
use crate::error::Error;
use crate::record::ExceptionType;
use crate::sandbox::{Blame, Halt};

/// For starting an agent's program. That is our work, and so no part of the time that the set-up is given.
pub(super) const LOAD_TIMEOUT: Duration = Duration::from_secs(360);

pub async fn set_up(agent: &dyn Agent, work: Workplace<'_>) -> Result<(), Halt> {
    let profile = tokio::time::timeout(LOAD_TIMEOUT, agent.load(work)).await??;
    profile.check(work.arm, work.task).blame(ExceptionType::AgentSetup)?;
    skills::upload(work).await.blame(ExceptionType::AgentSetup)?;
    let limit = work.experiment.setup_timeout_of_agent(work.arm, profile.setup_timeout());
    let Ok(outcome) = tokio::time::timeout(limit, agent.set_up(work)).await else {
        let error = Error::failed(format!("the agent was not set up within {} s", limit.as_secs_f64()));
        return Err(Halt::Verdict(ExceptionType::AgentSetupTimeout, error));
    };
    outcome
}
