//! The main container's resident wardens that wait for a request. Giving one to them costs the engine no exec.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::stream::WardenStream;
use crate::warden::RESIDENT_IDLE_SEC;

/// The agent may have stopped it, and a new exec is then quicker than finding out.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Residents(Mutex<State>);

#[derive(Default)]
struct State {
    idle: Vec<(ReturnSlot, WardenStream, Instant)>,
    /// Rises whenever all are dismissed.
    generation: u64,
}

/// Lets a warden come back after its request.
pub struct ReturnSlot {
    user: Option<String>,
    generation: u64,
}

impl Residents {
    pub fn return_slot(&self, user: Option<&str>) -> ReturnSlot {
        ReturnSlot { user: user.map(str::to_owned), generation: self.0.lock().unwrap().generation }
    }

    /// One of this user's that has just said that it is ready.
    pub async fn take(&self, user: Option<&str>) -> Option<WardenStream> {
        let mut stream = {
            let idle = &mut self.0.lock().unwrap().idle;
            idle.retain(|(.., since)| since.elapsed().as_secs() + 1 < RESIDENT_IDLE_SEC);
            let latest = idle.iter().rposition(|(return_slot, ..)| return_slot.user.as_deref() == user)?;
            idle.remove(latest).1
        };
        let is_ready = tokio::time::timeout(PATIENCE, stream.call()).await.unwrap_or(false);
        is_ready.then_some(stream)
    }

    pub fn give_back(&self, return_slot: ReturnSlot, mut stream: WardenStream) {
        let mut state = self.0.lock().unwrap();
        if return_slot.generation == state.generation && stream.release() {
            state.idle.push((return_slot, stream, Instant::now()));
        }
    }

    /// No warden that exists now gets another request, so nothing that the agent has done to one can matter later.
    pub fn dismiss_all(&self) {
        let mut state = self.0.lock().unwrap();
        state.idle.clear();
        state.generation += 1;
    }
}
