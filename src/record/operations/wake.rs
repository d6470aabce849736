//! What happens while the agent works: its wakes, its waits, what it spends, and its own state.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::error::Result;
use crate::record::{End, Journal, Phase, Spend, Time, Wait, Wake, write_json};

fn put_wake(phase: &mut Phase, wake: &Wake) {
    phase.wakes.retain(|known| known.id != wake.id);
    phase.wakes.push(wake.clone());
}

impl Journal {
    /// Adds a wake to the present phase, or replaces the one with its ID.
    pub fn observe_wake(&self, wake: &Wake) {
        self.observe(|record| put_wake(record.present_phase(), wake));
    }

    pub fn save_wake(&self, wake: &Wake) -> Result<()> {
        self.save_last_wake(wake, None)
    }

    /// With the end of its phase, or a crash between the two would have the work done and paid for again.
    pub fn save_last_wake(&self, wake: &Wake, end: Option<End>) -> Result<()> {
        let folder = self.wake_folder(wake);
        fs_err::create_dir_all(&folder)?;
        self.save(|record| {
            let phase = record.present_phase();
            put_wake(phase, wake);
            if let Some(end) = end {
                phase.finish(end);
            }
        })?;
        write_json(&folder.join("receipt.json"), &self.secrets.masked(wake))
    }

    pub fn add_wait(&self, wait: Wait) -> Result<()> {
        self.save(|record| record.present_phase().waits.push(wait))
    }

    /// While the clock was paused.
    pub fn observe_backoff(&self, length: Duration) {
        self.observe(|record| record.provider_lost_sec += length.as_secs_f64());
    }

    /// Gives the agent that time back.
    pub fn observe_time_lost_to_provider(&self, time: Range<Instant>) {
        let seconds = self.leave_out(time);
        self.observe(|record| record.provider_lost_sec += seconds);
    }

    /// The agent was frozen for so long until now, because the runner was not heard. It gets that time back.
    pub fn observe_suspension(&self, length: Duration) {
        let now = Instant::now();
        let seconds = self.leave_out(now.checked_sub(length).unwrap_or(now)..now);
        self.observe(|record| record.suspended_sec += seconds);
    }

    pub fn observe_cpu_pressure(&self, stalled_us: u64, measured_us: u64) {
        self.observe(|record| {
            let pressure = record.cpu_pressure.get_or_insert_default();
            pressure.stalled_sec += Duration::from_micros(stalled_us).as_secs_f64();
            pressure.measured_sec += Duration::from_micros(measured_us).as_secs_f64();
        });
    }

    pub fn observe_redone_work(&self, clock_reading: Duration) {
        self.observe(|record| {
            let phase = record.present_phase();
            phase.redone_sec = Some(clock_reading.as_secs_f64() - phase.started_sec);
        });
    }

    pub fn observe_lost_conversation(&self) {
        self.observe(|record| {
            if let Some(wake) = record.present_phase().wakes.last_mut() {
                wake.lost_its_conversation = true;
            }
        });
    }

    /// `total` is of all the trial's attempts.
    pub fn observe_spend(&self, total: Spend, in_flight: Spend) {
        self.observe(|record| record.spend = total.since(record.earlier_spend()));
        self.observe_live(|live| live.in_flight = in_flight);
    }

    pub fn observe_provider(&self, address: &str, models: impl Iterator<Item = String>, is_scripted: bool) {
        self.observe(|record| {
            record.scripted_model |= is_scripted;
            record.providers.entry(address.to_owned()).or_default().extend(models);
        });
    }

    pub fn observe_request(&self, at: Time) {
        self.observe_live(|live| live.last_request_at = Some(at));
    }

    pub fn observe_counters(&self, peak_memory_bytes: Option<u64>, cpu_sec: Option<f64>, oom_kills: u64) {
        self.observe(|record| {
            record.peak_memory_bytes = record.peak_memory_bytes.max(peak_memory_bytes);
            record.cpu_sec = cpu_sec.or(record.cpu_sec);
            if oom_kills > 0 {
                *record.present_phase().oom_kills.get_or_insert(0) += oom_kills;
            }
        });
    }

    pub fn set_agent_state(&self, key: &str, value: impl Serialize) -> Result<()> {
        self.save(|record| record.agent_state.set(key, value))
    }

    pub fn set_state_of_phase(&self, entries: &[(&str, Value)]) -> Result<()> {
        self.save(|record| {
            for (key, value) in entries {
                record.present_phase().agent_state.set(key, value);
            }
        })
    }

    /// Lets the phase that has just ended go on. Its number of wakes so far goes into its state, under `key`.
    pub fn reopen_phase(&self, key: &str) -> Result<()> {
        self.save(|record| {
            let phase = record.present_phase();
            phase.end = None;
            phase.span.finished_at = None;
            phase.agent_state.set(key, phase.wakes.len());
        })
    }
}
