//! A timed grading. The agent is frozen wherever it stands, and goes on from there with a word on the time.

use super::attempt::Attempt;
use super::grading::{GradingKind, Occasion};
use super::interim::{self, Interim};
use crate::agent::{OpenWake, time_note};
use crate::checkpoint::Point;
use crate::error::{Error, Kind, Result};
use crate::record::{CheckpointRecord, EventKind, Span, Stage};
use crate::sandbox::paths::TIME_NOTE;
use crate::sandbox::{Halt, StillSandbox};
use crate::warden::{Blob, Op, Release};

/// While no phase is under way, as after a resume. The agent stays frozen.
pub async fn grade_at_rest(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let _pause = attempt.trial.journal.pause_clock();
    let still = freeze(attempt).await?;
    attempt.frozen = Some(grade(attempt, still, OpenWake::default()).await?.still);
    Ok(())
}

/// In the middle of a phase, whose clock stands. The agent runs again afterwards.
pub async fn grade_and_go_on(attempt: &Attempt<'_>, still: StillSandbox, wake: OpenWake) -> Result<(), Halt> {
    let trial = attempt.trial;
    let stage = trial.journal.stage();
    let Interim { still, reason_to_kill, .. } = grade(attempt, still, wake).await?;
    if reason_to_kill.is_some() {
        // It goes on in a new wake, as after any wake that we have cut short.
        return Err(Halt::Machine(Error::failed("its wake was ended with its other processes")));
    }
    attempt.sandbox.fence(&trial.job.experiment.agent_network(trial.arm, trial.task, trial.step())).await?;
    still.thaw().await?;
    trial.journal.enter_stage(stage);
    Ok(())
}

/// The agent's own program is among the frozen, so only a service that the tests call may run.
pub async fn freeze(attempt: &Attempt<'_>) -> Result<StillSandbox, Halt> {
    let trial = attempt.trial;
    let services = if trial.services() == Release::None { Release::None } else { Release::WithinWake };
    StillSandbox::with_services(&attempt.sandbox, trial.exemptions(), services, true).await
}

async fn grade(attempt: &Attempt<'_>, still: StillSandbox, wake: OpenWake) -> Result<Interim, Halt> {
    let trial = attempt.trial;
    let journal = &trial.journal;
    let span = Span::begin();
    journal.enter_stage(Stage::InterimGrading);
    // With the clock's reading on disk, the next runner grades this boundary before the agent may move.
    journal.save_observations()?;
    let number = journal.step(|step| step.timed_gradings.len()) + 1;
    let checkpoint = CheckpointRecord::name_of_boundary(journal.read(|record| record.count_timed_gradings()) + 1);
    if !trial.policy.times.is_off() && journal.read(|record| record.checkpoint(&checkpoint).is_none()) {
        let OpenWake { token, log_bytes } = wake;
        attempt.checkpoints.take(Point { token, log_bytes, ..Point::named(checkpoint.clone()) }).await?;
    }
    let logs = journal.dir.timed_logs(trial.step().name.as_deref(), number);
    let occasion = Occasion { logs: &logs, artifacts: None, agent_returns: true, kind: GradingKind::Timed, checkpoint };
    let interim = interim::grade(attempt, still, span, occasion, &format!("boundary {number}")).await?;
    journal.grade_boundary(interim.grading.clone())?;
    journal.emit(EventKind::TimedGraded { at_sec: interim.grading.at_sec, reward: interim.grading.reward });
    journal.dir.write_process_rewards(&journal.masked_record()?)?;
    leave_note(attempt, journal.step(time_note)).await?;
    Ok(interim)
}

/// An agent that has spoiled the place for it goes without.
pub async fn leave_note(attempt: &Attempt<'_>, note: String) -> Result<()> {
    let trial = attempt.trial;
    if trial.model.is_none() {
        return Ok(());
    }
    let content = Blob((note + "\n").into());
    let write = Op::Write { path: TIME_NOTE.to_owned(), content };
    match attempt.sandbox.perform(trial.step().agent.user.as_deref(), vec![write]).await {
        Err(error) if error.kind != Kind::Rejected => Err(error),
        _ => Ok(()),
    }
}
