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

/// A long run goes on after a failure, so that it can show more than one kind.
const MAX_FAILURES: usize = 5;

fn check_seeds(count: u64) {
    let seeds = match std::env::var("LHTB_TEST_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).expect("LHTB_TEST_SEED is a number"),
        Err(_) => 0..count,
    };
    let tasks = Tasks::write();
    let baselines = Baselines::run(&tasks);
    let seeds = Mutex::new(seeds);
    let failed = Mutex::new(Vec::new());
    let next_seed = || seeds.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < MAX_FAILURES);
    let work = || {
        while let Some(seed) = next_seed() {
            let checked = catch_unwind(AssertUnwindSafe(|| checks::check(&runner::run_seed(&tasks, seed), &baselines)));
            if checked.is_err() {
                failed.lock().unwrap().push(seed);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "the seeds {failed:?} failed; LHTB_TEST_SEED=N replays one");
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
fn a_seed_replays_exactly() {
    let tasks = Tasks::write();
    for seed in 0..60 {
        let [first, second] = [(); 2].map(|()| runner::run_seed(&tasks, seed));
        assert_eq!((&first.history.faults, &first.runs), (&second.history.faults, &second.runs), "seed {seed}");
    }
}

#[test]
fn the_first_seeds_meet_every_fault() {
    let tasks = Tasks::write();
    let mut seeds = 0..500;
    let mut unmet = faults::ALL.concat();
    while !unmet.is_empty() {
        let seed = seeds.next().unwrap_or_else(|| panic!("no seed met {unmet:?}"));
        let met = runner::run_seed(&tasks, seed).history.faults;
        unmet.retain(|fault| !met.iter().any(|(_, it)| it == fault));
    }
}
