//! Runs the LHTB agent benchmark with Codex and LoopX by driving Docker directly.

mod agent;
mod cli;
mod compose;
mod config;
mod demo;
mod engine;
mod error;
mod fetch;
mod gateway;
mod image;
mod job;
mod network;
mod preflight;
mod record;
mod report;
mod runtime;
mod sandbox;
mod syntax;
mod task;
mod trial;
mod verifier;
mod warden;

fn main() -> std::process::ExitCode {
    cli::main()
}
