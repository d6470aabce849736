//! Tests of the real binary against the real engine.

#[path = "../support/mod.rs"]
mod support;

mod checkout;
mod clean;
mod clock;
mod demo;
mod format_1;
mod images;
mod inputs;
mod interruptions;
mod isolation;
mod look_alikes;
mod machine_faults;
mod modes;
mod own_container;
mod provider_faults;
mod report;
mod resume;
mod runtime;
mod shards;
mod stillness;
mod watch;
