//! Whole jobs through the real dispatcher, trial, grading and record code, with paused time and seeded faults.
//!
//! `LHTB_TEST_SEED=17 cargo test simulation::eight -- --nocapture` replays one seed.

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
const MAX_FAILURES: usize = 20;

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
fn eight_hundred_seeds() {
    check_seeds(800);
}

#[test]
#[ignore = "would take `cargo test` past 5 minutes"]
fn two_thousand_seeds() {
    check_seeds(2000);
}

/// Those beyond the first 2,000 that have failed once.
#[test]
fn the_rare_seeds() {
    let tasks = Tasks::write();
    let baselines = Baselines::run(&tasks);
    for seed in [66_563, 96_441] {
        checks::check(&runner::run_seed(&tasks, seed), &baselines);
    }
}

#[test]
#[ignore = "takes many minutes"]
fn a_hundred_thousand_seeds() {
    check_seeds(100_000);
}

#[test]
#[ignore = "takes minutes"]
fn trials_of_twelve_hours_keep_a_sample_of_every_five_minutes() {
    let tasks = Tasks::judged_for(12 * 3600);
    let baselines = Baselines::of(&Tasks::judged_for(600), &["simulated"]);
    for seed in 0..2 {
        let odds = faults::Odds { quiet_points: 300, one_in: 4000, max_faults: 12, lasting: None };
        let job = runner::run_job(&tasks.all, "simulated", Default::default(), fastrand::Rng::with_seed(seed), odds);
        checks::check(&job, &baselines);
        let record = job.results.values().next().unwrap().lhtb_docker.as_ref().unwrap();
        assert_eq!(record.steps[0].rounds.len(), 144, "seed {seed}");
        assert!(job.history.faults.last().is_some_and(|(at, _)| at.as_secs() > 3 * 3600), "{:?}", job.history.faults);
    }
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
