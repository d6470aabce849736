//! The machine's CPU pressure, as the kernel counts it. A container's own counter is missing under cgroup v1.

use std::time::Instant;

use crate::link;
use crate::protocol::Reply;

pub struct Gauge {
    stalled_us: Option<u64>,
    since: Instant,
}

impl Gauge {
    pub fn start() -> Self {
        Self { stalled_us: stalled_us(), since: Instant::now() }
    }

    /// Tells the runner of the time since the start or the last report.
    pub fn report(&mut self) {
        let earlier = std::mem::replace(self, Self::start());
        if let Some(before) = earlier.stalled_us
            && let Some(now) = self.stalled_us
        {
            let measured_us = (self.since - earlier.since).as_micros() as u64;
            link::send(&Reply::Pressure { stalled_us: now.saturating_sub(before).min(measured_us), measured_us });
        }
    }
}

fn stalled_us() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/pressure/cpu").ok()?;
    text.lines().next()?.split_once("total=")?.1.parse().ok()
}
