//! The runner's view of the warden: the program's bytes, and the messages that both sides exchange.
//! The program itself starts at `main.rs`, and `build.rs` compiles it.

mod exit;
mod protocol;
mod wire;

pub use protocol::*;
pub use wire::Wire;

use crate::error::{Error, Result};

/// By the engine's name for an architecture, with Rust's. One that could not be built is empty.
static BINARIES: [(&str, &str, &[u8]); 2] = [
    ("amd64", "x86_64", include_bytes!(concat!(env!("OUT_DIR"), "/warden-x86_64"))),
    ("arm64", "aarch64", include_bytes!(concat!(env!("OUT_DIR"), "/warden-aarch64"))),
];

/// For an engine of this architecture.
pub fn binary(architecture: &str) -> Result<&'static [u8]> {
    let lack = Error::failed(format!("this build has no warden for an engine on {architecture}"));
    match BINARIES.iter().find(|(name, ..)| *name == architecture) {
        Some((_, rusts, [])) => {
            Err(lack.hint(format!("run `rustup target add {rusts}-unknown-linux-musl`, and install lhtb-docker again")))
        }
        Some((.., binary)) => Ok(binary),
        None => Err(lack.hint("use an engine on x86-64 Linux")),
    }
}
