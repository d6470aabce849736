//! Whether the work that a regrade has graded is shown to be the work that was done. Pure.

use crate::record::{RestoreProof, Standing, TrialRecord, is_full, total};

/// So many runs that all give the same show a grader without noise.
const LEAST_RUNS: usize = 3;
const MOST_RUNS: usize = 6;
/// Of normal noise, one more run lies within so many deviations of six others 99 times in 100.
const DEVIATIONS: f64 = 5.0;
const ROUNDING: f64 = 1e-9;

#[derive(Debug, PartialEq)]
pub enum Proof {
    /// It holds, is not needed, or has been dealt with.
    Settled,
    /// The first tests are to run on a new restore.
    Due,
    Fails(String),
}

/// Of the present step, which is finished.
pub fn of_step(record: &TrialRecord) -> Proof {
    let Some(regrade) = &record.regrade else { return Proof::Settled };
    let Some(step) = record.steps.last() else { return Proof::Settled };
    let Some(proof) = step.proof.as_ref().filter(|proof| proof.failure.is_none()) else { return Proof::Settled };
    // A judge gets the rounds' own files, and not the restored ones.
    if step.judge.is_some() || step.found_standing() == Some(Standing::Void) {
        return Proof::Settled;
    }
    let first = regrade.first.get(record.steps.len() - 1).and_then(|first| first.rewards.as_ref());
    if first.is_none() && step.exception.as_ref().is_some_and(|it| !it.reward_counts()) {
        return Proof::Settled;
    }
    judge(first.map(total), step.rewards.as_ref().map(total), proof)
}

fn judge(first: Option<f64>, now: Option<f64>, proof: &RestoreProof) -> Proof {
    let Some(first) = first else { return without_proof("there is no first reward", now, 0.0, proof) };
    let has_moved = now.is_none_or(|now| (now - first).abs() > ROUNDING);
    if has_moved {
        if let Some(obstacle) = &proof.obstacle {
            return without_proof(&format!("the first tests cannot be run ({obstacle})"), now, first, proof);
        }
        let mut runs = proof.runs.clone();
        if proof.has_same_tests {
            runs.insert(0, now);
        }
        match is_within_noise(first, &runs) {
            None => return Proof::Due,
            Some(false) => return Proof::Fails(not_repeated(first, &runs, proof)),
            Some(true) => {}
        }
    }
    if first > 0.0 || proof.has_same_tests {
        return Proof::Settled;
    }
    without_proof("a first reward of 0 proves nothing", now, first, proof)
}

/// `None` while more runs are needed to tell.
fn is_within_noise(first: f64, runs: &[Option<f64>]) -> Option<bool> {
    let rewards = Vec::from_iter(runs.iter().flatten().copied());
    if rewards.iter().any(|it| *it <= first + ROUNDING) && rewards.iter().any(|it| *it >= first - ROUNDING) {
        return Some(true);
    }
    let has_noise = runs.iter().any(|run| *run != runs[0]);
    if runs.len() < if has_noise { MOST_RUNS } else { LEAST_RUNS } {
        return None;
    }
    if rewards.len() < LEAST_RUNS {
        return Some(false);
    }
    let count = rewards.len() as f64;
    let mean = rewards.iter().sum::<f64>() / count;
    let variance = rewards.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
    Some((first - mean).abs() <= DEVIATIONS * variance.sqrt())
}

/// The agent's services are gone for certain. A task's daemons have been started again, so more than `first` shows
/// that they serve.
fn without_proof(reason: &str, now: Option<f64>, first: f64, proof: &RestoreProof) -> Proof {
    let Some(now) = now.filter(|now| !is_full(Some(*now))) else { return Proof::Settled };
    if proof.lost.is_empty() || (now > first && !proof.lacks_services) {
        return Proof::Settled;
    }
    Proof::Fails(format!("the restored work gets {now:.4}, {reason}, and {}", proof.lost.join("; ")))
}

fn not_repeated(first: f64, runs: &[Option<f64>], proof: &RestoreProof) -> String {
    let words = |run: &Option<f64>| run.map_or("no reward".to_owned(), |reward| format!("{reward:.4}"));
    let runs = Vec::from_iter(runs.iter().map(words)).join(", ");
    let lost = match &proof.lost[..] {
        [] => "nothing is known to be lost, so they may depend on the time or the machine".to_owned(),
        lost => lost.join("; "),
    };
    format!("the first tests gave {first:.4}, and give {runs} on the restored work: {lost}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the first tests as often as is due. Returns whether the proof holds, and how many runs it took.
    fn prove(first: f64, now: f64, mut proof: RestoreProof, mut run: impl FnMut() -> Option<f64>) -> (bool, usize) {
        loop {
            match judge(Some(first), Some(now), &proof) {
                Proof::Due => proof.runs.push(run()),
                outcome => return (outcome == Proof::Settled, proof.runs.len()),
            }
        }
    }

    #[test]
    fn a_grader_without_noise_must_give_the_very_reward_whichever_way_it_has_moved() {
        let rewards = [0.0, 0.5, 0.99, 1.0];
        for (first, now) in rewards.into_iter().flat_map(|first| rewards.map(|now| (first, now))) {
            for again in rewards.map(Some).into_iter().chain([None]) {
                let wanted = match again == Some(first) {
                    _ if now == first => (true, 0),
                    true => (true, 1),
                    false => (false, LEAST_RUNS),
                };
                assert_eq!(prove(first, now, RestoreProof::default(), || again), wanted, "{first} {now} {again:?}");
            }
            let same_tests = RestoreProof { has_same_tests: true, ..RestoreProof::default() };
            let wanted = if now == first { (true, 0) } else { (false, LEAST_RUNS - 1) };
            assert_eq!(prove(first, now, same_tests, || Some(now)), wanted, "{first} {now}");
        }
    }

    #[test]
    fn a_graders_own_noise_passes_and_a_loss_beyond_it_does_not() {
        let held = |loss: f64| {
            let holds = |seed: &u64| {
                let mut random = fastrand::Rng::with_seed(*seed);
                let mut noise = || (0..12).map(|_| random.f64() - 0.5).sum::<f64>() * 0.01;
                let first = 0.8 + noise();
                prove(first, 0.1, RestoreProof::default(), || Some(0.8 - loss + noise())).0
            };
            (0..2000).filter(holds).count()
        };
        assert!(held(0.0) >= 1980, "{}", held(0.0));
        assert_eq!(held(0.2), 0);
    }

    #[test]
    fn where_the_first_tests_can_prove_nothing_a_low_reward_counts_only_if_nothing_explains_it() {
        let daemon = RestoreProof { lost: vec!["a daemon".into()], runs: vec![Some(0.0)], ..RestoreProof::default() };
        let service = RestoreProof { lacks_services: true, ..daemon.clone() };
        let nothing = RestoreProof { lost: Vec::new(), ..daemon.clone() };
        for (proof, wanted) in [(nothing, [true; 3]), (daemon, [false, true, true]), (service, [false, false, true])] {
            let counts = |first, proof: &RestoreProof| {
                [0.0, 0.5, 1.0].map(|now| judge(first, Some(now), proof) == Proof::Settled)
            };
            assert_eq!(counts(None, &proof), wanted);
            assert_eq!(counts(Some(0.0), &proof), wanted);
            let unkept = RestoreProof { obstacle: Some(String::new()), ..proof.clone() };
            assert_eq!(counts(Some(0.25), &unkept), wanted);
            assert_eq!(counts(Some(0.0), &RestoreProof { has_same_tests: true, ..proof }), [true; 3]);
        }
    }
}
