//! Runs one simulated job to its end, with a new runner after each crash and each parking.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc::unbounded_channel;

use super::faults::{Faults, History, Odds, RunnerLife};
use super::tasks::{INTERVAL, Tasks, is_sampled, is_timed};
use crate::agent::ArmProvider;
use crate::config::{Arm, Experiment, Host, Overrides, Sampling, Schedule, TaskRef, TimedGradings};
use crate::gateway::Meter;
use crate::job::ledger::Ledger;
use crate::job::services::Services;
use crate::job::{Job, Request};
use crate::record::{JobDir, Refusal, TrialResult, simulated_disk};
use crate::sandbox::Halt;
use crate::sandbox::memory::{Machine, MemorySandboxes, Run};
use crate::task::Task;
use crate::trial::ModelService;

pub const AGENTS: [&str; 3] = ["simulated", "oracle", "nop"];
const MODEL: &str = "model";
/// Well above the number of faults.
const MAX_RUNNERS: usize = 30;
const AFTER_A_RUNNER: Duration = Duration::from_secs(60);

static HOST: LazyLock<Host> = LazyLock::new(|| Overrides::default().host().unwrap());

pub struct Finished {
    pub dir: JobDir,
    /// Each as it was first seen on disk.
    pub results: BTreeMap<String, TrialResult>,
    pub history: History,
    pub wall: Duration,
    pub runs: Vec<Run>,
    pub containers_left: usize,
    _folder: tempfile::TempDir,
}

pub fn run_seed(tasks: &Tasks, seed: u64) -> Finished {
    let mut random = fastrand::Rng::with_seed(seed);
    let count = if random.u8(..6) == 0 { 2 } else { 1 };
    let mut chosen = random.choose_multiple(tasks.all.iter().cloned(), count);
    chosen.dedup_by(|later, first| is_timed(later) != is_timed(first) || is_sampled(later) != is_sampled(first));
    let agent = AGENTS[[0, 0, 0, 0, 0, 1, 1, 2][random.usize(..8)]];
    let schedule = Schedule { concurrency: random.usize(1..=2), max_retries: random.u32(..=1), ..Schedule::default() };
    let times = ["auto", "auto", "off", "final", "wake,phase", "1"][random.usize(..6)];
    let schedule = Schedule { checkpoints: serde_json::from_value(times.into()).unwrap(), ..schedule };
    let odds = Odds {
        quiet_points: random.u32(..80),
        one_in: [10, 25, 60][random.usize(..3)],
        max_faults: random.usize(2..=5),
        lasting: None,
    };
    run_job(&chosen, agent, schedule, random, odds)
}

pub fn run_job(tasks: &[Task], agent: &str, schedule: Schedule, random: fastrand::Rng, odds: Odds) -> Finished {
    run_like(&BTreeMap::new(), tasks, agent, schedule, random, odds)
}

/// `likely_sec` is what `--like` gives.
pub fn run_like(
    likely_sec: &BTreeMap<String, f64>,
    tasks: &[Task],
    agent: &str,
    schedule: Schedule,
    mut random: fastrand::Rng,
    odds: Odds,
) -> Finished {
    // The product's own draws, such as the trials' names.
    fastrand::seed(random.u64(..));
    let folder = tempfile::tempdir().unwrap();
    let dir = JobDir(folder.path().join("job"));
    let schedule = Schedule { min_free_disk_mb: 0, ..schedule };
    let request = || Request {
        tasks: tasks.to_vec(),
        likely_sec: likely_sec.clone(),
        ..Request::without_tasks(dir.clone(), experiment(tasks, agent), schedule.clone(), HOST.clone())
    };
    let runtime = paused_runtime();
    let (results, history, machine, wall) = runtime.block_on(async {
        let started = tokio::time::Instant::now();
        let faults = Arc::new(Faults::new(dir.clone(), random, odds));
        let machine = Machine { world: Arc::default(), hooks: faults.clone() };
        let disk = faults.clone();
        simulated_disk::SYNC.set(Some(Box::new(move |file| disk.sync(file))));
        let results = resume_until_done(request, &faults, &machine).await;
        simulated_disk::SYNC.set(None);
        (results, faults.history(), machine, started.elapsed() - AFTER_A_RUNNER)
    });
    let world = machine.world.lock().unwrap();
    Finished {
        dir,
        results,
        history,
        wall,
        runs: world.runs.clone(),
        containers_left: world.containers.len(),
        _folder: folder,
    }
}

