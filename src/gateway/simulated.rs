//! A request that meets a lease's terms and is booked like any other, with no socket on either side.

use super::exchange::Exchange;
use super::failure::Failure;
use super::lease::Leases;
use super::seen::Seen;
use crate::record::{Refusal, Usage};

pub struct SimulatedRequest(Exchange);

impl SimulatedRequest {
    /// `None` if the gateway would refuse it.
    pub async fn send(leases: &Leases, token: &str) -> Option<Self> {
        let lease_state = leases.find(token)?;
        if let Err(refusal) = lease_state.while_valid(lease_state.permit()).await? {
            lease_state.facts().note_refusal(refusal, tokio::time::Instant::now());
            return None;
        }
        // No request repeats another.
        let body = format!("{:400}", lease_state.facts().requests);
        let recording = lease_state.record("/responses", body.as_bytes()).ok()?;
        Some(Self(Exchange::begin(lease_state, body.as_bytes(), recording)))
    }

    pub fn refuse(leases: &Leases, token: &str) {
        if let Some(lease_state) = leases.find(token) {
            lease_state.facts().note_refusal(Refusal::Path, tokio::time::Instant::now());
        }
    }

    pub fn answer(mut self, usage: Usage) {
        self.0.note(vec![Seen::Output(1), Seen::ToolCall, Seen::Usage(usage.into()), Seen::Answered]);
    }

    pub fn fail(mut self, status: u16, body: &str) {
        self.0.fail(Failure::of_response(status, &Default::default(), body.as_bytes()));
    }

    pub fn break_off(mut self) {
        self.0.note(vec![Seen::Output(1), Seen::Failed(Failure::outage("the stream broke off"))]);
    }
}
