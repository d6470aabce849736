//! Tests of the real binary against the real engine.

mod report;
#[path = "../support/mod.rs"]
mod support;
