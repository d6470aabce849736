//! Where things are in a job folder.

use std::os::fd::AsRawFd;
use std::path::PathBuf;

use super::disk::{is_one_name, read_json, remove_if_present, write_json, write_json_unsynced};
use super::upgrade::upgrade;
use super::{Exception, JobPlan, Live, PLAN_FORMAT, TrialRecord, TrialResult};
use crate::error::{Context, Error, Kind, OPEN_FOLDER, Result, with_real_paths};

#[derive(Clone, Debug)]
pub struct JobDir(pub PathBuf);

#[derive(Clone, Debug)]
pub struct TrialDir(pub PathBuf);

/// A job's folder, held open so that renaming it takes no file from under a runner.
pub struct OpenJobDir(std::fs::File);

impl OpenJobDir {
    /// It leads there for as long as this lives.
    pub fn dir(&self) -> JobDir {
        JobDir(format!("{OPEN_FOLDER}{}", self.0.as_raw_fd()).into())
    }
}

impl JobDir {
    pub fn hold_open(&self) -> Result<OpenJobDir> {
        Ok(OpenJobDir(fs_err::File::open(&self.0)?.into_file()))
    }

    /// Where it is now, as people and other programs know it.
    pub fn real_path(&self) -> PathBuf {
        self.0.to_str().map_or_else(|| self.0.clone(), |path| with_real_paths(path).into())
    }

    /// What the job keeps of its tasks and its agents.
    pub fn inputs(&self) -> PathBuf {
        self.0.join("inputs")
    }

    pub fn plan_path(&self) -> PathBuf {
        self.current("plan.json")
    }

    pub fn events_path(&self) -> PathBuf {
        self.0.join("events.jsonl")
    }

    pub fn trial(&self, name: &str) -> TrialDir {
        TrialDir(self.current(name))
    }

    /// What an amendment has settled and not yet moved into place. Until then it stands in for what it replaces.
    pub fn amended(&self) -> PathBuf {
        self.0.join(".amended")
    }

    /// In an amendment's draft: the new results of the trials that it rules on, each under its trial's name.
    pub fn ruled_results(&self) -> PathBuf {
        self.0.join(".results")
    }

    fn current(&self, name: &str) -> PathBuf {
        let amended = self.amended().join(name);
        if amended.exists() { amended } else { self.0.join(name) }
    }

    /// `None` in a folder that Harbor wrote.
    pub fn plan(&self) -> Result<Option<JobPlan>> {
        let Some(plan) = read_json::<serde_json::Value>(&self.plan_path())? else { return Ok(None) };
        if plan["format"].as_u64() > Some(PLAN_FORMAT.into()) {
            let message =
                format!("{} has format {}, and this release reads {PLAN_FORMAT}", self.0.display(), plan["format"]);
            return Err(Error::input(message).hint("install a newer lhtb-docker"));
        }
        let read = || -> Result<JobPlan> {
            let plan = upgrade(plan, &self.0)?;
            plan.check()?;
            Ok(plan)
        };
        let plan = read().context(|| format!("cannot read {}", self.plan_path().display()));
        plan.map(Some).map_err(|error| error.with_kind(Kind::Input))
    }

    pub fn write_plan(&self, plan: &JobPlan) -> Result<()> {
        write_json(&self.plan_path(), plan)
    }

    pub fn required_plan(&self) -> Result<JobPlan> {
        self.plan()?.ok_or_else(|| {
            Error::input(format!("{} is not a job of lhtb-docker: it has no plan.json", self.0.display()))
                .hint("name the job's own folder, such as jobs/NAME")
        })
    }
}

impl TrialDir {
    pub fn result_path(&self) -> PathBuf {
        self.0.join("result.json")
    }

    pub fn live_path(&self) -> PathBuf {
        self.0.join("live.json")
    }

