//! Hands a job to Slurm as one array, with an element for each unfinished trial.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use tokio::process::Command;

use super::Request;
use super::claim::Claim;
use super::harbor_files::write_job_files;
use super::ledger::Ledger;
use super::plan::{budget, subject};
use super::queue::{name, run};
use crate::config::{Arm, Experiment, var};
use crate::error::{Error, Result};
use crate::record::{Event, EventKind, JobPlan, write_json};
use crate::task::Task;

/// Everything else reaches an element as its arguments.
const SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";
/// For assembling the runtime on a new node, and for collecting the trial's files.
const SPARE_TIME: Duration = Duration::from_secs(15 * 60);
/// An interim run that overruns the budget, the final run, and its retry.
const VERIFIER_RUNS: u32 = 3;

pub struct Submitted {
    pub array: String,
    pub trials: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Needs {
    cpus: u64,
    memory_mb: Option<u64>,
    /// `None` when the agent has no limit.
    minutes: Option<u64>,
}

/// Each element runs `command`, followed by the job's folder. `None` when every trial has its result.
pub async fn submit(mut request: Request, command: &[OsString], sbatch_flags: &[String]) -> Result<Option<Submitted>> {
    run(Command::new("sbatch").arg("--version")).await?;
    let Claim { mut plan, resumed, locks, held, .. } = request.claim().await?;
    let Request { dir, experiment, schedule, host, tasks, .. } = &request;
    let ledger = Ledger::read(dir, &plan, experiment)?;
    let is_due = |name: &String| !ledger.finished.contains(name) && !held.trials.contains_key(name);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, planned) in plan.trials.iter().enumerate().filter(|(_, it)| is_due(&it.name)) {
        let (task, arm) = subject(experiment, tasks, planned);
        groups.entry(Needs::of(experiment, arm, task)?).or_default().push(index);
    }
    write_json(&dir.plan_path(), &plan)?;
    write_job_files(dir, &plan, experiment, schedule, tasks)?;
    ledger.tally.write(dir, &plan, 0)?;
    let mut indices = Vec::from_iter(groups.values().flatten().copied());
    if indices.is_empty() {
        return Ok(None);
    }
    indices.sort();

    let folder = dir.0.join("slurm");
    fs_err::create_dir_all(&folder)?;
    fs_err::write(folder.join("element.sh"), SCRIPT)?;
    // Users may lower a time limit but not raise it, so the array starts with the longest.
    let longest =
        groups.keys().map(|needs| needs.minutes).collect::<Option<Vec<_>>>().and_then(|it| it.into_iter().max());
    let mut sbatch = Command::new("sbatch");
    sbatch
        .args(["--parsable", "--hold", "--requeue", "--nodes=1", "--ntasks=1", "--export=ALL", "--open-mode=append"])
        .arg(format!("--output={}/%A_%a.log", folder.to_string_lossy().replace('%', "%%")))
        .args(longest.map(|minutes| format!("--time={minutes}")))
        .args(sbatch_flags)
        .args([format!("--job-name={}", name(&plan)), format!("--array={}%{}", list(&indices), schedule.concurrency)])
        .arg(folder.join("element.sh"))
        .args(command)
        .arg(&dir.0)
        .envs(host.base_url.iter().map(|url| (var::OPENAI_BASE_URL, url)))
        .envs(host.anthropic_base_url.iter().map(|url| (var::ANTHROPIC_BASE_URL, url)));
    let array = run(&mut sbatch).await?.split(';').next().unwrap_or_default().trim().to_owned();

    let release = async {
        for (needs, indices) in &groups {
            let elements = format!("JobId={array}_[{}]", list(indices));
            run(Command::new("scontrol").args(["update", &elements]).args(needs.settings(longest.is_some()))).await?;
        }
        plan.slurm_array = Some(array.clone());
        write_json(&dir.plan_path(), &plan)?;
        Event::now(None, EventKind::JobStarted { resumed }).append_to(&dir.events_path());
        drop(locks);
        run(Command::new("scontrol").args(["release", &array])).await
    };
    if let Err(error) = release.await {
        let _ = run(Command::new("scancel").arg(&array)).await;
        return Err(error);
    }
    Ok(Some(Submitted { array, trials: indices.len() }))
}

/// Parks the job: its waiting trials would only meet the same fault.
pub async fn cancel_waiting(plan: &JobPlan) -> Result<()> {
    run(Command::new("scancel").args(["--state=PENDING", &format!("--name={}", name(plan))])).await.map(drop)
}

impl Needs {
    fn of(experiment: &Experiment, arm: &Arm, task: &Task) -> Result<Self> {
        let limits = experiment.limits(&task.environment);
        if limits.gpus > 0 {
            return Err(Error::input(format!(
                "the task {} needs a GPU, and Docker would not keep to Slurm's choice",
                task.dir_name
            ))
            .hint("leave it out with -x, or spread the job with --shard"));
        }
        let grading = task.steps.iter().map(|step| experiment.verifier_timeout(step).saturating_mul(VERIFIER_RUNS));
        let around = [experiment.build_timeout(task).saturating_mul(2), experiment.setup_timeout(arm), SPARE_TIME];
        let time = grading.chain(around).try_fold(budget(experiment, arm, task), Duration::checked_add);
        Ok(Self {
            cpus: limits.cpus.map_or(1, |cpus| cpus.ceil() as u64),
            memory_mb: limits.memory_mb,
            minutes: time.map(|time| time.as_secs().div_ceil(60)),
        })
    }

    fn settings(self, with_time: bool) -> Vec<String> {
        let cpus = ["CPUsPerTask", "MinCPUsNode", "NumCPUs"].map(|key| (key, Some(self.cpus)));
        let others = [("MinMemoryNode", self.memory_mb), ("TimeLimit", self.minutes.filter(|_| with_time))];
        cpus.into_iter().chain(others).filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect()
    }
}

fn list(indices: &[usize]) -> String {
    Vec::from_iter(indices.iter().map(usize::to_string)).join(",")
}
