//! Tests against outside programs, which `.ci/run` installs.

mod browser;
mod report;
#[path = "../support/mod.rs"]
mod support;
