//! What happens to an attempt as a whole: its containers, its checkpoints and its end.

use crate::error::Result;
use crate::record::{CheckpointRecord, Conditions, Exception, Hosts, Journal, ServiceReadBack, Span, TrialRecord};

impl Journal {
    /// Before they are made, so that a resume finds what a crash leaves.
    pub fn begin_containers(&self, project: String, warden_volume: &str, began: Span) -> Result<()> {
        self.save(|record| {
            if record.is_only_planned() {
                record.started_at = began.started_at;
            }
            record.project = project;
            record.environment_setup = Some(began);
            record.warden_volume = warden_volume.to_owned();
        })
    }

    pub fn observe_containers(&self, services: Vec<ServiceReadBack>, conditions: Option<Conditions>) {
        self.observe(|record| {
            record.services = services;
            record.conditions = conditions;
            record.environment_setup = record.environment_setup.map(Span::ended);
        });
    }

    pub fn observe_agent_setup(&self, span: Span) {
        self.observe(|record| record.agent_setup = Some(span));
    }

    pub fn observe_fence(&self, rules: Vec<String>) {
        self.observe(|record| record.fence = rules);
    }

    pub fn observe_hosts(&self, hosts: Hosts) {
        self.observe(|record| record.hosts.add_all(hosts));
    }

    pub fn observe_memory(&self, bytes: Option<u64>) {
        self.observe_live(|live| live.memory_bytes = bytes);
        self.observe(|record| record.peak_memory_bytes = record.peak_memory_bytes.max(bytes));
    }

    pub fn count_resume(&self) -> Result<()> {
        self.save(|record| record.resumes += 1)
    }

    /// `unhealthy` is why the task's healthcheck has not passed since the main container last started.
    pub fn count_restart(&self, services: Vec<ServiceReadBack>, unhealthy: Option<String>) -> Result<()> {
        self.save(|record| {
            record.services = services;
            record.unhealthy_since_restart = unhealthy;
            record.restarts += 1;
        })
    }

    /// In place of any of its name.
    pub fn add_checkpoint(&self, checkpoint: CheckpointRecord) -> Result<()> {
        self.save(|record| {
            record.checkpoints.retain(|known| known.name != checkpoint.name);
            record.checkpoints.push(checkpoint);
        })
    }

    /// In a regrade whose containers are lost.
    pub fn restore_again(&self, checkpoint: String) -> Result<()> {
        self.save(|record| {
            record.present_step().artifacts_collected = false;
            record.restoring = Some(checkpoint);
        })
    }

    /// The trial goes on in these containers.
    pub fn finish_restore(
        &self,
        services: Vec<ServiceReadBack>,
        unhealthy: Option<String>,
        lacks_processes: bool,
    ) -> Result<()> {
        self.save(|record| {
            record.services = services;
            record.restoring = None;
            record.unhealthy_since_restart = unhealthy.or(record.unhealthy_since_restart.take());
            record.restored_without_processes |= lacks_processes;
        })
    }

    /// Before what is due next is read from the disk: after a fault, or before `live.json` goes.
    pub fn save_observations(&self) -> Result<()> {
        self.save(|_| {})
    }

    pub fn park(&self) -> Result<()> {
        self.save_whole(|_| {})
    }

    /// `exception` is a verdict on the attempt, from outside any step.
    pub fn conclude(&self, exception: Option<Exception>) -> Result<()> {
        self.save_whole(|record| {
            record.exception = exception;
            record.concluded = true;
        })
    }

    /// Once the present one has been put aside.
    pub fn begin_attempt(&self, next: TrialRecord) -> Result<()> {
        self.save_whole(|record| *record = next)
    }
}
