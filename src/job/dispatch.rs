//! Runs a job's trials, as many at once as are admitted, until all have a result or the job is parked.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

use super::Job;
use super::admission::{check_disk, has_room};
use super::open::add_to_shared_plan;
use super::plan::subject;
use crate::config::{Caps, Limits};
use crate::engine::{JOB_LABEL, Labelled, Labels, Object, TRIAL_LABEL};
use crate::error::{Error, Result};
use crate::record::{Event, EventKind, JobPlan, TrialResult, write_json};
use crate::trial::{Trial, TrialFiles, Unfinished};

const SAVE: Duration = Duration::from_secs(1);
/// Wardens freeze their agents without our help, so a silent engine need not hold up a parking.
const PARKING: Duration = Duration::from_secs(8);

/// So many trials that meet a fault, with none finishing in between, show that it is not theirs alone.
const MAX_HELD_IN_A_ROW: usize = 3;

pub enum Ending {
    /// Every trial of this runner's has a result, and this many have no valid reward.
    Finished {
        failed: usize,
    },
    Interrupted,
    /// By what any trial would meet.
    Parked(Error),
    /// Single trials are left without a result.
    Held(Error),
}

struct Dispatch {
    job: Job,
    /// Indices into the plan's trials.
    queue: VecDeque<usize>,
    trials: JoinSet<Result<TrialResult, Unfinished>>,
    running: HashMap<Id, (usize, Limits)>,
    /// Cancelled by a signal, or when a trial meets what every trial would.
    stop: CancellationToken,
    parked: Option<Error>,
    /// Why single trials are left without a result.
    held: Vec<Error>,
    /// How many trials that this runner began were left so since the last one finished.
    held_in_a_row: usize,
    docker_dir: PathBuf,
    display: UnboundedSender<Event>,
    is_saved: bool,
}

impl Job {
    /// Every event goes to `events.jsonl` and then to `display`.
    pub async fn run(self, signal: &CancellationToken, display: UnboundedSender<Event>) -> Result<Ending> {
        let (trials, ledger) = (&self.plan.trials, &self.ledger);
        let is_due = |name: &String| self.owns(name) && !ledger.finished.contains(name);
        let mut queue = Vec::from_iter((0..trials.len()).filter(|&index| is_due(&trials[index].name)));
        queue.sort_by_key(|&index| !ledger.begun.contains(&trials[index].name));
        let dispatch = Dispatch {
            docker_dir: self.setting.site.engine.capacity().await?.data_dir,
            job: self,
            queue: queue.into(),
            trials: JoinSet::new(),
            running: HashMap::new(),
            stop: signal.child_token(),
            parked: None,
            held: Vec::new(),
            held_in_a_row: 0,
            display,
            is_saved: false,
        };
        dispatch.run().await
    }
}

