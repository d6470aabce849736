//! The runner's view of the warden: the program's bytes, and the messages that both sides exchange.
//! The program itself starts at `main.rs`, and `build.rs` compiles it.

mod exit;
mod protocol;
mod wire;

pub use protocol::*;
pub use wire::Wire;

pub const BINARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/warden"));
