//! What an audit does beside a command: it gauges the memory, or keeps the CPU busy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Scope};
use std::time::Duration;

use crate::protocol::{Command, Reply};
use crate::{cgroup, link};

const SAMPLE_PAUSE: Duration = Duration::from_millis(10);
const SPINNERS_PER_CPU: usize = 3;

/// Both end once `over` is set.
pub fn apply<'a>(command: &Command, scope: &'a Scope<'a, '_>, over: &'a AtomicBool) {
    if command.gauges_memory {
        scope.spawn(|| gauge_memory(over));
    }
    if command.keeps_cpu_busy {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..SPINNERS_PER_CPU * cpus {
            scope.spawn(|| spin(over));
        }
    }
}

fn gauge_memory(over: &AtomicBool) {
    let mut peak = cgroup::held_memory_bytes();
    while !over.load(Ordering::SeqCst) {
        thread::sleep(SAMPLE_PAUSE);
        peak = peak.max(cgroup::held_memory_bytes());
    }
    if let Some(peak_bytes) = peak {
        link::send(&Reply::Memory { peak_bytes, limit_bytes: cgroup::memory_limit_bytes() });
    }
}

fn spin(over: &AtomicBool) {
    while !over.load(Ordering::Relaxed) {
        std::hint::spin_loop();
    }
}
