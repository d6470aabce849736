//! The tests of the real binary that take a quarter of an hour: `cargo test --test slow`.

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod amend;
mod checkout;
mod checkpoints;
mod clean;
mod clock;
mod demo;
mod fence;
mod forks;
mod format_1_study;
mod grading;
mod images;
mod isolation;
mod kills;
mod machine_faults;
mod modes;
mod moves;
mod options;
mod own_container;
mod planning;
mod provider_faults;
mod public_tasks;
mod relay;
mod restore;
mod resume;
mod runtime;
mod secrets;
mod services;
mod shards;
mod stillness;
mod tutorial;
mod undo;
mod watch;
mod work_probe;
