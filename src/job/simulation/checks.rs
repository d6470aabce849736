//! What must hold at the end of every simulated job, whatever it went through.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::faults::{Fault, History, Odds, TOKENS_OF_AN_ANSWER};
use super::runner::{AGENTS, Finished, run_job};
use super::tasks::{INTERVAL, Tasks};
use crate::agent::trajectory::read_file;
use crate::checkpoint::{Snapshot, differences};
use crate::config::Schedule;
use crate::record::{self, Exception, RoundKind, Spend, TrialRecord, TrialResult, Wake, WakeOutcome, read_json};
use crate::sandbox::memory::Run;
use crate::warden::Owner;

/// A crash loses what the runner had not yet written to `live.json`: a second, and one look at the gateway.
const LOST_IN_A_CRASH: Duration = Duration::from_millis(1300);
/// Nobody knows whether it took effect, so the clock stands for the two calls that check the sandbox and thaw it.
const LOST_IN_A_FAILED_FREEZE: Duration = Duration::from_millis(20);
const LATEST_BOUNDARY_SEC: f64 = 0.5;

/// The runs without faults, by task and agent.
pub struct Baselines(BTreeMap<(String, String), Finished>);

impl Baselines {
    pub fn of(tasks: &Tasks, agents: &[&str]) -> Self {
        let mut baselines = BTreeMap::new();
        for task in &tasks.all {
            for &agent in agents {
                let random = fastrand::Rng::with_seed(0);
                let finished = run_job(std::slice::from_ref(task), agent, Schedule::default(), random, Odds::default());
                baselines.insert((task.dir_name.clone(), agent.to_owned()), finished);
            }
        }
        Self(baselines)
    }

    pub fn run(tasks: &Tasks) -> Self {
        let Self(baselines) = Self::of(tasks, &AGENTS);
        let rewards = |agent| {
            let of_agent = baselines.iter().filter(|((_, arm), _)| arm == agent);
            json!(BTreeMap::from_iter(
                of_agent.map(|((task, _), it)| (task, it.results.values().next().unwrap().reward()))
            ))
        };
        let wanted = json!({
            "once": 0.5, "passes": 1.0, "gives-up": 0.5, "separate": 1.0, "times-out": 1.0, "no-reward": null, "steps": 0.5,
            "careless": 0.5, "tight": 0.5, "timed-out": 1.0, "timed-passes": 1.0, "sampled": 1.0,
        });
        assert_eq!(rewards("simulated"), wanted);
        Self(baselines)
    }
}

struct Trial<'a> {
    result: &'a TrialResult,
    record: &'a TrialRecord,
    runs: Vec<&'a Run>,
    /// Those whose work was in the containers that were graded.
    kept_runs: Vec<&'a Run>,
}

impl<'a> Trial<'a> {
    fn of(job: &'a Finished, result: &'a TrialResult) -> Self {
        let record = result.lhtb_docker.as_ref().unwrap();
        let runs = job.runs.iter().filter(|run| run.trial == result.trial_name).collect();
        let is_in_last_container = |run: &Run| record.services.iter().any(|it| it.container_id == run.container);
        let last = job.runs.iter().enumerate().filter(|(_, run)| is_in_last_container(run));
        let kept = BTreeSet::from_iter(last.flat_map(|(index, run)| run.earlier.iter().copied().chain([index])));
        Self { result, record, runs, kept_runs: kept.into_iter().map(|index| &job.runs[index]).collect() }
    }

    /// Whether it has no reward, by the provider's or the machine's fault.
    fn is_spoiled(&self) -> bool {
        let mut exceptions = self.record.steps.iter().flat_map(|step| &step.exception);
        exceptions.any(is_not_the_agents) && self.result.reward().is_none()
    }

    /// How often each command that must run only once has run to its end.
    fn once_only_runs(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for run in self.kept_runs.iter().filter(|run| run.has_receipt && run.has_exited) {
            *counts.entry(run.command.as_str()).or_default() += 1;
        }
        counts
    }
}

fn is_not_the_agents(exception: &Exception) -> bool {
    matches!(record::Owner::of(&exception.exception_type), record::Owner::Provider | record::Owner::Machine)
}

pub fn check(job: &Finished, baselines: &Baselines) {
    let _story = Story(job);
    assert_eq!(job.history.violations.first(), None);
    assert_eq!(job.results.len(), job.dir.required_plan().unwrap().trials.len());
    for result in job.results.values() {
        let trial = Trial::of(job, result);
        let baseline = &baselines.0[&(trial.record.task.clone(), trial.record.arm.clone())];
        let baseline = Trial::of(baseline, baseline.results.values().next().unwrap());
        reward_is_that_without_faults(&trial, &baseline, &job.history);
        no_finished_work_was_done_again(job, &trial, &baseline);
        no_budget_was_renewed(&trial, &job.history);
        each_boundary_was_graded_once_and_on_time(job, &trial);
        each_sample_was_taken_and_graded_once(&trial);
        spend_adds_up(&trial, &job.history);
        steps_add_up(job, &trial);
        checkpoints_are_whole_or_missed(job, &trial);
    }
    job_adds_up(job);
    nothing_is_left(job);
}

