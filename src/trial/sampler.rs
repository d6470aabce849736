//! Takes rounds while the agent works: samples by its clock, and what it hands in with `sforge-submit`.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::attempt::Attempt;
use super::{hearing, timed};
use crate::checkpoint::store_sample;
use crate::config::Feedback;
use crate::error::{Kind, Result};
use crate::record::{Round, RoundKind, StepRecord, Stopwatch, result_of, while_others_run};
use crate::sandbox::{Halt, Process, StillSandbox};
use crate::task::MAIN_SERVICE;
use crate::warden::{Control, Op, Reply, SUBMIT, Wish};

/// Between two looks at a clock that stands.
const PAUSE: Duration = Duration::from_millis(50);
/// The agent may keep killing the desk.
const PAUSE_BEFORE_REOPENING: Duration = Duration::from_secs(1);

pub struct Sampler<'a> {
    attempt: &'a Attempt<'a>,
    stopwatch: Stopwatch,
    desk: Desk,
    changes: watch::Receiver<()>,
    /// The best round when the agent was last told of one.
    known_best: Option<usize>,
}

enum Desk {
    /// The task takes no submissions.
    Absent,
    /// To be opened then.
    Closed(Instant),
    Open(Box<dyn Process>, Client),
}

#[derive(Clone, Copy)]
enum Client {
    None,
    Asks(Wish),
    /// For the grading of the round with this index.
    Waits(Wish, usize),
}

pub enum Due {
    Sample,
    Desk,
    Change,
}

impl<'a> Sampler<'a> {
    pub fn new(attempt: &'a Attempt<'a>, stopwatch: Stopwatch) -> Self {
        let trial = attempt.trial;
        let desk = if trial.takes_submissions() { Desk::Closed(Instant::now()) } else { Desk::Absent };
        let mut sampler =
            Self { attempt, stopwatch, desk, changes: trial.rounds_changed.subscribe(), known_best: None };
        sampler.known_best = sampler.best();
        sampler
    }

    /// Cancel safe. It does not return while the clock stands, because the agent is then frozen for another reason.
    pub async fn due(&mut self) -> Result<Due> {
        let next_sample = self.attempt.trial.journal.step(|step| step.next_sample_sec()).map(Duration::from_secs_f64);
        let stopwatch = &self.stopwatch;
        let sample = async {
            let Some(next) = next_sample else { return std::future::pending().await };
            while stopwatch.read() < next || stopwatch.is_paused() {
                tokio::time::sleep(next.saturating_sub(stopwatch.read()).max(PAUSE)).await;
            }
        };
        let desk = async {
            self.desk.call().await?;
            while stopwatch.is_paused() {
                tokio::time::sleep(PAUSE).await;
            }
            Ok(Due::Desk)
        };
        tokio::select! {
            biased;
            () = sample => Ok(Due::Sample),
            due = desk => due,
            _ = self.changes.changed() => Ok(Due::Change),
        }
    }

    /// The agent's phase must not go on meanwhile, so that none of its own freezes can cross this one.
    pub async fn serve(&mut self, due: Due) -> Result<(), Halt> {
        match (due, &self.desk) {
            (Due::Sample, _) => take(self.attempt, RoundKind::Sample).await.map(drop),
            (Due::Desk, Desk::Open(_, Client::Asks(wish))) => self.attend(*wish).await,
            (Due::Desk, _) => Ok(self.open_desk().await?),
            (Due::Change, _) => Ok(self.pass_on_gradings().await?),
        }
    }

