//! Tests of the real binary against the real engine.

mod checkout;
mod clean;
mod demo;
mod images;
mod inputs;
mod report;
mod runtime;
#[path = "../support/mod.rs"]
mod support;
mod watch;
