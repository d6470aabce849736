//! The tests of the real binary that take half an hour: `cargo test --test slow`.
#![allow(clippy::print_stdout, reason = "a failure shows the seed that was printed")]

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod amend;
mod audit;
mod blame;
mod checkout;
mod checkpoints;
mod clean;
mod clock;
mod datasets;
mod demo;
mod evidence;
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
mod pack;
mod planning;
mod proofs;
mod provider_faults;
mod public_tasks;
mod relay;
mod restore;
mod resume;
mod runtime;
mod secrets;
mod services;
mod shards;
mod sites;
mod stillness;
mod tutorial;
mod undo;
mod watch;
mod work_probe;
