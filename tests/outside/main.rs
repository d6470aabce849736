//! Tests against outside programs, which `.ci/run` installs.

mod allowlist;
mod audit;
mod cheats;
mod compose;
mod datasets;
mod hand_off;
mod harbor;
mod own_runtime;
mod paper;
mod prices;
mod registry;
mod regrade;
mod report;
mod routes;
mod sforge;
mod site;
mod slurm;
mod ssh;
mod study;
#[path = "../support/mod.rs"]
mod support;
mod terminus;
mod upgrade;

/// A path that `.ci/run` gives in a variable.
fn located(variable: &str) -> std::path::PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}
