//! Draws a fault at each point where one can happen, plays the provider, and writes down what really happened.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::agent::simulated::TOKEN_VARIABLE;
use crate::error::{Error, Result};
use crate::gateway::Leases;
use crate::gateway::simulated::SimulatedRequest;
use crate::record::{JobDir, Usage};
use crate::sandbox::memory::{Call, Hooks, World};
use crate::sandbox::{Halt, Role};
use crate::task::MAIN_SERVICE;
use crate::warden::Owner;

pub const TOKENS_OF_AN_ANSWER: u64 = 100;
const TIME_OF_AN_ANSWER: Duration = Duration::from_millis(300);
const AGENTS_PATIENCE: Duration = Duration::from_millis(1500);
const SUSPENSION: Duration = Duration::from_secs(10);
/// A suspension is dated from the last reading of the clock.
const BETWEEN_TWO_READINGS: Duration = Duration::from_millis(250);
const LONGEST_FREEZE: Duration = Duration::from_millis(4100);
const MINUTE_QUOTA: &str = r#"[{"error": {"message": "You exceeded your current quota. Please retry in 2.1s."}}]"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    FailedCall,
    ManyFailedCalls,
    /// Until the next runner.
    EngineDown,
    StoppedContainer,
    RemovedContainer,
    Signal,
    Crash,
    Reboot,
    TornWrite,
    FullDisk,
    FailedWrite,
    RateLimit,
    ServerError,
    BrokenStream,
    BadKey,
    /// A limit for the minute, worded as if the money were spent.
    MinuteQuota,
    NotFound,
    /// The agent gives up first.
    Silence,
    /// By the gateway.
    Refusal,
    /// A timer of the agent's runs out meanwhile.
    SuspendedRunner,
}

/// A single failed call is the one most easily taken for an answer, so it is listed three times.
const OF_ENGINE: &[Fault] = &[
    Fault::FailedCall,
    Fault::FailedCall,
    Fault::FailedCall,
    Fault::ManyFailedCalls,
    Fault::EngineDown,
    Fault::StoppedContainer,
    Fault::RemovedContainer,
    Fault::Signal,
    Fault::Crash,
    Fault::Reboot,
];
const OF_DISK: &[Fault] = &[Fault::Crash, Fault::TornWrite, Fault::FullDisk, Fault::FailedWrite];
const OF_PROVIDER: &[Fault] = &[
    Fault::RateLimit,
    Fault::ServerError,
    Fault::BrokenStream,
    Fault::BadKey,
    Fault::MinuteQuota,
    Fault::NotFound,
    Fault::Silence,
    Fault::Refusal,
    Fault::SuspendedRunner,
];
pub const ALL: [&[Fault]; 3] = [OF_ENGINE, OF_DISK, OF_PROVIDER];

/// The default is a run without faults.
#[derive(Default)]
pub struct Odds {
    /// So many points pass first. Without that, the faults would be used up before the end of a job.
    pub quiet_points: u32,
    /// After those, a fault comes at one point in so many.
    pub one_in: u32,
    pub max_faults: usize,
    /// What every request meets under the first runner, in the trials whose names start so.
    pub lasting: Option<(Fault, &'static str)>,
}

/// Times are since the job's start.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub faults: Vec<(Duration, Fault)>,
    /// Each with its trial.
    pub answers: Vec<(Duration, String)>,
    pub broken_streams: Vec<(Duration, String)>,
    /// The trial of each container that was removed from outside.
    pub removals: Vec<String>,
    pub crashes: Vec<Duration>,
    /// In which an agent could not work, for the provider's or the runner's sake.
    pub time_taken_away: Duration,
    /// How each runner ended, but for the last and those that crashed.
    pub halts: Vec<Halt>,
    pub violations: Vec<String>,
}

/// What belongs to one runner's life.
#[derive(Clone, Default)]
pub struct RunnerLife {
    pub leases: Arc<Leases>,
    pub signal: CancellationToken,
    pub death: CancellationToken,
}

pub struct Faults(Mutex<State>);

struct State {
    dir: JobDir,
    random: fastrand::Rng,
    odds: Odds,
    began: Instant,
    life: RunnerLife,
    calls_to_fail: u32,
    is_engine_down: bool,
    history: History,
}

