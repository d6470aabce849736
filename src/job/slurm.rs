//! Hands a job to Slurm as an array with an element for each unfinished trial, or as several if Slurm's are too small.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use tokio::process::Command;

use super::Request;
use super::claim::Claim;
use super::ledger::Ledger;
use super::plan::{budget, subject};
use super::queue::{name, run};
use crate::config::{Arm, Experiment, var};
use crate::error::{Error, Result};
use crate::record::{Event, EventKind, JobPlan};
use crate::task::Task;

const FOLDER: &str = "slurm";
const SCRIPT_FILE: &str = "element.sh";
/// Everything else reaches an element as its arguments.
const SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";
/// For assembling the runtime on a new node, and for collecting the trial's files.
const SPARE_TIME: Duration = Duration::from_secs(15 * 60);
/// An interim run that overruns the budget, the final run, and its retry.
const VERIFIER_RUNS: u32 = 3;

pub struct Submitted {
    /// Their IDs, in the order in which they run.
    pub arrays: Vec<String>,
    pub trials: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Needs {
    cpus: u64,
    memory_mb: Option<u64>,
    gpus: u32,
    /// `None` when the agent has no limit.
    minutes: Option<u64>,
}

/// Each element runs `command`, followed by the job's folder. `None` when every trial has its result.
pub async fn submit(mut request: Request, command: &[OsString], sbatch_flags: &[String]) -> Result<Option<Submitted>> {
    run(Command::new("sbatch").arg("--version")).await?;
    let claim = request.claim().await?;
    claim.write(&request)?;
    let Claim { mut plan, resumed, locks, held, .. } = claim;
    let Request { dir, experiment, tasks, .. } = &request;
    let ledger = Ledger::read(dir, &plan)?;
    let is_due = |name: &String| !ledger.finished.contains(name) && !held.trials.contains_key(name);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, planned) in plan.trials.iter().enumerate().filter(|(_, it)| is_due(&it.name)) {
        let (task, arm) = subject(experiment, tasks, planned);
        groups.entry(Needs::of(experiment, arm, task)?).or_default().push(index);
    }
    ledger.tally.write(dir, &plan, 0)?;
    let mut indices = Vec::from_iter(groups.values().flatten().copied());
    if indices.is_empty() {
        return Ok(None);
    }
    indices.sort();

    let folder = dir.0.join(FOLDER);
    fs_err::create_dir_all(&folder)?;
    fs_err::write(folder.join(SCRIPT_FILE), SCRIPT)?;
    let submission = Submission { request: &request, name: name(&plan), command, sbatch_flags, groups: &groups };
    let mut arrays = Vec::new();
    let release = async {
        // An element's number must be below the limit too, so each array takes one stretch of the plan.
        let size = max_array_size().await?;
        for stretch in indices.chunk_by(|one, next| one / size == next / size) {
            let first = stretch[0] / size * size;
            arrays.push(submission.hold(stretch, first, arrays.last()).await?);
            submission.resize(&arrays[arrays.len() - 1], stretch, first).await?;
        }
        plan.slurm_array = Some(arrays.join(" "));
        dir.write_plan(&plan)?;
        Event::now(None, EventKind::JobStarted { resumed }).append_to(&dir.events_path());
        drop(locks);
        run(Command::new("scontrol").args(["release", &arrays.join(",")])).await
    };
    if let Err(error) = release.await {
        let _ = run(Command::new("scancel").args(&arrays)).await;
        return Err(error);
    }
    Ok(Some(Submitted { arrays, trials: indices.len() }))
}

/// What all of a job's arrays share.
struct Submission<'a> {
    request: &'a Request,
    name: String,
    command: &'a [OsString],
    sbatch_flags: &'a [String],
    /// The trials' places in the plan.
    groups: &'a BTreeMap<Needs, Vec<usize>>,
}

