//! Whole jobs through the real dispatcher, trial, grading and record code, with paused time and seeded faults.
//!
//! `LHTB_TEST_SEED=17 cargo test simulation::two -- --nocapture` replays one seed.

mod amendments;
mod checks;
mod faults;
mod runner;
mod scenarios;
mod tasks;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use checks::Baselines;
use tasks::Tasks;

fn check_seeds(count: u64) {
    let seeds = match std::env::var("LHTB_TEST_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).expect("LHTB_TEST_SEED is a number"),
        Err(_) => 0..count,
    };
    let tasks = Tasks::write();
    let (baselines, seeds, failed) = (Baselines::run(&tasks), Mutex::new(seeds), Mutex::new(None));
    let next_seed = || seeds.lock().unwrap().next().filter(|_| failed.lock().unwrap().is_none());
    let work = || {
        while let Some(seed) = next_seed() {
            let checked = catch_unwind(AssertUnwindSafe(|| checks::check(&runner::run_seed(&tasks, seed), &baselines)));
            if checked.is_err() {
                failed.lock().unwrap().get_or_insert(seed);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    if let Some(seed) = failed.into_inner().unwrap() {
        panic!("seed {seed} failed; LHTB_TEST_SEED={seed} replays it");
    }
}

#[test]
fn two_thousand_seeds() {
    check_seeds(2000);
}

#[test]
#[ignore = "takes many minutes"]
fn a_hundred_thousand_seeds() {
    check_seeds(100_000);
}

#[test]
fn a_seed_replays_exactly_and_the_seeds_meet_every_fault() {
    let (tasks, mut met) = (Tasks::write(), Vec::new());
    for seed in 0..60 {
        let [first, second] = [(); 2].map(|()| runner::run_seed(&tasks, seed));
        assert_eq!((&first.history.faults, &first.runs), (&second.history.faults, &second.runs), "seed {seed}");
        met.extend(first.history.faults.iter().map(|(_, fault)| *fault));
    }
    for fault in faults::ALL.concat() {
        assert!(met.contains(&fault), "{fault:?}");
    }
}
