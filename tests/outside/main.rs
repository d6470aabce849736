//! Tests against outside programs, which `.ci/run` installs.

#[path = "../support/mod.rs"]
mod support;
