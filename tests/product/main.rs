//! Tests of the real binary against the real engine.

#[path = "../support/mod.rs"]
mod support;

mod format_1;
mod inputs;
mod interruptions;
mod layers;
mod look_alikes;
mod report;
mod rulings;
mod study;