impl History {
    pub fn has_met(&self, faults: &[Fault]) -> bool {
        self.faults.iter().any(|(_, fault)| faults.contains(fault))
    }
}

impl Faults {
    pub fn new(dir: JobDir, random: fastrand::Rng, odds: Odds) -> Self {
        let began = Instant::now();
        let life = RunnerLife::default();
        let history = History::default();
        Self(Mutex::new(State { dir, random, odds, began, life, calls_to_fail: 0, is_engine_down: false, history }))
    }

    pub fn new_runner(&self) -> RunnerLife {
        let mut state = self.state();
        state.life = RunnerLife::default();
        state.is_engine_down = false;
        state.life.clone()
    }

    pub fn note_halt(&self, halt: Halt) {
        let mut state = self.state();
        state.history.halts.push(halt);
        state.odds.lasting = None;
    }

    pub fn history(&self) -> History {
        self.state().history.clone()
    }

    /// Takes the place of a sync, when what was written is at the end of `file`.
    pub fn sync(&self, file: &File) -> io::Result<()> {
        let Some(fault) = self.draw(OF_DISK, 2) else { return Ok(()) };
        if fault != Fault::Crash {
            let lost_bytes = self.state().random.u64(1..30);
            file.set_len(file.metadata()?.len().saturating_sub(lost_bytes))?;
        }
        match fault {
            Fault::FullDisk => Err(io::ErrorKind::StorageFull.into()),
            Fault::FailedWrite => Err(io::Error::other("the disk failed")),
            _ => self.crash(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Points of a kind that is rare have a greater `weight`.
    fn draw(&self, faults: &[Fault], weight: u32) -> Option<Fault> {
        if self.state().life.death.is_cancelled() {
            unwind();
        }
        let state = &mut *self.state();
        if state.odds.quiet_points > 0 {
            state.odds.quiet_points -= 1;
            return None;
        }
        if state.history.faults.len() == state.odds.max_faults || state.random.u32(..state.odds.one_in) >= weight {
            return None;
        }
        let fault = *state.random.choice(faults)?;
        state.history.faults.push((state.began.elapsed(), fault));
        Some(fault)
    }

    /// Each of the runner's tasks ends at its next point, and none gets to save anything.
    fn crash(&self) -> ! {
        let mut state = self.state();
        let now = state.began.elapsed();
        state.history.crashes.push(now);
        state.life.death.cancel();
        drop(state);
        unwind()
    }

    /// Otherwise a crash at this moment would make the next runner do the work again.
    fn check_that_phase_is_on_disk(&self, trial: &str) {
        let mut state = self.state();
        let record = state.dir.trial(trial).state().unwrap().unwrap_or_default();
        let phase = record.steps.last().and_then(|step| step.phases.last());
        if phase.is_none_or(|phase| phase.end.is_some()) {
            state.history.violations.push("the agent ran in a phase that was not on disk".to_owned());
        }
    }

    /// Returns the status of the program that asks.
    async fn serve(&self, leases: &Leases, token: &str, trial: &str, fault: Option<Fault>) -> u64 {
        let Some(request) = SimulatedRequest::send(leases, token).await else { return 1 };
        let length = if fault == Some(Fault::Silence) { AGENTS_PATIENCE } else { TIME_OF_AN_ANSWER };
        sleep(length).await;
        let mut state = self.state();
        let now = (state.began.elapsed(), trial.to_owned());
        match fault {
            None => {
                state.history.answers.push(now);
                request.answer(Usage { input_tokens: TOKENS_OF_AN_ANSWER, ..Usage::default() });
                return 0;
            }
            Some(Fault::RateLimit) => request.fail(429, ""),
            Some(Fault::MinuteQuota) => request.fail(429, MINUTE_QUOTA),
            Some(Fault::BadKey) => request.fail(401, ""),
            Some(Fault::NotFound) => request.fail(404, ""),
            Some(Fault::ServerError) => request.fail(500, ""),
            Some(Fault::Silence) => drop(request),
            Some(_) => {
                state.history.broken_streams.push(now);
                request.break_off();
            }
        }
        // Only a wake that goes on after a failure is frozen within.
        let frozen = if trial.starts_with("careless") { LONGEST_FREEZE } else { Duration::ZERO };
        state.history.time_taken_away += length + frozen;
        1
    }

    fn pick_container(&self, world: &World, of_call: Option<&str>) -> Option<String> {
        let random = &mut self.state().random;
        let any = random.choice(world.containers.keys()).map(String::as_str);
        of_call.filter(|_| random.bool()).or(any).map(str::to_owned)
    }
}

fn unwind() -> ! {
    std::panic::resume_unwind(Box::new("the runner has crashed"))
}

#[async_trait]
impl Hooks for Faults {
    fn disturb(&self, call: Call, world: &Mutex<World>) -> Result<()> {
        let of_call = if let Call::Other(container) = call { container } else { None };
        match self.draw(OF_ENGINE, 1) {
            Some(Fault::FailedCall) => return Err(Error::failed("the call failed")),
            Some(Fault::ManyFailedCalls) => self.state().calls_to_fail = 12,
            Some(Fault::EngineDown) => self.state().is_engine_down = true,
            Some(Fault::Signal) => self.state().life.signal.cancel(),
            Some(Fault::StoppedContainer) => {
                let world = &mut world.lock().unwrap();
                if let Some(id) = self.pick_container(world, of_call) {
                    world.stop(&id);
                }
            }
            Some(Fault::RemovedContainer) => {
                let world = &mut world.lock().unwrap();
                let removed = self.pick_container(world, of_call).and_then(|id| world.containers.remove(&id));
                self.state().history.removals.extend(removed.filter(|it| it.role == Role::Agent).map(|it| it.trial));
            }
            Some(Fault::Reboot) => {
                let ids = Vec::from_iter(world.lock().unwrap().containers.keys().cloned());
                ids.iter().for_each(|id| world.lock().unwrap().stop(id));
                self.crash()
            }
            Some(_) => self.crash(),
            None => {}
        }
        let mut state = self.state();
        if state.calls_to_fail > 0 && !matches!(call, Call::Ping) {
            state.calls_to_fail -= 1;
            return Err(Error::failed("the engine is busy"));
        }
        if state.is_engine_down { Err(Error::failed("the engine is down")) } else { Ok(()) }
    }

    fn inspect(&self, world: &World) {
        let is_agents = |role, service: &str| role == Role::Agent && service == MAIN_SERVICE;
        for main in world.containers.values().filter(|it| is_agents(it.role, &it.service)) {
            if !main.processes.iter().any(|process| process.owner == Owner::Agent && !process.is_frozen) {
                continue;
            }
            // A judge has a copy of the work, and runs beside the agent.
            let of_trial = world.containers.values().filter(|it| it.trial == main.trial && !it.exists("/tmp/eval.sh"));
            let is_graded = of_trial.flat_map(|it| &it.processes).any(|process| process.owner == Owner::Verifier);
            let rules = [
                (is_graded, "it was graded"),
                (main.exists("/tests") || main.exists("/logs/verifier/reward.txt"), "the grader's files were there"),
                (main.fence.is_none(), "it had no fence"),
            ];
            let broken = rules.into_iter().filter(|(is_broken, _)| *is_broken);
            self.state().history.violations.extend(broken.map(|(_, what)| format!("the agent could run while {what}")));
        }
    }

    /// `ask`, which never tries again. The oracle has no token, and needs no answer.
    async fn run_program(&self, trial: &str, env: &[(String, String)]) -> u64 {
        self.check_that_phase_is_on_disk(trial);
        let Some((_, token)) = env.iter().find(|(name, _)| name == TOKEN_VARIABLE) else { return 0 };
        let leases = self.state().life.leases.clone();
        let lasting = self.state().odds.lasting.filter(|(_, name)| trial.starts_with(name));
        let fault = lasting.map(|(fault, _)| fault).or(self.draw(OF_PROVIDER, 8));
        match fault {
            Some(Fault::Refusal) => SimulatedRequest::refuse(&leases, token),
            Some(Fault::SuspendedRunner) => {
                self.state().history.time_taken_away += SUSPENSION + BETWEEN_TWO_READINGS;
                tokio::time::advance(SUSPENSION).await;
            }
            _ => return self.serve(&leases, token, trial, fault).await,
        }
        1
    }
}