/// Or else there is none. Only a lost container or a refusal takes it from a careful agent that has time to spare.
fn reward_is_that_without_faults(trial: &Trial, baseline: &Trial, history: &History) {
    let rewards = |trial: &Trial| Vec::from_iter(trial.record.steps.iter().map(|step| step.rewards.clone()));
    if !trial.is_spoiled() {
        assert_eq!((trial.result.reward(), rewards(trial)), (baseline.result.reward(), rewards(baseline)));
        return;
    }
    let is_fragile = ["careless", "tight"].contains(&trial.record.task.as_str());
    let has_lost_container = history.has_met(&[Fault::StoppedContainer, Fault::RemovedContainer, Fault::Reboot]);
    let is_explained = has_lost_container && baseline.result.reward() != Some(1.0);
    assert!(is_explained || history.has_met(&[Fault::Refusal]) || is_fragile, "it lost its reward for no reason");
}

fn no_finished_work_was_done_again(job: &Finished, trial: &Trial, baseline: &Trial) {
    let name = &trial.result.trial_name;
    assert_eq!(job.dir.trial(name).result().unwrap().unwrap().id, trial.result.id, "the result was written again");

    let with_work = trial.runs.iter().filter(|run| run.owner == Owner::Agent).map(|run| &run.container);
    let removals = job.history.removals.iter().filter(|removed| *removed == name).count();
    let retries = trial.record.earlier_attempts.iter().filter(|it| it.retried).count();
    assert!(BTreeSet::from_iter(with_work).len() <= 1 + removals + retries, "a container with work in it was given up");

    // A refusal ends the agent's time, and an error ends a trial before its next step.
    if !trial.is_spoiled() && !job.history.has_met(&[Fault::Refusal]) {
        assert_eq!(trial.once_only_runs(), baseline.once_only_runs());
        assert_eq!(trial.record.phases().count(), baseline.record.phases().count());
    }
    for phase in trial.record.phases() {
        let is_finished = |wake: &Wake| matches!(wake.outcome, WakeOutcome::Completed | WakeOutcome::Running);
        assert!(!phase.wakes.iter().rev().skip(1).any(is_finished), "a wake followed a finished one");
    }
    let wakes_that_ran = trial.kept_runs.iter().filter(|run| run.owner == Owner::Agent && !run.has_receipt).count();
    assert!(wakes_that_ran <= trial.record.wakes().count(), "a wake is not on record");
}

fn no_budget_was_renewed(trial: &Trial, history: &History) {
    let of_agent = trial.kept_runs.iter().filter(|run| run.owner == Owner::Agent);
    let worked: Duration = of_agent.map(|run| run.length.saturating_sub(run.frozen)).sum();
    let certain = worked.saturating_sub(history.time_taken_away + LOST_IN_A_CRASH * history.crashes.len() as u32);
    let failed_calls = history.faults.iter().filter(|(_, fault)| *fault == Fault::FailedCall).count();
    let certain = certain.saturating_sub(LOST_IN_A_FAILED_FREEZE * failed_calls as u32).as_secs_f64();
    let charged: f64 = trial.record.steps.iter().map(|step| step.spent_sec).sum();
    let budget: f64 = trial.record.steps.iter().map(|step| step.budget_sec.unwrap_or(f64::INFINITY)).sum();
    assert!(
        certain <= charged.min(budget) + 0.1,
        "it worked for {worked:?}, of {budget} s, and was charged {charged} s"
    );
}

fn each_boundary_was_graded_once_and_on_time(job: &Finished, trial: &Trial) {
    let Some(step) = trial.record.steps.first().filter(|step| step.grading_interval_sec.is_some()) else { return };
    for (grading, number) in step.timed_gradings.iter().zip(1..) {
        let late = grading.at_sec - INTERVAL.as_secs_f64() * f64::from(number);
        assert!((-1e-6..LATEST_BOUNDARY_SEC).contains(&late), "boundary {number} was graded {late} s late");
        assert!(grading.reward.is_some(), "boundary {number} has no reward: {:?}", grading.error);
    }
    let is_lost = |boundary: f64| boundary < step.spent_sec - LATEST_BOUNDARY_SEC;
    assert!(!step.next_boundary_sec().is_some_and(is_lost), "a boundary before {} s was lost", step.spent_sec);
    let lines = job.dir.trial(&trial.result.trial_name).process_rewards();
    assert_eq!(lines.len(), step.timed_gradings.len() + usize::from(step.verifier.is_some()));
}

