//! The product tests that run LoopX many times over: `cargo test --test slow`.

#[path = "../support/mod.rs"]
mod support;

mod kills;
mod planning;
