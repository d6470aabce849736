//! Runs a job's trials, as many at once as there is room for, until all have a result or the job is parked.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

use super::Job;
use super::capacity::has_room;
use super::claim::add_to_shared_plan;
use super::plan::subject;
use crate::config::{Caps, Limits};
use crate::error::{Error, Result};
use crate::record::{Amendment, Event, EventKind, Fate, JobPlan, TrialResult, TrialView, check_disk};
use crate::sandbox::Halt;
use crate::trial::{Trial, TrialFiles};

const SAVE: Duration = Duration::from_secs(1);
/// Wardens freeze their agents without our help, so a silent engine need not hold up a parking.
const PARKING: Duration = Duration::from_secs(8);

/// So many trials that meet a fault, with none finishing in between, show that it is not theirs alone.
const MAX_PARKED_IN_A_ROW: usize = 3;

struct Dispatch {
    job: Job,
    /// Indices into the plan's trials.
    queue: VecDeque<usize>,
    trials: JoinSet<Result<TrialResult, Halt>>,
    running: HashMap<Id, (usize, Limits)>,
    /// Cancelled by a signal, or when a trial meets what every trial would.
    stop: CancellationToken,
    /// Its children, by the arm's name. One is cancelled when a trial meets what all of that arm's would.
    arm_stops: HashMap<String, CancellationToken>,
    reason_to_park: Option<Error>,
    /// Why single trials are left without a result.
    parked_trials: Vec<Error>,
    /// How many trials that this runner began were left so since the last one finished.
    parked_in_a_row: usize,
    display: UnboundedSender<Event>,
    is_saved: bool,
}

impl Job {
    /// Returns the number of trials without a valid reward. Every event goes to `events.jsonl` and then to `display`.
    pub async fn run(self, signal: &CancellationToken, display: UnboundedSender<Event>) -> Result<usize, Halt> {
        let trials = &self.plan.trials;
        let ledger = &self.ledger;
        let is_due =
            |name: &String| self.owns(name) && !ledger.finished.contains(name) && !self.held.contains_key(name);
        let mut queue = Vec::from_iter((0..trials.len()).filter(|&index| is_due(&trials[index].name)));
        queue.sort_by_key(|&index| !ledger.begun.contains(&trials[index].name));
        let dispatch = Dispatch {
            job: self,
            queue: queue.into(),
            trials: JoinSet::new(),
            running: HashMap::new(),
            stop: signal.child_token(),
            arm_stops: HashMap::new(),
            reason_to_park: None,
            parked_trials: Vec::new(),
            parked_in_a_row: 0,
            display,
            is_saved: false,
        };
        dispatch.run().await
    }
}

impl Dispatch {
    async fn run(mut self) -> Result<usize, Halt> {
        self.announce(EventKind::JobStarted { resumed: self.job.resumed });
        for (name, reason) in self.job.held.clone() {
            if self.job.owns(&name) {
                self.leave_for_a_resume(name, reason);
            }
        }
        for (arm, reason) in self.job.held_arms.clone() {
            self.announce_held(&arm, &reason);
        }
        let stop = self.stop.clone();
        let mut give_up = std::pin::pin!(async {
            stop.cancelled().await;
            tokio::time::sleep(PARKING).await;
        });
        let mut save = tokio::time::interval(SAVE);
        let obstacle = loop {
            let obstacle = self.start_trials().await.err();
            if self.trials.is_empty() {
                break obstacle;
            }
            tokio::select! {
                biased;
                Some(event) = self.job.events.recv() => self.pass_on(event),
                Some(joined) = self.trials.join_next_with_id() => match joined {
                    Ok((id, outcome)) => self.settle(id, outcome),
                    Err(panic) => self.settle(panic.id(), Err(Halt::ParkTrial(panic.into()))),
                },
                _ = save.tick() => {
                    if self.job.context.schedule.job_caps != Caps::default() {
                        self.follow_other_runners();
                    }
                    self.is_saved = self.is_saved || self.save().is_ok();
                }
                () = &mut give_up => break None,
            }
        };
        while let Ok(event) = self.job.events.try_recv() {
            self.pass_on(event);
        }
        self.running.clear();
        let saved = self.save();
        let outcome = self.outcome(obstacle);
        match &outcome {
            Ok(_) if self.job.ledger.is_complete(&self.job.plan) => self.announce(EventKind::JobFinished),
            Ok(_) => {}
            Err(halt) => self.announce(EventKind::JobParked { reason: halt.clone().into_error().to_string() }),
        }
        if !self.stop.is_cancelled() {
            saved.map_err(Halt::ParkJob)?;
            self.sweep().await.map_err(Halt::ParkJob)?;
        }
        outcome
    }