impl Dispatch {
    async fn run(mut self) -> Result<Ending> {
        self.announce(EventKind::JobStarted { resumed: self.job.resumed });
        let stop = self.stop.clone();
        let mut give_up = std::pin::pin!(async {
            stop.cancelled().await;
            tokio::time::sleep(PARKING).await;
        });
        let mut save = tokio::time::interval(SAVE);
        let obstacle = loop {
            let obstacle = self.start_trials().err();
            if self.trials.is_empty() {
                break obstacle;
            }
            tokio::select! {
                biased;
                Some(event) = self.job.events.recv() => self.pass_on(event),
                Some(joined) = self.trials.join_next_with_id() => match joined {
                    Ok((id, outcome)) => self.settle(id, outcome),
                    Err(panic) => self.settle(panic.id(), Err(Unfinished::Held(panic.into()))),
                },
                _ = save.tick() => {
                    if self.job.setting.schedule.job_caps != Caps::default() {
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
        let ending = self.ending(obstacle);
        match &ending {
            Ending::Finished { .. } if !self.job.ledger.is_complete(&self.job.plan) => {}
            Ending::Finished { .. } => self.announce(EventKind::JobFinished),
            Ending::Interrupted => self.announce(EventKind::JobParked { reason: "interrupted".to_owned() }),
            Ending::Parked(error) | Ending::Held(error) => {
                self.announce(EventKind::JobParked { reason: error.to_string() })
            }
        }
        if !self.stop.is_cancelled() {
            saved?;
            self.sweep().await?;
        }
        Ok(ending)
    }

    /// Starts trials in the plan's order. An error is what keeps the next one from starting, and may pass.
    fn start_trials(&mut self) -> Result<()> {
        self.job.provider_fault.clone().map_or(Ok(()), Err)?;
        while let Some(&index) = self.queue.front().filter(|_| !self.stop.is_cancelled()) {
            let Job { setting, plan, tasks, ledger, .. } = &self.job;
            let planned = &plan.trials[index];
            let limits = setting.experiment.limits(&subject(&setting.experiment, tasks, planned).0.environment);
            if !has_room(&setting.schedule, &Vec::from_iter(self.running.values().map(|(_, limits)| *limits)), limits) {
                break;
            }
            if let Some(latest) = self.held.last().filter(|_| self.held_in_a_row >= MAX_HELD_IN_A_ROW) {
                return Err(latest.clone().context(format!("{MAX_HELD_IN_A_ROW} trials in a row were parked")));
            }
            if !ledger.begun.contains(&planned.name) {
                check_disk(&[&setting.job_dir.0, &self.docker_dir], setting.schedule.min_free_disk_mb)?;
                setting.model.as_ref().map_or(Ok(()), |model| model.job_meter.check()).map_err(|_| {
                    Error::failed("the job has reached its cap on tokens or cost").hint("resume it with a higher cap")
                })?;
            }
            let (setting, plan, tasks, stop) = (setting.clone(), plan.clone(), tasks.clone(), self.stop.clone());
            let trial = self.trials.spawn(async move {
                let planned = &plan.trials[index];
                let (task, arm) = subject(&setting.experiment, &tasks, planned);
                let files = TrialFiles::new(&setting.job_dir, &plan, planned, &setting.experiment, arm, task);
                Trial::open(&setting, &planned.name, task, arm)?.run(&files, &stop).await
            });
            self.running.insert(trial.id(), (index, limits));
            self.queue.pop_front();
            self.is_saved = false;
        }
        Ok(())
    }

    fn settle(&mut self, id: Id, outcome: Result<TrialResult, Unfinished>) {
        let (index, _) = self.running.remove(&id).expect("every trial that runs is listed");
        let name = self.job.plan.trials[index].name.clone();
        self.is_saved = false;
        match outcome {
            Ok(result) => {
                self.held_in_a_row = 0;
                self.job.ledger.add(&result);
            }
            Err(Unfinished::Interrupted) => {}
            Err(Unfinished::Parked(error)) => {
                self.parked.get_or_insert(error);
                self.stop.cancel();
            }
            Err(Unfinished::Held(error)) => {
                // One that an earlier runner left is no news, and must not keep the others from ever starting.
                self.held_in_a_row += usize::from(!self.job.ledger.started.contains(&name));
                let text = format!("is left for a resume: {error}");
                self.pass_on(Event::now(Some(name.clone()), EventKind::Note { text }));
                self.held.push(error.context(format!("the trial {name} has no result")));
            }
        }
    }

    fn ending(&mut self, obstacle: Option<Error>) -> Ending {
        let job = &self.job;
        if job.plan.trials.iter().all(|it| !job.owns(&it.name) || job.ledger.finished.contains(&it.name)) {
            return Ending::Finished { failed: job.ledger.failed.iter().filter(|name| job.owns(name)).count() };
        }
        let is_signalled = self.stop.is_cancelled() && self.parked.is_none();
        let ending =
            self.parked.take().or(obstacle).map(Ending::Parked).or(self.held.drain(..).next().map(Ending::Held));
        ending.filter(|_| !is_signalled).unwrap_or(Ending::Interrupted)
    }

    /// Under Slurm, what the other trials spend counts against the job's caps here too.
    fn follow_other_runners(&mut self) {
        let Job { setting, plan, ledger, only_trial: Some(own), .. } = &mut self.job else { return };
        let spent = ledger.catch_up(&setting.job_dir, plan, own);
        setting.model.iter().for_each(|model| model.job_meter.add(spent));
    }

    /// Both files can be derived from the trials' own, so a runner that dies before this loses nothing.
    fn save(&mut self) -> Result<()> {
        let (setting, is_shared) = (self.job.setting.clone(), self.job.only_trial.is_some());
        let (dir, images) = (&setting.job_dir, setting.images.recorded());
        if images != self.job.plan.images {
            let newer = JobPlan { images, ..JobPlan::clone(&self.job.plan) };
            if is_shared { add_to_shared_plan(dir, &newer) } else { write_json(&dir.plan_path(), &newer) }?;
            self.job.plan = newer.into();
        }
        let _turn = is_shared.then(|| dir.take_turn()).transpose()?;
        self.follow_other_runners();
        self.job.ledger.tally.write(dir, &self.job.plan, self.running.len())
    }

    /// Removes what a killed runner left of its chores, and of trials that have their result.
    async fn sweep(&self) -> Result<()> {
        let engine = &self.job.setting.site.engine;
        let all = engine.labelled(&Labels::from([(JOB_LABEL.to_owned(), self.job.plan.id.to_string())])).await?;
        let is_finished = |object: &Object| {
            object.labels.get(TRIAL_LABEL).is_some_and(|it| self.job.owns(it) && self.job.ledger.finished.contains(it))
        };
        let [containers, networks, volumes] = [all.containers, all.networks, all.volumes]
            .map(|objects| objects.into_iter().filter(is_finished).collect());
        engine.remove_all(&Labelled { containers, networks, volumes }).await?;
        // These belong to no job, and another runner may be removing them too.
        let _ = engine.remove_all(&engine.abandoned_tool_containers().await?).await;
        Ok(())
    }

    fn announce(&mut self, kind: EventKind) {
        self.pass_on(Event::now(self.job.only_trial.clone(), kind));
    }

    fn pass_on(&mut self, event: Event) {
        // A trial has its images by the time that its stage changes.
        self.is_saved &= !matches!(event.kind, EventKind::StageChanged { .. });
        event.append_to(&self.job.dir().events_path());
        let _ = self.display.send(event);
    }
}
