//! A sentinel in a container in memory. It finds a gap between two pulses only when the second comes.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::world::Container;
use super::{Call, Machine};
use crate::error::Result;
use crate::sandbox::Process;
use crate::warden::{Control, Reply, SUSPENSION_SEC};

pub struct MemorySentinel {
    machine: Machine,
    container: String,
    last_pulse: Instant,
    replies: VecDeque<Reply>,
}

impl MemorySentinel {
    pub async fn begin(machine: &Machine, id: &str) -> Result<Self> {
        machine.call(Call::Other(Some(id)), |world| world.running(id).map(drop)).await?;
        Ok(Self {
            machine: machine.clone(),
            container: id.to_owned(),
            last_pulse: Instant::now(),
            replies: VecDeque::new(),
        })
    }
}

#[async_trait]
impl Process for MemorySentinel {
    async fn send(&mut self, control: Control) {
        let gap = std::mem::replace(&mut self.last_pulse, Instant::now()).elapsed();
        if let Some(frozen) = gap.checked_sub(Duration::from_secs(SUSPENSION_SEC)) {
            self.machine.change(|world| world.running(&self.container).map(Container::freeze_agent).ok());
            self.replies.push_back(Reply::Stood { ms: frozen.as_millis() as u64 });
        }
        if control == Control::Stop {
            self.replies.push_back(Reply::Done);
        }
    }

    async fn next(&mut self) -> Result<Reply> {
        match self.replies.pop_front() {
            Some(reply) => Ok(reply),
            None => std::future::pending().await,
        }
    }
}
