//! The figures in `docs/benchmarks.md`: `cargo bench`, or `cargo bench --bench benchmark -- NAME` for one group.
#![allow(clippy::print_stdout)]

mod audit;
mod bridge;
mod calls;
mod checkpoints;
mod floor;
mod grading;
mod record;
mod reports;
mod rounds;
mod streaming;
#[path = "../support/mod.rs"]
mod support;
mod throughput;
mod timeline;

use std::time::{Duration, Instant};

use support::Background;
use support::checkout::Checkout;

const REPEATS: usize = 3;

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let groups: [(_, fn()); _] = [
        ("throughput", throughput::measure),
        ("calls", calls::measure),
        ("terminus", throughput::measure_terminus),
        ("streaming", streaming::measure),
        ("relay", streaming::measure_relay),
        ("timeline", timeline::measure),
        ("interim", timeline::measure_interim),
        ("grading", grading::measure),
        ("status", reports::measure_status),
        ("page", reports::measure_page),
        ("preflight", preflight),
        ("checkpoints", checkpoints::measure),
        ("bridge", bridge::measure),
        ("record", record::measure),
        ("audit", audit::measure),
        ("rounds", rounds::measure),
    ];
    #[allow(deprecated, reason = "it is the program's own provider")]
    rustls::crypto::ring::default_provider().install_default().unwrap();
    let cores = std::thread::available_parallelism().unwrap();
    println!("{cores} cores, Docker {}", support::docker(&["info", "--format", "{{.ServerVersion}} on {{.Driver}}"]));
    for (_, measure) in groups.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        measure();
    }
}

fn preflight() {
    let checkout = Checkout::generate();
    let run = |command| drop(checkout.scratch.run(&[command, "--scripted-model"]).exits(0));
    run("prepare");
    let seconds = median((0..REPEATS).map(|_| timed(|| run("preflight")).0));
    row("warm preflight of 46 tasks", seconds, "s", Some(Goal::Under(2.0)));
}

enum Goal {
    Under(f64),
    AtLeast(f64),
}

fn row(what: &str, value: f64, unit: &str, goal: Option<Goal>) {
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    let goal = match goal {
        Some(Goal::Under(most)) => format!("under {most:.2}: {}", verdict(value < most)),
        Some(Goal::AtLeast(least)) => format!("at least {least:.2}: {}", verdict(value >= least)),
        None => String::new(),
    };
    println!("{what:<58}{value:>8.2} {unit:<6}{goal}");
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let value = work();
    (start.elapsed().as_secs_f64(), value)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// What a runner itself has used.
#[derive(Default)]
struct Usage {
    /// Resident.
    peak_mib: f64,
    cpu_sec: f64,
}

impl Usage {
    /// Waits for the runner to succeed.
    fn of(runner: Background) -> Self {
        let mut usage = Self::default();
        while let Some(now) = Self::so_far(&format!("/proc/{}", runner.pid())) {
            usage = now;
            std::thread::sleep(Duration::from_millis(50));
        }
        runner.wait().exits(0);
        usage
    }

    fn so_far(process: &str) -> Option<Self> {
        const TICKS_IN_A_SECOND: f64 = 100.0;
        let status = std::fs::read_to_string(format!("{process}/status")).ok()?;
        let peak_kib: f64 = status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()?;
        let stat = std::fs::read_to_string(format!("{process}/stat")).ok()?;
        let user_and_system = stat.split(' ').skip(13).take(2);
        let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        Some(Self { peak_mib: peak_kib / 1024.0, cpu_sec: ticks / TICKS_IN_A_SECOND })
    }
}
