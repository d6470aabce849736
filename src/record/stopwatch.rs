//! The time that an agent has used. Its copies share one reading, so a pause holds for all of them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Stopwatch(Arc<Mutex<Reading>>);

#[derive(Debug)]
struct Reading {
    earlier: Duration,
    running_since: Option<Instant>,
}

/// The stopwatch runs again when this is dropped.
pub struct Pause(Stopwatch);

impl Stopwatch {
    pub fn start_at(earlier: Duration) -> Self {
        Self(Arc::new(Mutex::new(Reading { earlier, running_since: Some(Instant::now()) })))
    }

    pub fn read(&self) -> Duration {
        let reading = self.0.lock().unwrap();
        reading.earlier + reading.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn pause(&self) -> Pause {
        let earlier = self.read();
        *self.0.lock().unwrap() = Reading { earlier, running_since: None };
        Pause(self.clone())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().running_since = Some(Instant::now());
    }
}
