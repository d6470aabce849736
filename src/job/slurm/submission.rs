//! Puts trials into Slurm's queue, held: as many as the site takes, and a small job that submits the rest after them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use tokio::process::Command;

use super::flags::SbatchFlags;
use super::limits::{Limits, may_be_about_submitted_jobs};
use super::needs::Needs;
use crate::config::var;
use crate::error::Result;
use crate::job::Request;
use crate::job::queue::{Queued, command, run};

const FOLDER: &str = "slurm";
const SCRIPT_FILE: &str = "element.sh";
/// Everything else reaches a job as its arguments.
const SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";
const MINUTES_TO_SUBMIT: u64 = 15;

/// What Slurm's jobs run. Each command is followed by `--first=PLACE` and the job's folder.
pub struct Commands {
    pub element: Vec<OsString>,
    /// Submits the trials from that place of the plan on.
    pub rest: Vec<OsString>,
}

pub struct Submission<'a> {
    pub request: &'a Request,
    pub name: String,
    pub commands: &'a Commands,
    pub flags: SbatchFlags<'a>,
    pub limits: Limits,
    /// By the trial's place in the plan.
    pub trials: &'a BTreeMap<usize, Needs>,
    /// The ID of a job that the first array waits for.
    pub after: Option<String>,
    pub queued: Queued,
}

impl Submission<'_> {
    /// Returns how many trials are in the queue. After a failure, `queued` has what must be taken out again.
    pub async fn hold(&mut self) -> Result<usize> {
        let folder = self.request.dir.0.join(FOLDER);
        fs_err::create_dir_all(&folder)?;
        fs_err::write(folder.join(SCRIPT_FILE), SCRIPT)?;
        let places = Vec::from_iter(self.trials.keys().copied());
        // The limit depends on the account, the QOS and what else is queued, so only sbatch can tell it.
        let mut count = places.len();
        loop {
            match self.hold_these(&places[..count], places.get(count).copied()).await {
                Ok(()) => return Ok(count),
                Err(refusal) if !may_be_about_submitted_jobs(&refusal) => return Err(refusal),
                Err(refusal) if count == 1 => {
                    let hint = "the site's limits must leave room for 3 more jobs, and --sbatch can ask for less time or another QOS";
                    return Err(refusal.hint(hint));
                }
                Err(_) => self.queued.cancel().await?,
            }
            count = count * 3 / 4;
        }
    }

    /// `None` if any trial has no limit.
    pub fn longest_minutes(&self) -> Option<u64> {
        self.trials.values().map(|needs| needs.minutes).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn minutes_of_array(&self) -> Option<u64> {
        self.longest_minutes().map(|longest| self.within_limit(longest))
    }

    fn within_limit(&self, minutes: u64) -> u64 {
        self.limits.minutes.map_or(minutes, |most| minutes.min(most))
    }

    /// `rest` is the place of the first trial that is left for later.
    async fn hold_these(&mut self, places: &[usize], rest: Option<usize>) -> Result<()> {
        // An element's number must be below the limit too, so each array takes one stretch of the plan.
        let size = self.limits.array_size;
        let stretches = Vec::from_iter(places.chunk_by(|one, next| one / size == next / size));
        for stretch in &stretches {
            let mut sbatch = self.sbatch("%A_%a.log", self.minutes_of_array());
            sbatch.arg(format!("--array={}%{}", elements(stretch, size), self.request.schedule.concurrency));
            self.submit(sbatch, &self.commands.element, stretch[0] / size * size).await?;
        }
        if let Some(rest) = rest {
            let sbatch = self.sbatch("%j.log", Some(self.within_limit(MINUTES_TO_SUBMIT)));
            self.submit(sbatch, &self.commands.rest, rest).await?;
        }
        for (array, stretch) in self.queued.ids.iter().zip(stretches) {
            self.resize(array, stretch).await?;
        }
        Ok(())
    }

    /// Each job waits for the whole of the one before, so that `-n` limits all of them together.
    fn sbatch(&self, log: &str, minutes: Option<u64>) -> Command {
        let folder = self.request.dir.0.join(FOLDER);
        let before = self.queued.ids.last().or(self.after.as_ref());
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
            .arg(format!("--output={}/{log}", folder.to_string_lossy().replace('%', "%%")))
            .args(minutes.filter(|_| self.flags.time().is_none()).map(|minutes| format!("--time={minutes}")))
            .args(self.flags.0)
            .args(self.queued.cluster.iter().map(|cluster| format!("--clusters={cluster}")))
            .args(before.map(|job| format!("--dependency=afterany:{job}")))
            .arg(format!("--job-name={}", self.name));
        sbatch
    }

    async fn submit(&mut self, mut sbatch: Command, command: &[OsString], first: usize) -> Result<()> {
        let Request { dir, host, .. } = self.request;
        sbatch
            .arg(dir.0.join(FOLDER).join(SCRIPT_FILE))
            .args(command)
            .arg(format!("--first={first}"))
            .arg(&dir.0)
            .envs(host.base_url.iter().map(|url| (var::OPENAI_BASE_URL, url)))
            .envs(host.anthropic_base_url.iter().map(|url| (var::ANTHROPIC_BASE_URL, url)));
        // A site's wrapper may print a notice first.
        self.queued.add(run(&mut sbatch).await?.trim().lines().last().unwrap_or_default());
        Ok(())
    }

    async fn resize(&self, array: &str, places: &[usize]) -> Result<()> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for place in places {
            groups.entry(self.trials[place].settings(self.flags, self.minutes_of_array())).or_default().push(*place);
        }
        for (settings, group) in groups.iter().filter(|(settings, _)| !settings.is_empty()) {
            let elements = format!("JobId={array}_[{}]", elements(group, self.limits.array_size));
            run(command("scontrol", self.queued.cluster.as_deref()).args(["update", &elements]).args(settings)).await?;
        }
        Ok(())
    }
}

fn elements(places: &[usize], array_size: usize) -> String {
    Vec::from_iter(places.iter().map(|place| (place % array_size).to_string())).join(",")
}
