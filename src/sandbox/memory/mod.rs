//! Sandboxes in memory, for tests with paused time. They follow the same contract as Docker's.

mod browse;
mod machine;
mod process;
mod sandbox;
mod sentinel;
mod shell;
mod watch;
mod world;

pub use machine::{Call, Hooks, Machine};
pub use sandbox::MemorySandboxes;
pub use world::{Run, World};