pub fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn experiment(tasks: &[Task], agent: &str) -> Experiment {
    let arm = Arm {
        name: agent.to_owned(),
        agent: serde_json::from_value(serde_json::json!({"name": agent})).unwrap(),
        model_name: Some(MODEL.to_owned()),
        ..Arm::default()
    };
    let timed_gradings =
        tasks.iter().any(is_timed).then_some(TimedGradings { interval: INTERVAL, active_budget: None });
    let sampling = Sampling { interval: tasks.iter().any(is_sampled).then_some(INTERVAL), ..Sampling::default() };
    let tasks = tasks.iter().map(|task| TaskRef::new(task.dir.clone(), None)).collect();
    Experiment { tasks, arms: vec![arm], timed_gradings, sampling, ..Experiment::default() }
}

/// Resumes the job in `dir` to its end, with no faults. Returns how many answers that took.
pub async fn resume(dir: &JobDir) -> usize {
    resume_through(dir, fastrand::Rng::with_seed(0), Odds::default()).await
}

/// The same, with faults.
pub async fn resume_through(dir: &JobDir, random: fastrand::Rng, odds: Odds) -> usize {
    let faults = Arc::new(Faults::new(dir.clone(), random, odds));
    let machine = Machine { world: Arc::default(), hooks: faults.clone() };
    resume_until_done(|| Request::stored(dir.clone(), &Overrides::default()).unwrap(), &faults, &machine).await;
    faults.history().answers.len()
}

async fn resume_until_done(
    request: impl Fn() -> Request,
    faults: &Faults,
    machine: &Machine,
) -> BTreeMap<String, TrialResult> {
    let mut results = BTreeMap::new();
    let mut halts = Vec::new();
    while halts.len() < MAX_RUNNERS {
        let life = faults.new_runner();
        let request = request();
        let dir = request.dir.clone();
        let outcome = tokio::select! {
            biased;
            () = life.death.cancelled() => None,
            outcome = AssertUnwindSafe(run_once(request, &life, machine)).catch_unwind() => outcome.ok(),
        };
        // The runner's other tasks are dropped meanwhile, and the containers go on without it.
        tokio::time::sleep(AFTER_A_RUNNER).await;
        for planned in dir.plan().unwrap().into_iter().flat_map(|plan| plan.trials) {
            if let Some(result) = dir.trial(&planned.name).result().unwrap() {
                results.entry(planned.name).or_insert(result);
            }
        }
        match outcome {
            // A signal in the job's last moment spares it the sweep.
            Some(Ok(_)) if !life.signal.is_cancelled() => return results,
            None => assert!(life.death.is_cancelled(), "the runner panicked"),
            Some(ref outcome) => assert!(!format!("{outcome:?}").contains("panicked"), "{outcome:?}"),
        }
        if let Some(Err(halt)) = &outcome {
            faults.note_halt(halt.clone());
        }
        halts.push(outcome);
    }
    panic!("the job does not end: {halts:#?}");
}

async fn run_once(mut request: Request, life: &RunnerLife, machine: &Machine) -> Result<usize, Halt> {
    let claim = request.claim().await?;
    let ledger = Ledger::read(&request.dir, &claim.plan)?;
    let arms = Vec::from_iter(request.experiment.model_arms().map(|arm| arm.name.clone()));
    let provider = |arm: &String| ArmProvider {
        arm: arm.clone(),
        leases: life.leases.clone(),
        address: String::new(),
        request_model: MODEL.to_owned(),
        url_setting: String::new(),
        key_setting: String::new(),
        arms: arms.clone(),
        failed_trials: Arc::default(),
    };
    let model = ModelService {
        gateway: (Ipv4Addr::LOCALHOST, 0).into(),
        job_meter: Meter::new(ledger.spend(), request.schedule.job_caps, Refusal::JobCap),
        providers: arms.iter().map(|arm| (arm.clone(), provider(arm))).collect(),
    };
    let sandboxes = Arc::new(MemorySandboxes(machine.clone()));
    let services =
        Services { sandboxes, model: Some(model), provider_faults: BTreeMap::new(), servers: Default::default() };
    let schedule = request.schedule.clone();
    Job::new(request, schedule, claim, ledger, services)?.run(&life.signal, unbounded_channel().0).await
}