    /// Starts trials in the plan's order. An error is what keeps the next one from starting, and may pass.
    async fn start_trials(&mut self) -> Result<()> {
        while let Some(place) = self.queue.iter().position(|&index| self.has_room_in_pool(index))
            && !self.stop.is_cancelled()
        {
            let index = self.queue[place];
            let Job { context, plan, tasks, ledger, .. } = &self.job;
            let planned = &plan.trials[index];
            if self.job.held_arms.contains_key(&planned.arm) {
                self.queue.remove(place);
                continue;
            }
            let limits = context.experiment.limits_of_trial(subject(&context.experiment, tasks, planned).0);
            if !has_room(&context.schedule, &Vec::from_iter(self.running.values().map(|(_, limits)| *limits)), limits) {
                break;
            }
            if let Some(latest) = self.parked_trials.last()
                && self.parked_in_a_row >= MAX_PARKED_IN_A_ROW
            {
                return Err(latest.clone().context(format!("{MAX_PARKED_IN_A_ROW} trials in a row were parked")));
            }
            if !ledger.begun.contains(&planned.name) {
                check_disk(&[&context.job_dir.0], context.schedule.min_free_disk_mb)?;
                context.sandboxes.check_disk(context.schedule.min_free_disk_mb).await?;
                if context.model.as_ref().is_some_and(|model| model.job_meter.check().is_err()) {
                    let error = Error::failed("the job has reached its cap on tokens or cost");
                    return Err(error.hint("resume it with a higher cap"));
                }
            }
            let stop = self.arm_stops.entry(planned.arm.clone()).or_insert_with(|| self.stop.child_token()).clone();
            let context = context.clone();
            let plan = plan.clone();
            let tasks = tasks.clone();
            let trial = self.trials.spawn(async move {
                let planned = &plan.trials[index];
                let (task, arm) = subject(&context.experiment, &tasks, planned);
                let files = TrialFiles::new(&context.job_dir, &plan, planned, &context.experiment, arm, task);
                Trial::open(&context, &planned.name, task, arm)?.run(&files, &stop).await
            });
            self.running.insert(trial.id(), (index, limits));
            self.queue.remove(place);
            self.is_saved = false;
        }
        Ok(())
    }

    /// Whether the `n_concurrent` of the trial's arm lets it start.
    fn has_room_in_pool(&self, index: usize) -> bool {
        let plan = &self.job.plan;
        let arm = plan.arm(&plan.trials[index]);
        let in_pool = self.running.values().filter(|(other, _)| plan.arm(&plan.trials[*other]).shares_pool_with(arm));
        arm.n_concurrent.is_none_or(|most| in_pool.count() < most)
    }

    fn settle(&mut self, id: Id, outcome: Result<TrialResult, Halt>) {
        let (index, _) = self.running.remove(&id).expect("every trial that runs is listed");
        let name = self.job.plan.trials[index].name.clone();
        self.is_saved = false;
        // Under Slurm, what is printed goes into the job's folder too.
        match outcome.map_err(|halt| halt.map_error(|error| self.job.context.secrets.masked_error(error))) {
            Ok(result) => {
                self.parked_in_a_row = 0;
                self.job.ledger.add(&name, &TrialView::of_result(result));
            }
            Err(Halt::Interrupted) => {}
            Err(Halt::ParkJob(error)) => self.park(error),
            Err(Halt::ParkArms(arms, error)) => self.hold(arms, error),
            Err(halt) => {
                // One that an earlier runner left is no news, and must not keep the others from ever starting.
                self.parked_in_a_row += usize::from(!self.job.ledger.started.contains(&name));
                self.leave_for_a_resume(name, halt.into_error());
            }
        }
    }

    fn park(&mut self, error: Error) {
        self.reason_to_park.get_or_insert(error);
        self.stop.cancel();
    }

    /// Parks the arms' trials, and starts no more of them. The other arms go on.
    fn hold(&mut self, arms: Vec<String>, error: Error) {
        let newly_held = Vec::from_iter(arms.into_iter().filter(|arm| !self.job.held_arms.contains_key(arm)));
        self.job.held_arms.extend(newly_held.iter().map(|arm| (arm.clone(), error.clone())));
        for arm in &newly_held {
            if let Some(stop) = self.arm_stops.get(arm) {
                stop.cancel();
            }
            self.announce_held(arm, &error);
        }
        if self.are_all_arms_held() {
            self.park(error);
        }
    }

