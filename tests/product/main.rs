//! Tests of the real binary against the real engine.

#[path = "../support/mod.rs"]
mod support;
