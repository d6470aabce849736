//! The runner's view of the warden: the program's bytes, and the messages that both sides exchange.
//! The program itself starts at `main.rs`, and `build.rs` compiles it.

mod evidence;
mod exit;
mod passages;
mod protocol;
mod wire;

pub use passages::{Passages, holds_git_objects, letters, text_of_file};
pub use protocol::*;
pub use wire::Wire;

/// By the engine's name for an architecture, with Rust's. One that could not be built is empty.
pub static BINARIES: [(&str, &str, &[u8]); 2] = [
    ("amd64", "x86_64", include_bytes!(concat!(env!("OUT_DIR"), "/warden-x86_64"))),
    ("arm64", "aarch64", include_bytes!(concat!(env!("OUT_DIR"), "/warden-aarch64"))),
];
