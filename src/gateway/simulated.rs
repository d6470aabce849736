//! A request that meets a lease's terms and is booked like any other, with no socket on either side.

use super::exchange::Exchange;
use super::failure::Failure;
use super::lease::Leases;
use super::wire::Seen;
use crate::record::Usage;

pub struct SimulatedRequest(Exchange);

impl SimulatedRequest {
    /// `None` if the gateway would refuse it.
    pub async fn send(leases: &Leases, token: &str) -> Option<Self> {
        let lease_state = leases.find(token)?;
        if let Err(refusal) = lease_state.while_valid(lease_state.permit()).await? {
            lease_state.facts().note_refusal(refusal, tokio::time::Instant::now());
            return None;
        }
        Some(Self(Exchange::begin(lease_state, 400)))
    }

    pub fn answer(mut self, usage: Usage) {
        self.0.note(vec![Seen::Output(1), Seen::ToolCall, Seen::Usage(usage), Seen::Answered]);
    }

    pub fn fail(mut self, status: u16) {
        self.0.fail(Failure::of_response(status, &Default::default(), b""));
    }

    pub fn break_off(mut self) {
        self.0.note(vec![Seen::Output(1), Seen::Failed(Failure::outage("the stream broke off"))]);
    }
}
