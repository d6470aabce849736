//! What must hold at the end of every simulated job, whatever it went through.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::faults::{History, Odds, TOKENS_OF_AN_ANSWER};
use super::runner::{AGENTS, Finished, run_job};
use super::tasks::Tasks;
use crate::checkpoint::{Snapshot, differences};
use crate::config::Schedule;
use crate::record::{Spend, TrialRecord, TrialResult, Wake, WakeOutcome, read_json};
use crate::sandbox::memory::Run;
use crate::warden::Owner;

/// A crash loses what the runner had not yet written to `live.json`: a second, and one look at the gateway.
const LOST_IN_A_CRASH: Duration = Duration::from_millis(1300);
/// Around a checkpoint within a wake, which is part of that wake's length.
const FREEZE_AND_THAW: Duration = Duration::from_millis(50);

/// The runs without faults, by task and agent.
pub struct Baselines(BTreeMap<(String, String), Finished>);

impl Baselines {
    pub fn run(tasks: &Tasks) -> Self {
        let mut baselines = BTreeMap::new();
        for task in &tasks.all {
            for agent in AGENTS {
                let random = fastrand::Rng::with_seed(0);
                let finished = run_job(std::slice::from_ref(task), agent, Schedule::default(), random, Odds::default());
                baselines.insert((task.dir_name.clone(), agent.to_owned()), finished);
            }
        }
        let rewards = |agent| {
            let of_agent = baselines.iter().filter(|((_, arm), _)| arm == agent);
            json!(BTreeMap::from_iter(
                of_agent.map(|((task, _), it)| (task, it.results.values().next().unwrap().reward()))
            ))
        };
        let wanted = json!({
            "once": 0.5, "passes": 1.0, "gives-up": 0.5, "separate": 1.0, "times-out": 1.0, "no-reward": null, "steps": 0.5,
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

    /// How often each command that must run only once has run to its end.
    fn once_only_runs(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for run in self.kept_runs.iter().filter(|run| run.has_receipt && run.has_exited) {
            *counts.entry(run.command.as_str()).or_default() += 1;
        }
        counts
    }
}

pub fn check(job: &Finished, baselines: &Baselines) {
    let _story = Story(job);
    assert_eq!(job.history.violations.first(), None);
    assert_eq!(job.results.len(), job.dir.required_plan().unwrap().trials.len());
    for result in job.results.values() {
        let trial = Trial::of(job, result);
        let baseline = &baselines.0[&(trial.record.task.clone(), trial.record.arm.clone())];
        let baseline = Trial::of(baseline, baseline.results.values().next().unwrap());
        reward_is_that_without_faults(&trial, &baseline);
        no_finished_work_was_done_again(job, &trial, &baseline);
        no_budget_was_renewed(&trial, &job.history);
        spend_adds_up(&trial, &job.history);
        checkpoints_are_whole_or_missed(job, &trial);
    }
    job_adds_up(job);
    nothing_is_left(job);
}

fn reward_is_that_without_faults(trial: &Trial, baseline: &Trial) {
    let rewards = |trial: &Trial| json!(Vec::from_iter(trial.record.steps.iter().map(|step| &step.rewards)));
    assert_eq!((trial.result.reward(), rewards(trial)), (baseline.result.reward(), rewards(baseline)));
}

fn no_finished_work_was_done_again(job: &Finished, trial: &Trial, baseline: &Trial) {
    let name = &trial.result.trial_name;
    assert_eq!(job.dir.trial(name).result().unwrap().unwrap().id, trial.result.id, "the result was written again");

    let with_work = trial.runs.iter().filter(|run| run.owner == Owner::Agent).map(|run| &run.container);
    let removals = job.history.removals.iter().filter(|removed| *removed == name).count();
    assert!(BTreeSet::from_iter(with_work).len() <= 1 + removals, "a container with work in it was given up");

    assert_eq!(trial.once_only_runs(), baseline.once_only_runs());
    assert_eq!(trial.record.phases().count(), baseline.record.phases().count());
    for phase in trial.record.phases() {
        let is_finished = |wake: &Wake| matches!(wake.outcome, WakeOutcome::Completed | WakeOutcome::Running);
        assert!(!phase.wakes.iter().rev().skip(1).any(is_finished), "a wake followed a finished one");
    }
    let wakes_that_ran = trial.kept_runs.iter().filter(|run| run.owner == Owner::Agent && !run.has_receipt).count();
    assert!(wakes_that_ran <= trial.record.wakes().count(), "a wake is not on record");
}

fn no_budget_was_renewed(trial: &Trial, history: &History) {
    let worked: Duration = trial.kept_runs.iter().filter(|run| run.owner == Owner::Agent).map(|run| run.length).sum();
    let pauses = trial.record.checkpoints.iter().filter(|checkpoint| checkpoint.name.starts_with("sec-"));
    let frozen: Duration = pauses.map(|pause| Duration::from_secs_f64(pause.took_sec) + FREEZE_AND_THAW).sum();
    let certain = worked.saturating_sub(frozen + LOST_IN_A_CRASH * history.crashes.len() as u32).as_secs_f64();
    let charged: f64 = trial.record.steps.iter().map(|step| step.spent_sec).sum();
    let budget: f64 = trial.record.steps.iter().map(|step| step.budget_sec.unwrap_or(f64::INFINITY)).sum();
    assert!(
        certain <= charged.min(budget) + 0.1,
        "it worked for {worked:?}, of {budget} s, and was charged {charged} s"
    );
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

fn checkpoints_are_whole_or_missed(job: &Finished, trial: &Trial) {
    let dir = job.dir.trial(&trial.result.trial_name);
    for checkpoint in trial.record.checkpoints.iter().filter(|checkpoint| checkpoint.missed.is_none()) {
        let snapshot = Snapshot::open(&dir, &checkpoint.name).unwrap();
        snapshot.verify().unwrap();
        let paths = Vec::from_iter(differences(&snapshot, None).iter().map(|it| it.path().to_owned()));
        assert!(
            !paths.iter().any(|path| path.starts_with("/tests") || path.starts_with("/logs/verifier")),
            "{paths:?}"
        );
        assert!(
            !checkpoint.ends_a_step() || trial.record.arm == "nop" || paths.iter().any(|path| path.ends_with("answer"))
        );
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
        for path in [
            dir.state_path(),
            dir.changes_path(),
            dir.live_path(),
            dir.0.join("interim-artifacts"),
            dir.restore_point().0,
        ] {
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
