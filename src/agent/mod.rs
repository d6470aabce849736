//! The agents, each in a folder of its own, and what those that call a model share: wakes, pacing and transcripts.

mod clock;
pub mod codex;
mod command;
mod dialogue;
mod events;
mod harbor;
mod interface;
pub mod loopx;
mod nop;
mod oracle;
mod pacing;
mod pause;
mod provider;
mod registry;
mod shell;
#[cfg(test)]
pub mod simulated;
mod trajectory;
pub mod transcript;
mod variables;
mod wake;
mod workplace;

pub use clock::Clock;
pub use interface::Agent;
pub use provider::ArmProvider;
pub use registry::{of, staged_parts, try_out};
pub use workplace::{KeptAlive, ModelAccess, Streaks, Workplace};
