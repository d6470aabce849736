//! Runs the wakes of one phase, and gives each a receipt from the gateway's facts.

use std::time::Duration;

use tokio::time::Instant;

use super::program::{Program, Ran, reason_to_park};
use super::spec::{WakeRules, WakeSpec};
use super::stop::Stop;
use crate::agent::clock::{Bound, Clock, WakeLimit};
use crate::agent::dialogue::Dialogue;
use crate::agent::pacing::{MAX_FAILURES, Pace};
use crate::agent::pause::back_off;
use crate::agent::shell::Shell;
use crate::agent::{ModelAccess, Workplace, transcript};
use crate::checkpoint::{Point, due_at_rest};
use crate::error::Result;
use crate::gateway::Facts;
use crate::record::{
    Cause, End, EventKind, Mishap, Refusal, Span, Stage, Wait, WaitReason, Wake, WakeOutcome, tail, while_others_run,
};
use crate::sandbox::Halt;
use crate::warden::Exit;

const UNMETERED: &str = "the provider reported no usage for some requests, so its tokens and cost leave those out; \
                         caps count them by an estimate of one token for every 4 bytes";

pub struct EndedWake {
    pub wake: Wake,
    has_worked: bool,
    /// Which limit would have ended it, or did.
    bound: Bound,
    /// Of what the provider has asked for.
    wait_left: Duration,
}

impl EndedWake {
    /// The end of the phase, if this wake was cut off and no other may follow.
    fn timeout(&self) -> Option<End> {
        let cause = if self.bound == Bound::Budget { Cause::Timeout } else { Cause::PhaseTimeout };
        (self.wake.outcome == WakeOutcome::TimedOut).then(|| End::new(cause, ""))
    }
}

/// Runs the wakes of one phase.
pub struct Wakes<'a> {
    pub work: Workplace<'a>,
    pub model: &'a ModelAccess,
    pub shell: Shell,
    pub clock: Clock,
    rules: WakeRules,
}

impl<'a> Wakes<'a> {
    pub fn new(work: Workplace<'a>, shell: Shell, clock: Clock, rules: WakeRules) -> Result<Self> {
        Ok(Self { work, model: work.model_access()?, shell, clock, rules })
    }

    pub fn next_id(&self) -> String {
        format!("{:04}", self.work.journal.read(|record| record.wakes().count()) + 1)
    }

    /// The time that a wake would get. With none, writes a receipt that says so and ends the phase.
    pub fn require_time(&self, cap: Option<Duration>) -> Result<WakeLimit, Stop> {
        if let Some(limit) = self.clock.wake_limit(self.rules.reserve, cap) {
            return Ok(limit);
        }
        let id = self.next_id();
        let span = Span::begin().ended();
        self.work.journal.save_wake(&Wake { id, span, outcome: WakeOutcome::BudgetExhausted, ..Wake::default() })?;
        let cause = if self.clock.bound() == Bound::Budget { Cause::BudgetExhausted } else { Cause::PhaseTimeout };
        Err(Stop::End(End::new(cause, format!("too little time was left to start {}", self.rules.program))))
    }

    /// One wake among others.
    pub async fn run(&self, spec: WakeSpec<'_>, dialogue: &mut impl Dialogue) -> Result<EndedWake, Stop> {
        let ended = self.run_unsaved(spec, dialogue).await?;
        self.save(&ended.wake, None)?;
        Ok(ended)
    }

