//! The way from a runner to the world, where a test can make things go wrong.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

use super::World;
use crate::error::Result;

const CALL_TIME: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub enum Call<'a> {
    Ping,
    /// With the container that it is about, if there is one.
    Other(Option<&'a str>),
}

#[async_trait]
pub trait Hooks: Send + Sync {
    /// Comes before and after each call, and between the lines of a script. An error is that call's.
    fn disturb(&self, _call: Call, _world: &Mutex<World>) -> Result<()> {
        Ok(())
    }

    /// Sees the world after each change.
    fn inspect(&self, _world: &World) {}

    /// A program that the shell does not know. Returns its status.
    async fn run_program(&self, _trial: &str, _env: &[(String, String)]) -> u64 {
        127
    }
}

#[derive(Clone)]
pub struct Machine {
    pub world: Arc<Mutex<World>>,
    pub hooks: Arc<dyn Hooks>,
}

impl Machine {
    /// A fault can come before the change, or lose the answer after it.
    pub async fn call<T>(&self, call: Call<'_>, change: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        tokio::time::sleep(CALL_TIME).await;
        self.hooks.disturb(call, &self.world)?;
        let outcome = self.change(change);
        self.hooks.disturb(call, &self.world)?;
        outcome
    }

    /// What happens inside a container, with no call.
    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let world = &mut self.world.lock().unwrap();
        let outcome = change(world);
        self.hooks.inspect(world);
        outcome
    }
}
