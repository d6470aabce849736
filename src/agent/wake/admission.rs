//! What the gateway asks before each of a wake's requests.

use std::sync::Arc;

use futures::future::OptionFuture;
use tokio::sync::mpsc::UnboundedSender;

use super::spec::AskAdmission;
use crate::agent::Clock;
use crate::error::Error;
use crate::gateway::Admission;
use crate::record::Refusal;

/// A request waits for a timed grading's end. A fault of the machine goes to `faults`, because it may have frozen the wake.
pub fn admission(ask: Option<AskAdmission>, mut clock: Clock, faults: UnboundedSender<Error>) -> Option<Admission> {
    // Only the wake itself may call for a grading.
    let boundaries = clock.boundaries.take();
    if ask.is_none() && boundaries.is_none() {
        return None;
    }
    Some(Arc::new(move || {
        let boundaries = boundaries.clone();
        let asking = ask.as_ref().map(|ask| ask(clock.clone()));
        // Detached, because a warden whose runner stops listening freezes the agent.
        let asking = tokio::spawn(async move {
            let _between_gradings = OptionFuture::from(boundaries.as_ref().map(|it| it.grading.read())).await;
            OptionFuture::from(asking).await.unwrap_or(Ok(None))
        });
        let faults = faults.clone();
        Box::pin(async move {
            match asking.await.map_err(Error::from).flatten() {
                Ok(refusal) => refusal.map_or(Ok(()), Err),
                Err(fault) => {
                    let _ = faults.send(fault);
                    Err(Refusal::AdmissionFailed)
                }
            }
        })
    }))
}
