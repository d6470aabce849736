//! The agents, each in a folder of its own, and what those that call a model share: wakes, pacing and transcripts.

mod clock;
pub mod codex;
mod dialogue;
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
mod wake;
mod workplace;

pub use clock::Clock;
pub use interface::Agent;
pub use registry::{of, staged_parts, wire_formats};
pub use workplace::{ModelAccess, Streaks, Workplace};
