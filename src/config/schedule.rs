//! How a job is run, as opposed to what it measures. All of it may change on resume.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CheckpointTimes, RetryRules, seconds};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub concurrency: usize,
    /// True until the user says how many trials run at once.
    #[serde(default)]
    pub fits_machine: bool,
    /// How often a trial starts again after a fault of the infrastructure.
    pub max_retries: u32,
    pub retry: RetryRules,
    /// Unbroken provider failure for this long parks the job.
    #[serde(rename = "provider_outage_sec", with = "seconds")]
    pub provider_outage_limit: Duration,
    /// A model stream that is silent for this long counts as dropped.
    #[serde(rename = "model_idle_sec", with = "seconds")]
    pub model_idle_timeout: Duration,
    pub trial_caps: Caps,
    pub job_caps: Caps,
    /// Running trials may declare this many CPUs in all.
    pub admit_cpus: Option<f64>,
    /// Running trials may declare this much memory in all.
    pub admit_memory_mb: Option<u64>,
    /// No trial starts, and no checkpoint goes on, with less free disk.
    pub min_free_disk_mb: u64,
    pub checkpoints: CheckpointTimes,
    /// A checkpoint whose changed files are larger is missed.
    pub max_checkpoint_mb: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caps {
    /// Input and output together.
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
}

impl Schedule {
    /// Trials that compete for the CPUs lose time, and those that compete for memory are killed.
    pub fn on_machine(self, cpus: u64, memory_bytes: u64) -> Self {
        if !self.fits_machine {
            return self;
        }
        let admit_cpus = self.admit_cpus.or(Some(cpus as f64));
        let admit_memory_mb = self.admit_memory_mb.or(Some(memory_bytes >> 20));
        Self { admit_cpus, admit_memory_mb, ..self }
    }
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            concurrency: 4,
            fits_machine: true,
            max_retries: 0,
            retry: RetryRules::default(),
            provider_outage_limit: Duration::from_secs(600),
            model_idle_timeout: Duration::from_secs(300),
            trial_caps: Caps::default(),
            job_caps: Caps::default(),
            admit_cpus: None,
            admit_memory_mb: None,
            min_free_disk_mb: 1024,
            checkpoints: CheckpointTimes::auto(),
            max_checkpoint_mb: 20_480,
        }
    }
}
