//! Hands a job to Slurm as an array with an element for each unfinished trial, or as several if Slurm's are too small.

mod flags;
mod limits;
mod needs;
mod submission;

use std::collections::BTreeMap;

use tokio::process::Command;

pub use self::flags::SbatchFlags;
use self::limits::Limits;
use self::needs::Needs;
pub use self::submission::Commands;
use self::submission::Submission;
use super::Request;
use super::claim::Claim;
use super::held::Held;
use super::ledger::Ledger;
use super::plan::subject;
use super::queue::{Queued, command, name, run};
use crate::error::{Error, Result};
use crate::record::{Event, EventKind, JobPlan};

pub struct Submitted {
    /// In the order in which they run. If trials are left for later, the last is the job that submits them.
    pub ids: Vec<String>,
    pub cluster: Option<String>,
    pub trials: usize,
    pub left_for_later: usize,
    pub warning: Option<String>,
}

/// `None` when every trial has its result.
pub async fn submit(mut request: Request, commands: &Commands, flags: SbatchFlags<'_>) -> Result<Option<Submitted>> {
    run(Command::new("sbatch").arg("--version")).await?;
    let claim = request.claim().await?;
    claim.write(&request)?;
    let Claim { mut plan, resumed, locks, held, .. } = claim;
    let dir = &request.dir;
    let ledger = Ledger::read(dir, &plan)?;
    ledger.tally.write(dir, &plan, 0)?;
    let trials = due(&request, &plan, &ledger, &held);
    if trials.is_empty() {
        return Ok(None);
    }
    let submission = Submission {
        request: &request,
        name: name(&plan),
        commands,
        flags,
        limits: Limits::ask(flags, None).await?,
        trials: &trials,
        after: None,
        queued: Queued::default(),
    };
    let record = |queued: &Queued| {
        plan.slurm_array = Some(queued.to_string());
        dir.write_plan(&plan)?;
        Event::now(None, EventKind::JobStarted { resumed }).append_to(&dir.events_path());
        drop(locks);
        Ok(())
    };
    hold_and_release(submission, record).await.map(Some)
}

/// Submits the trials from `first` on, for which the queue had no room. It runs as the last of Slurm's jobs, so the
/// queue keeps other runners away.
pub async fn submit_rest(
    mut request: Request,
    first: usize,
    commands: &Commands,
    flags: SbatchFlags<'_>,
) -> Result<Option<Submitted>> {
    let plan = request.dir.required_plan()?;
    request.schedule = plan.schedule.clone();
    let dir = &request.dir;
    let held = request.held(&plan, &request.fingerprints()?);
    let trials = due(&request, &plan, &Ledger::read(dir, &plan)?, &held).split_off(&first);
    if trials.is_empty() {
        return Ok(None);
    }
    let Queued { mut ids, cluster } = Queued::of(&plan);
    let submission = Submission {
        request: &request,
        name: name(&plan),
        commands,
        flags,
        limits: Limits::ask(flags, cluster.as_deref()).await?,
        trials: &trials,
        after: ids.pop(),
        queued: Queued { ids: Vec::new(), cluster },
    };
    let record = |queued: &Queued| {
        let _turn = dir.take_turn()?;
        dir.write_plan(&JobPlan { slurm_array: Some(queued.to_string()), ..dir.required_plan()? })
    };
    hold_and_release(submission, record).await.map(Some)
}

/// By their places in the plan.
fn due(request: &Request, plan: &JobPlan, ledger: &Ledger, held: &Held) -> BTreeMap<usize, Needs> {
    let is_due = |name: &String| !ledger.finished.contains(name) && !held.trials.contains_key(name);
    let mut trials = BTreeMap::new();
    for (place, planned) in plan.trials.iter().enumerate().filter(|(_, it)| is_due(&it.name)) {
        let (task, arm) = subject(&request.experiment, &request.tasks, planned);
        trials.insert(place, Needs::of(&request.experiment, arm, task));
    }
    trials
}

/// Nothing runs before `record` has noted it, and a failure leaves nothing in the queue.
async fn hold_and_release(
    mut submission: Submission<'_>,
    record: impl FnOnce(&Queued) -> Result<()>,
) -> Result<Submitted> {
    let release = async {
        let trials = submission.hold().await?;
        let Queued { ids, cluster } = &submission.queued;
        record(&submission.queued)?;
        if !submission.flags.holds() {
            run(command("scontrol", cluster.as_deref()).args(["release", &ids.join(",")])).await?;
        }
        Ok(trials)
    };
    let trials = match release.await {
        Ok(trials) => trials,
        Err(error) => {
            let _ = submission.queued.cancel().await;
            return Err(error);
        }
    };
    let times = submission.longest_minutes().zip(submission.limits.minutes);
    let warning = times.filter(|(needed, given)| needed > given).map(|(needed, given)| {
        format!("a trial may need {needed} minutes, and gets {given}; one that is cut off is parked for a resume")
    });
    let Queued { ids, cluster } = submission.queued;
    Ok(Submitted { ids, cluster, trials, left_for_later: submission.trials.len() - trials, warning })
}

/// Fails in an element whose trial would take GPUs that Slurm has not given it.
pub fn require_gpus(request: &Request, index: usize, plan: &JobPlan) -> Result<()> {
    let Some(planned) = plan.trials.get(index) else { return Ok(()) };
    let task = request.tasks.iter().find(|task| task.dir_name == planned.task);
    let wanted = task.map_or(0, |task| request.experiment.limits(&task.environment).gpus as usize);
    if request.host.gpu_ids.len() >= wanted {
        return Ok(());
    }
    Err(Error::failed(format!("the task {} has `gpus = {wanted}`, and SLURM_JOB_GPUS names fewer", planned.task))
        .hint("the cluster's gres.conf must give each GPU its `File`"))
}

/// Parks the job: its waiting trials would only meet the same fault.
pub async fn cancel_waiting(plan: &JobPlan) -> Result<()> {
    let mut scancel = command("scancel", Queued::of(plan).cluster.as_deref());
    run(scancel.args(["--state=PENDING", &format!("--name={}", name(plan))])).await.map(drop)
}
