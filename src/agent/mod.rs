//! The agents, each in a folder of its own, and what those that call a model share: wakes, pacing and transcripts.

mod boundary;
mod clock;
pub mod codex;
mod command;
mod dialogue;
mod events;
mod harbor;
mod interface;
pub mod loopx;
mod nop;
mod notes;
mod opaque;
mod oracle;
mod output;
mod pacing;
mod pause;
mod profile;
mod provider;
mod registry;
mod setup;
mod shell;
#[cfg(test)]
pub mod simulated;
mod skills;
pub mod trajectory;
pub mod transcript;
mod variables;
mod wake;
mod workplace;

pub use boundary::{Boundaries, OpenWake};
pub use clock::Clock;
pub use harbor::SETUP_LOG;
pub use interface::{Agent, TriedOut};
pub use notes::time_note;
pub use profile::Profile;
pub use provider::ArmProvider;
pub use registry::{of, staged_parts, try_out};
pub use setup::set_up;
pub use workplace::{KeptAlive, ModelAccess, Streaks, Workplace};
