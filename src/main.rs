//! Runs long agent benchmarks, such as LHTB and EdgeBench, by driving Docker directly.

mod agent;
mod audit;
mod checkpoint;
mod cli;
mod compose;
mod config;
mod dataset;
mod demo;
mod engine;
mod error;
mod fetch;
mod gateway;
mod grading;
mod image;
mod job;
mod network;
mod pack;
mod preflight;
mod record;
mod report;
mod runtime;
mod sandbox;
mod syntax;
mod task;
mod trial;
mod warden;

fn main() -> std::process::ExitCode {
    cli::main()
}
