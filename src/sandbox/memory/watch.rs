//! A warden that watches a container in memory. It sees no file opened, and lets the agent's processes be.

use std::collections::VecDeque;

use async_trait::async_trait;

use super::world::Container;
use super::{Call, Machine};
use crate::error::Result;
use crate::sandbox::Process;
use crate::warden::{Control, Owner, Release, Reply, Seen};

pub struct MemoryWatch {
    machine: Machine,
    container: String,
    replies: VecDeque<Reply>,
}

impl MemoryWatch {
    pub async fn begin(machine: &Machine, id: &str, release: Release) -> Result<Self> {
        let services = |container: &mut Container| {
            let released = container.processes.iter().filter(|it| it.owner == Owner::Agent && release == Release::All);
            released.map(|process| (process.pid, format!("process {}", process.pid))).collect()
        };
        let services = machine.call(Call::Other(Some(id)), |world| world.running(id).map(services)).await?;
        let seen = Seen { is_complete: true, services, ..Seen::default() };
        let replies = [Reply::Watching, Reply::Watched { seen }, Reply::Done].into();
        Ok(Self { machine: machine.clone(), container: id.to_owned(), replies })
    }
}

#[async_trait]
impl Process for MemoryWatch {
    async fn send(&mut self, _: Control) {}

    async fn next(&mut self) -> Result<Reply> {
        if matches!(self.replies.front(), Some(Reply::Watched { .. })) {
            let id = &self.container;
            self.machine.call(Call::Other(Some(id)), |world| world.running(id).map(drop)).await?;
        }
        Ok(self.replies.pop_front().expect("a reply was asked for"))
    }
}