    /// The agent finds `sforge-submit` from its first command on.
    pub async fn open_desk(&mut self) -> Result<()> {
        if matches!(self.desk, Desk::Absent) {
            return Ok(());
        }
        let sandbox = &self.attempt.sandbox;
        self.desk = Desk::Closed(Instant::now() + PAUSE_BEFORE_REOPENING);
        let open = async {
            sandbox.perform_as_root(vec![Op::Link { path: SUBMIT.to_owned() }]).await?;
            sandbox.attend(MAIN_SERVICE, Op::Desk).await
        };
        match open.await {
            Ok(warden) => self.desk = warden.map_or(Desk::Absent, |warden| Desk::Open(warden, Client::None)),
            Err(error) if error.kind == Kind::Rejected => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn attend(&mut self, wish: Wish) -> Result<(), Halt> {
        let trial = self.attempt.trial;
        if wish == Wish::List {
            self.desk.answer(Ok(hearing::list(trial))).await;
        } else if let Some(refusal) = hearing::refusal(trial) {
            self.desk.answer(Err(refusal)).await;
        } else {
            let index = take(self.attempt, RoundKind::Submission).await?;
            if let Desk::Open(_, client) = &mut self.desk {
                *client = Client::Waits(wish, index);
            }
            self.pass_on_gradings().await?;
        }
        Ok(())
    }

    async fn pass_on_gradings(&mut self) -> Result<()> {
        let trial = self.attempt.trial;
        if let Desk::Open(_, Client::Waits(wish, index)) = self.desk
            && let Some(answer) = hearing::answer(trial, index, wish == Wish::SubmitInDetail)
        {
            self.desk.answer(Ok(answer)).await;
        }
        let Some(index) = self.best() else { return Ok(()) };
        if self.known_best == Some(index) {
            return Ok(());
        }
        self.known_best = Some(index);
        let round = trial.journal.step(|step| step.rounds[index].clone());
        if trial.feedback() == Feedback::BestOnly && round.kind == RoundKind::Sample {
            timed::leave_note(self.attempt, hearing::news(&round)).await?;
        }
        Ok(())
    }

    fn best(&self) -> Option<usize> {
        let best = |step: &StepRecord| {
            result_of(&step.rounds, step.judge.as_ref().filter(|judge| judge.takes_submissions())?).index
        };
        self.attempt.trial.journal.step(best)
    }
}

impl Desk {
    /// Returns when the desk needs the runner. Cancel safe.
    async fn call(&mut self) -> Result<()> {
        loop {
            match self {
                Self::Absent => std::future::pending().await,
                Self::Closed(until) => {
                    tokio::time::sleep_until(*until).await;
                    return Ok(());
                }
                Self::Open(_, Client::Asks(_)) => return Ok(()),
                Self::Open(warden, client) => match warden.next().await {
                    Ok(Reply::Asked { wish }) => *client = Client::Asks(wish),
                    Err(error) if error.kind != Kind::Rejected => return Err(error),
                    _ => *self = Self::Closed(Instant::now() + PAUSE_BEFORE_REOPENING),
                },
            }
        }
    }

    /// An error is a refusal.
    async fn answer(&mut self, answer: Result<String, String>) {
        if let Self::Open(warden, client) = self {
            let is_refusal = answer.is_err();
            warden.send(Control::Answer { text: answer.unwrap_or_else(|refusal| refusal), is_refusal }).await;
            *client = Client::None;
        }
    }
}

/// Returns the round's index.
async fn take(attempt: &Attempt<'_>, kind: RoundKind) -> Result<usize, Halt> {
    let pause = attempt.trial.journal.pause_clock();
    let began = Instant::now();
    let still = StillSandbox::freeze(&attempt.sandbox, attempt.trial.exemptions()).await?;
    let mut round = copy_out(attempt, &still, kind).await?;
    still.thaw().await?;
    round.took_sec = began.elapsed().as_secs_f64();
    drop(pause);
    Ok(keep(attempt, round)?)
}

/// Of the work as the agent left it, unless a runner has taken that already.
pub async fn take_final(attempt: &Attempt<'_>, still: &StillSandbox) -> Result<()> {
    let is_due = attempt.trial.journal.step(|step| {
        let is_taken = |last: &Round| last.kind == RoundKind::Final && last.at_sec == step.time_of_round(last.kind);
        step.judge.is_some() && !step.rounds.last().is_some_and(is_taken)
    });
    if is_due {
        keep(attempt, copy_out(attempt, still, RoundKind::Final).await?)?;
    }
    Ok(())
}

async fn copy_out(attempt: &Attempt<'_>, still: &StillSandbox, kind: RoundKind) -> Result<Round> {
    let journal = &attempt.trial.journal;
    let round = journal.step(|step| Round {
        kind,
        number: step.rounds_of(kind).count() + 1,
        at_sec: step.time_of_round(kind),
        taken_at: chrono::Utc::now(),
        took_sec: 0.0,
        stored_bytes: 0,
        index: Vec::new(),
        grading: None,
    });
    attempt.collect_artifacts(still, &journal.dir.round_being_taken(), &round.name()).await?;
    Ok(round)
}

/// Returns its index.
fn keep(attempt: &Attempt<'_>, round: Round) -> Result<usize> {
    let trial = attempt.trial;
    let folder = trial.journal.dir.round_being_taken();
    let stored = while_others_run(|| store_sample(&trial.journal.dir, &folder, trial.policy.min_free_disk_mb))?;
    fs_err::remove_dir_all(folder)?;
    trial.journal.add_round(Round { index: stored.index, stored_bytes: stored.stored_bytes, ..round })?;
    trial.rounds_changed.send_replace(());
    Ok(trial.journal.step(|step| step.rounds.len() - 1))
}