    /// A phase of one wake, which is repeated only if the provider, and not the agent, ended it.
    pub async fn run_as_phase<D: Dialogue>(
        &self,
        prepare: impl Fn() -> Result<(WakeSpec<'static>, D)>,
        end_of: impl Fn(&D, &Wake) -> End,
    ) -> Result<End, Stop> {
        loop {
            let (spec, dialogue) = prepare()?;
            if let Some(end) = self.try_as_phase(spec, dialogue, &end_of).await? {
                return Ok(end);
            }
        }
    }

    /// One try of such a phase. `None` if another is to follow.
    pub async fn try_as_phase<D: Dialogue>(
        &self,
        spec: WakeSpec<'_>,
        mut dialogue: D,
        end_of: impl Fn(&D, &Wake) -> End,
    ) -> Result<Option<End>, Stop> {
        let ended = self.run_unsaved(spec, &mut dialogue).await?;
        if self.earns_another_try(&ended.wake) {
            self.save(&ended.wake, None)?;
            self.pace(&ended).await?;
            return Ok(None);
        }
        let end = ended.timeout().unwrap_or_else(|| end_of(&dialogue, &ended.wake));
        self.save(&ended.wake, Some(end.clone()))?;
        Ok(Some(end))
    }

    /// Takes the checkpoint that is due, backs off after a wake that got nowhere, and ends the phase when its time or
    /// our patience is over.
    pub async fn pace(&self, ended: &EndedWake) -> Result<(), Stop> {
        if let Some(end) = ended.timeout()
            && ended.bound != Bound::Cap
        {
            return Err(Stop::End(end));
        }
        let checkpoints = self.work.checkpoints;
        if let Some(name) = self.work.journal.read(|record| due_at_rest(record, &checkpoints.policy.times)) {
            checkpoints.take_in_a_pause(Point::named(name)).await?;
        }
        let EndedWake { wake, has_worked, wait_left, .. } = ended;
        let pace = self.work.streaks.lock().unwrap().pacing.after(wake, *has_worked, *wait_left, self.rules.idle_limit);
        match pace {
            Pace::Go => Ok(()),
            Pace::Wait(length, reason) => self.wait(length, reason).await,
            Pace::End(end) => Err(Stop::End(end)),
        }
    }

    /// The time of a wait for the provider is not the agent's. Any other ends at the deadline.
    pub async fn wait(&self, length: Duration, reason: WaitReason) -> Result<(), Stop> {
        let journal = self.work.journal;
        let span = Span::begin();
        if length.is_zero() || self.clock.left().is_zero() {
            return Ok(());
        }
        if reason == WaitReason::Provider {
            back_off(self.work, tokio::time::sleep(length.min(self.model.outage_limit))).await?;
        } else {
            journal.enter_stage(Stage::Waiting);
            self.clock.sleep(length).await;
            journal.enter_stage(Stage::Agent);
        }
        Ok(journal.add_wait(Wait { span: span.ended(), reason })?)
    }

    fn earns_another_try(&self, wake: &Wake) -> bool {
        let is_rare = |is_alike: fn(&Wake) -> bool| {
            let count = self.work.journal.phase(|phase| phase.wakes.iter().filter(|it| is_alike(it)).count());
            count < MAX_FAILURES as usize
        };
        if wake.was_refused() {
            return is_rare(Wake::was_refused);
        }
        // An outage has a limit of its own.
        wake.is_excused() && (wake.provider_was_down() || is_rare(|it| it.is_excused() && !it.provider_was_down()))
    }

    /// `end` is that of its phase, if it is the last.
    fn save(&self, wake: &Wake, end: Option<End>) -> Result<()> {
        // To the program it was a failure, but nothing went wrong.
        let is_capped = wake.outcome == WakeOutcome::Failed && wake.refusal == Some(Refusal::TrialCap);
        let wake =
            if is_capped { &Wake { outcome: WakeOutcome::CapReached, error: None, ..wake.clone() } } else { wake };
        self.work.journal.save_last_wake(wake, end)?;
        self.work.journal.emit(EventKind::WakeEnded { id: wake.id.clone(), outcome: wake.outcome, usage: wake.usage });
        Ok(())
    }

    /// The wake's start is saved, and its end is only in memory unless it parks the trial.
    async fn run_unsaved(&self, spec: WakeSpec<'_>, dialogue: &mut impl Dialogue) -> Result<EndedWake, Stop> {
        let journal = self.work.journal;
        let limit = self.require_time(self.rules.cap.into_iter().chain(spec.planning_limit).min())?;
        let began = Instant::now();
        let suspended_sec = journal.read(|record| record.suspended_sec);
        let clock = self.clock.wake(limit.length);
        let mut wake = Wake {
            id: self.next_id(),
            planning: spec.planning_limit.is_some(),
            span: Span::begin(),
            started_sec: Some(clock.spent().as_secs_f64()),
            limit_sec: Some(limit.length.as_secs_f64()),
            ..Wake::default()
        };
        journal.save_wake(&wake)?;
        let folder = journal.wake_folder(&wake);
        fs_err::write(folder.join(transcript::PROMPT_FILE), journal.secrets.text.text(&spec.prompt))?;

        let program = Program {
            work: self.work,
            model: self.model,
            rules: &self.rules,
            clock: &clock,
            folder: &folder,
            wake: &wake,
        };
        let Ran { report, stderr, facts, at_deadline } = program.run(&self.shell, spec, dialogue).await?;
        self.work.record_counters(&report);
        while_others_run(|| transcript::summarize(&folder, self.rules.log_format, &mut wake));
        copy_facts(&mut wake, &facts);
        if journal.read(|record| record.suspended_sec) > suspended_sec {
            wake.mishaps.insert(Mishap::Suspension);
        }
        wake.exit_status = report.exit.status();
        wake.outcome = outcome(&report.exit, &facts, dialogue.has_worked(&wake), at_deadline.is_some());
        if wake.outcome == WakeOutcome::Failed {
            let of_provider = facts.failure.as_ref().map(|failure| failure.message.clone());
            let of_program = || format!("{stderr}\n{} {}", self.rules.program, report.exit).trim().to_owned();
            wake.error = Some(tail(&of_provider.or(wake.error.take()).unwrap_or_else(of_program)));
        }
        dialogue.amend(&mut wake);
        // Asked again, because amending can take back what the log showed.
        let has_worked = dialogue.has_worked(&wake);
        self.settle_silences(&mut wake, &facts, at_deadline);
        let is_in_good_order = matches!(wake.outcome, WakeOutcome::Completed | WakeOutcome::Idle);
        // A request that the program gave up during a suspension may never have been seen.
        let may_lack_one = facts.owes_an_answer(Instant::now()) || wake.mishaps.contains(&Mishap::Suspension);
        wake.lacks_an_answer = is_in_good_order && may_lack_one && !dialogue.insists_on_answers();

        // The watch must take in every wake, though only one that failed can park the trial.
        let reason = self.reason_to_park(&facts, began);
        let parking = if wake.outcome == WakeOutcome::Failed { reason } else { None };
        if parking.is_some() {
            wake.outcome = WakeOutcome::Interrupted;
        }
        if parking.is_some() || wake.is_excused() {
            wake.cut_short_at(clock.spent().as_secs_f64());
        }
        self.note_remarks(&wake);
        journal.observe_wake(&wake);
        if let Some(halt) = parking {
            self.save(&wake, None)?;
            return Err(halt.into());
        }
        Ok(EndedWake { wake, has_worked, bound: limit.bound, wait_left: facts.wait_left() })
    }

    /// A silence that ended the wake is given back. Any other is charged, or an agent could gain time by hanging up.
    fn settle_silences(&self, wake: &mut Wake, facts: &Facts, at_deadline: Option<Duration>) {
        let now = Instant::now();
        if wake.is_excused()
            && let Some(last) = facts.silences(now).pop()
        {
            self.work.journal.observe_time_lost_to_provider(last);
            return;
        }
        let in_vain = at_deadline.unwrap_or_else(|| facts.waited_in_vain(now));
        wake.waited_in_vain_sec = Some(in_vain.as_secs_f64()).filter(|&seconds| seconds > 0.0);
    }

    /// After a wake that began at `began`.
    fn reason_to_park(&self, facts: &Facts, began: Instant) -> Option<Halt> {
        let lasting = reason_to_park(self.work, self.model, facts);
        let watch = &mut self.work.streaks.lock().unwrap().provider;
        watch.add_wake(facts, began);
        lasting.or_else(|| watch.turning_down(facts, &self.model.provider.leases).map(Halt::ParkTrial))
    }

    fn note_remarks(&self, wake: &Wake) {
        let journal = self.work.journal;
        if wake.was_refused() {
            let reason = wake.error.as_deref().unwrap_or_default();
            journal.note(format!("the provider refused the text of wake {}: {reason}", wake.id));
        }
        if wake.unmetered.requests > 0 {
            journal.note(UNMETERED.to_owned());
        }
    }
}

fn copy_facts(wake: &mut Wake, facts: &Facts) {
    wake.span = wake.span.ended();
    wake.requests = facts.requests;
    wake.answered = facts.answered;
    wake.tool_calls = facts.tool_calls;
    wake.set_spend(facts.spend);
    wake.refusal = facts.refusal;
    wake.mishaps = facts.mishaps();
    wake.provider_failure = facts.failure.as_ref().map(|failure| failure.class);
}

fn outcome(exit: &Exit, facts: &Facts, has_worked: bool, deadline_has_passed: bool) -> WakeOutcome {
    match exit {
        // A program may take some responses for answers that are none.
        Exit::Status { code: 0 } if facts.failure.is_some() && !deadline_has_passed => WakeOutcome::Failed,
        Exit::Status { code: 0 } if has_worked => WakeOutcome::Completed,
        Exit::Status { code: 0 } if facts.answered > 0 => WakeOutcome::Idle,
        // The token dies at the deadline too, and the program may notice that first.
        _ if deadline_has_passed => WakeOutcome::TimedOut,
        _ => WakeOutcome::Failed,
    }
}