    /// If it exists, the user has asked that the agent's time end.
    pub fn stop_path(&self) -> PathBuf {
        self.0.join("stop")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    /// Holds the work as it was before a grading, as the checkpoints of a trial of its own. It goes with the result.
    pub fn restore_point(&self) -> Self {
        Self(self.0.join("restore-point"))
    }

    pub fn interim_artifacts(&self) -> PathBuf {
        self.0.join("interim-artifacts")
    }

    pub fn round_being_taken(&self) -> PathBuf {
        self.0.join("round-being-taken")
    }

    pub fn round_being_graded(&self) -> PathBuf {
        self.0.join("round-being-graded")
    }

    /// Copies of the work that a crash can leave behind, and that are of no use once there is a result.
    pub fn passing_copies(&self) -> [PathBuf; 4] {
        [self.restore_point().0, self.interim_artifacts(), self.round_being_taken(), self.round_being_graded()]
    }

    /// Where the attempts that were started again have left theirs.
    pub fn earlier_checkpoints(&self, record: &TrialRecord) -> impl Iterator<Item = PathBuf> {
        record.earlier_folders().map(|folder| Self(self.0.join(folder)).checkpoints())
    }

    /// Moves those of `paths` that exist into the folder of the attempt `old`. After a crash it can be done again.
    pub fn put_aside(&self, old: &TrialRecord, paths: &[PathBuf]) -> Result<Self> {
        let aside = Self(self.0.join(old.next_attempt_folder()));
        fs_err::create_dir_all(&aside.0)?;
        write_json(&aside.0.join("state.json"), old)?;
        for path in paths.iter().filter(|path| path.exists()) {
            let place = aside.0.join(path.strip_prefix(&self.0)?);
            if !place.exists() {
                fs_err::create_dir_all(place.parent().unwrap_or(&aside.0))?;
                fs_err::rename(path, place)?;
            }
        }
        Ok(aside)
    }

    /// The folder that holds a step's `agent`, `verifier` and `artifacts`.
    pub fn step(&self, name: Option<&str>) -> PathBuf {
        name.map_or_else(|| self.0.clone(), |name| self.0.join("steps").join(one_name(name)))
    }

    /// The folder with a wake's `prompt.txt`, `events.jsonl`, `stderr.txt` and `receipt.json`.
    pub fn wake(&self, step: Option<&str>, id: &str) -> PathBuf {
        self.step(step).join("agent/wakes").join(one_name(id))
    }

    pub fn round_logs(&self, step: Option<&str>, round: &str) -> PathBuf {
        self.step(step).join("rounds").join(round)
    }

    /// What the tests left after a phase.
    pub fn interim_logs(&self, step: Option<&str>, phase: u32) -> PathBuf {
        self.step(step).join(format!("interim_verifier_artifacts/phase-{phase:04}"))
    }

    pub fn result(&self) -> Result<Option<TrialResult>> {
        match self.ruled_result()? {
            Some(result) => Ok(Some(result)),
            None => read_json(&self.result_path()),
        }
    }

    /// The result that a settled ruling has not yet moved into place.
    pub fn ruled_result(&self) -> Result<Option<TrialResult>> {
        let (Some(job), Some(name)) = (self.0.parent(), self.0.file_name()) else { return Ok(None) };
        let settled = JobDir(JobDir(job.to_owned()).amended());
        read_json(&settled.ruled_results().join(name))
    }

    /// Harbor's `exception.txt`, which exists only beside a result that has one.
    pub fn write_exception(&self, exception: Option<&Exception>) -> Result<()> {
        let path = self.0.join("exception.txt");
        match exception {
            Some(it) => fs_err::write(path, format!("{}: {}\n", it.exception_type, it.exception_message))?,
            None => remove_if_present(&path)?,
        }
        Ok(())
    }

    /// Of a trial that has begun, finished or not.
    pub fn record(&self) -> Result<Option<TrialRecord>> {
        self.result()?.map_or_else(|| self.state(), |result| Ok(result.lhtb_docker))
    }

    /// A file that a power cut left empty reads as none: it is not synced, and only ever a second ahead of the state.
    pub fn live(&self) -> Option<Live> {
        read_json(&self.live_path()).ok().flatten()
    }

    pub fn write_live(&self, live: &Live) -> Result<()> {
        write_json_unsynced(&self.live_path(), live)
    }
}

/// A record may come from anyone, and none of its names may lead out of the trial's folder.
fn one_name(name: &str) -> &str {
    if is_one_name(name) { name } else { "_" }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn no_name_of_a_step_or_a_wake_leads_out_of_its_trial() {
        let dir = TrialDir("/trial".into());
        for name in ["..", "../..", "/etc", "a/../../..", ""] {
            assert_eq!(dir.wake(Some(name), name), Path::new("/trial/steps/_/agent/wakes/_"));
        }
        assert_eq!(dir.wake(Some("a..b"), "0001"), Path::new("/trial/steps/a..b/agent/wakes/0001"));
    }
}