impl Submission<'_> {
    /// Submits an array that is held, and returns its ID. Its element 0 is the trial at `first`. It waits for the whole
    /// array `after`, so that `-n` limits all of them together.
    async fn hold(&self, trials: &[usize], first: usize, after: Option<&String>) -> Result<String> {
        let Request { dir, schedule, host, .. } = self.request;
        let folder = dir.0.join(FOLDER);
        let mut sbatch = Command::new("sbatch");
        sbatch
            .args([
                "--parsable",
                "--hold",
                "--requeue",
                "--nodes=1",
                "--ntasks=1",
                "--export=ALL",
                "--open-mode=append",
            ])
            .arg(format!("--output={}/%A_%a.log", folder.to_string_lossy().replace('%', "%%")))
            .args(self.longest_minutes().map(|minutes| format!("--time={minutes}")))
            .args(self.sbatch_flags)
            .args(after.map(|array| format!("--dependency=afterany:{array}")))
            .arg(format!("--job-name={}", self.name))
            .arg(format!("--array={}%{}", elements(trials, first), schedule.concurrency))
            .arg(folder.join(SCRIPT_FILE))
            .args(self.command)
            .arg(format!("--first={first}"))
            .arg(&dir.0)
            .envs(host.base_url.iter().map(|url| (var::OPENAI_BASE_URL, url)))
            .envs(host.anthropic_base_url.iter().map(|url| (var::ANTHROPIC_BASE_URL, url)));
        Ok(run(&mut sbatch).await?.split(';').next().unwrap_or_default().trim().to_owned())
    }

    async fn resize(&self, array: &str, trials: &[usize], first: usize) -> Result<()> {
        for (needs, group) in self.groups {
            let own = Vec::from_iter(group.iter().copied().filter(|index| trials.binary_search(index).is_ok()));
            if !own.is_empty() {
                let settings = needs.settings(self.longest_minutes().is_some());
                let elements = format!("JobId={array}_[{}]", elements(&own, first));
                run(Command::new("scontrol").args(["update", &elements]).args(settings)).await?;
            }
        }
        Ok(())
    }

    /// Users may lower a time limit but not raise it, so an array starts with this.
    fn longest_minutes(&self) -> Option<u64> {
        self.groups.keys().map(|needs| needs.minutes).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

/// The lower of Slurm's two limits on an array.
async fn max_array_size() -> Result<usize> {
    let config = run(Command::new("scontrol").args(["show", "config"])).await?;
    let limit = |name: &str| {
        let value = config.split_once(name)?.1.trim_start_matches([' ', '=']);
        value.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
    };
    let size = ["MaxArraySize", "max_array_tasks"].into_iter().filter_map(limit).min().filter(|&size| size > 0);
    size.ok_or_else(|| Error::failed("this cluster allows no job arrays").hint("spread the job with --shard"))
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
    run(Command::new("scancel").args(["--state=PENDING", &format!("--name={}", name(plan))])).await.map(drop)
}

impl Needs {
    fn of(experiment: &Experiment, arm: &Arm, task: &Task) -> Result<Self> {
        let limits = experiment.limits(&task.environment);
        let of_verifiers = task.steps.iter().flat_map(|step| &step.verifier.separate);
        let gpus =
            of_verifiers.map(|separate| experiment.limits(&separate.environment).gpus).fold(limits.gpus, u32::max);
        let grading = task.steps.iter().map(|step| experiment.verifier_timeout(step).saturating_mul(VERIFIER_RUNS));
        let around = [experiment.build_timeout(task).saturating_mul(2), experiment.setup_timeout(arm), SPARE_TIME];
        let time = grading.chain(around).try_fold(budget(experiment, arm, task), Duration::checked_add);
        Ok(Self {
            cpus: limits.cpus.map_or(1, |cpus| cpus.ceil() as u64),
            memory_mb: limits.memory_mb,
            gpus,
            minutes: time.map(|time| time.as_secs().div_ceil(60)),
        })
    }

    fn settings(self, with_time: bool) -> Vec<String> {
        let cpus = ["CPUsPerTask", "MinCPUsNode", "NumCPUs"].map(|key| (key, Some(self.cpus)));
        let others = [("MinMemoryNode", self.memory_mb), ("TimeLimit", self.minutes.filter(|_| with_time))];
        let numbers = cpus.into_iter().chain(others).filter_map(|(key, value)| Some(format!("{key}={}", value?)));
        numbers.chain((self.gpus > 0).then(|| format!("Gres=gpu:{}", self.gpus))).collect()
    }
}

fn elements(trials: &[usize], first: usize) -> String {
    Vec::from_iter(trials.iter().map(|index| (index - first).to_string())).join(",")
}
