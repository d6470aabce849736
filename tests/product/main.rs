//! Tests of the real binary against the real engine.

#[path = "../support/mod.rs"]
mod support;

mod costs;
mod datasets;
mod editions;
mod format_1;
mod inputs;
mod interruptions;
mod layers;
mod look_alikes;
mod order;
mod report;
mod rulings;
mod snapshots;
mod study;
