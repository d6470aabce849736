//! Tests against outside programs, which `.ci/run` installs.

mod browser;
mod harbor;
mod own_runtime;
mod registry;
mod report;
#[path = "../support/mod.rs"]
mod support;
