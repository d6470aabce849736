//! The agent that does nothing, and so shows what an untouched task scores.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Agent, Clock, Workplace};
use crate::config::AgentOptions;
use crate::record::{Cause, End};
use crate::sandbox::Halt;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Nop {}

impl AgentOptions for Nop {
    fn name(&self) -> &'static str {
        "nop"
    }
}

#[async_trait]
impl Agent for Nop {
    async fn run_phase(&self, _: Workplace<'_>, _: Clock, _: &str) -> Result<End, Halt> {
        Ok(End::new(Cause::Exited, ""))
    }
}