    fn are_all_arms_held(&self) -> bool {
        self.job.context.experiment.arms.iter().all(|arm| self.job.held_arms.contains_key(&arm.name))
    }

    fn announce_held(&mut self, arm: &str, reason: &Error) {
        if !self.are_all_arms_held() {
            self.announce(EventKind::Note { text: format!("the arm {arm} is left for a resume: {reason}") });
        }
    }

    /// Of the first held arm in which this runner has a trial without a result.
    fn halt_of_held_arm(&self) -> Option<Halt> {
        let job = &self.job;
        let mut waiting =
            job.plan.trials.iter().filter(|it| job.owns(&it.name) && !job.ledger.finished.contains(&it.name));
        let (arm, reason) = waiting.find_map(|trial| job.held_arms.get_key_value(&trial.arm))?;
        if self.are_all_arms_held() {
            return Some(Halt::ParkJob(reason.clone()));
        }
        let reason = reason.clone().context(format!("the arm {arm} has trials without a result"));
        Some(Halt::ParkArms(job.held_arms.keys().cloned().collect(), reason))
    }

    fn leave_for_a_resume(&mut self, name: String, error: Error) {
        let plan = &self.job.plan;
        let label = plan.trials.iter().find(|trial| trial.name == name).map_or(name.clone(), |it| plan.label(it));
        self.pass_on(Event::now(Some(name), EventKind::Note { text: format!("is left for a resume: {error}") }));
        self.parked_trials.push(error.context(format!("the trial {label} has no result")));
    }

    /// The number of this runner's trials that have no valid reward, if all of them have a result.
    fn outcome(&mut self, obstacle: Option<Error>) -> Result<usize, Halt> {
        let job = &self.job;
        if job.plan.trials.iter().all(|it| !job.owns(&it.name) || job.ledger.finished.contains(&it.name)) {
            return Ok(job.ledger.failed.iter().filter(|name| job.owns(name)).count());
        }
        if self.stop.is_cancelled() && self.reason_to_park.is_none() {
            return Err(Halt::Interrupted);
        }
        if let Some(reason) = self.reason_to_park.take().or(obstacle) {
            return Err(Halt::ParkJob(reason));
        }
        let of_trial = self.parked_trials.first().cloned().map(Halt::ParkTrial);
        Err(self.halt_of_held_arm().or(of_trial).unwrap_or(Halt::Interrupted))
    }

    /// Under Slurm, what the other trials spend counts against the job's caps here too.
    fn follow_other_runners(&mut self) {
        let Job { context, plan, ledger, only_trial: Some(own), .. } = &mut self.job else { return };
        let spent = ledger.catch_up(&context.job_dir, plan, own);
        if let Some(model) = &context.model {
            model.job_meter.add(spent);
        }
    }

    /// Both files can be derived from the trials' own, so a runner that dies before this loses nothing.
    fn save(&mut self) -> Result<()> {
        let context = self.job.context.clone();
        let is_shared = self.job.only_trial.is_some();
        let dir = &context.job_dir;
        let images = context.sandboxes.settled_images();
        if images != self.job.plan.images {
            let newer = JobPlan { images, ..JobPlan::clone(&self.job.plan) };
            if is_shared { add_to_shared_plan(dir, &newer) } else { dir.write_plan(&newer) }?;
            self.job.plan = newer.into();
        }
        let _turn = is_shared.then(|| dir.take_turn()).transpose()?;
        self.follow_other_runners();
        self.job.ledger.tally.write(dir, &self.job.plan, self.running.len())
    }

    /// Removes what a killed runner left of trials that have their result, and the containers of dropped ones.
    async fn sweep(&self) -> Result<()> {
        let finished = self.job.ledger.finished.iter().filter(|name| self.job.owns(name));
        let mut finished = Vec::from_iter(finished.map(String::as_str));
        finished.iter().try_for_each(|name| self.job.dir().trial(name).remove_working_files())?;
        let amended = self.job.plan.amendments.iter().flat_map(Amendment::trials);
        finished.extend(amended.filter(|trial| trial.fate == Fate::Dropped).map(|trial| trial.name.as_str()));
        self.job.context.sandboxes.sweep(&finished).await
    }

    fn announce(&mut self, kind: EventKind) {
        self.pass_on(Event::now(self.job.only_trial.clone(), kind));
    }

    fn pass_on(&mut self, event: Event) {
        // A trial has its images by the time that its stage changes.
        self.is_saved &= !matches!(event.kind, EventKind::StageChanged { .. });
        let event = event.masked(&self.job.context.secrets);
        event.append_to(&self.job.dir().events_path());
        let _ = self.display.send(event);
    }
}