fn each_sample_was_taken_and_graded_once(trial: &Trial) {
    let step = &trial.record.steps[0];
    let Some(interval) = step.sample_interval_sec else { return };
    let times = Vec::from_iter(step.rounds_of(RoundKind::Sample).map(|sample| sample.at_sec));
    assert_eq!(times, Vec::from_iter((1..=times.len()).map(|number| interval * number as f64)));
    let is_lost = |due: f64| due < step.spent_sec - LATEST_BOUNDARY_SEC;
    assert!(!step.next_sample_sec().is_some_and(is_lost), "a sample before {} s was lost", step.spent_sec);
    assert_eq!(step.rounds_of(RoundKind::Final).count(), 1);
    assert!(step.rounds.iter().all(|round| round.marks().is_some()), "a round has no marks");
}

fn spend_adds_up(trial: &Trial, history: &History) {
    let may_be_lost = |at: Duration| history.crashes.iter().any(|&crash| (at..=at + LOST_IN_A_CRASH).contains(&crash));
    let bounds = |requests: &[(Duration, String)]| {
        let own = Vec::from_iter(requests.iter().filter(|(_, name)| *name == trial.result.trial_name));
        (own.iter().filter(|(at, _)| !may_be_lost(*at)).count() as u64, own.len() as u64)
    };
    let spend = trial.result.spend();
    let (least, most) = bounds(&history.answers);
    let answers = spend.usage.total() / TOKENS_OF_AN_ANSWER;
    assert!((least..=most).contains(&answers), "{answers} answers are on record, not {least} to {most}");
    assert!(spend.unmetered.requests >= bounds(&history.broken_streams).0, "a broken stream passed for free");

    let of_wakes: Spend = trial.record.wakes().map(Wake::spend).sum();
    assert_eq!(of_wakes, trial.record.spend);
}

/// The trajectory has a step for each answer that the present attempt has paid for, and for no other.
fn steps_add_up(job: &Finished, trial: &Trial) {
    let dir = job.dir.trial(&trial.result.trial_name);
    let steps = trial.record.steps.iter().flat_map(|step| read_file(&dir.step(step.name.as_deref())).unwrap());
    let of_calls = steps.filter(|step| step.extra["call"].is_u64());
    let tokens: u64 = of_calls.filter_map(|step| step.metrics["prompt_tokens"].as_u64()).sum();
    assert_eq!(tokens, trial.record.spend.usage.input_tokens);
}

fn checkpoints_are_whole_or_missed(job: &Finished, trial: &Trial) {
    let dir = job.dir.trial(&trial.result.trial_name);
    let full_disk = std::io::ErrorKind::StorageFull.to_string();
    let mut missed = trial.record.checkpoints.iter().filter(|it| it.ends_a_step()).flat_map(|it| &it.missed);
    assert_eq!(missed.find(|why| why.contains(&full_disk)), None, "a step's last checkpoint did not wait for room");
    for checkpoint in trial.record.checkpoints.iter().filter(|checkpoint| checkpoint.missed.is_none()) {
        let snapshot = Snapshot::open(&dir, &checkpoint.name).unwrap();
        snapshot.verify().unwrap();
        let paths = Vec::from_iter(differences(&snapshot, None).iter().map(|it| it.path().to_owned()));
        assert!(
            !paths.iter().any(|path| path.starts_with("/tests") || path.starts_with("/logs/verifier")),
            "{paths:?}"
        );
        let has_no_work = trial.record.arm == "nop" || trial.is_spoiled();
        assert!(!checkpoint.ends_a_step() || has_no_work || paths.iter().any(|path| path.ends_with("answer")));
    }
}

fn job_adds_up(job: &Finished) {
    let stats = &read_json::<Value>(&job.dir.0.join("result.json")).unwrap().unwrap()["stats"];
    let tokens: u64 = job.results.values().map(|result| result.spend().usage.input_tokens).sum();
    assert_eq!(stats["n_input_tokens"].as_u64().unwrap_or_default(), tokens);
    assert_eq!(stats["n_completed_trials"], job.results.len());
}

fn nothing_is_left(job: &Finished) {
    assert_eq!(job.containers_left, 0);
    for dir in job.results.keys().map(|name| job.dir.trial(name)) {
        for path in [dir.state_path(), dir.changes_path(), dir.live_path()].into_iter().chain(dir.passing_copies()) {
            assert!(!path.exists(), "{} is left", path.display());
        }
    }
}

/// Tells what the job went through, if a check fails.
struct Story<'a>(&'a Finished);

impl Drop for Story<'_> {
    #[expect(clippy::print_stderr, reason = "it is part of a failed test's output")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Finished { history, runs, dir, .. } = self.0;
            history.faults.iter().for_each(|fault| eprintln!("{fault:?}"));
            runs.iter().for_each(|run| eprintln!("{run:?}"));
            eprintln!("{}", fs_err::read_to_string(dir.events_path()).unwrap_or_default());
        }
    }
}
