//! What one trial asks of Slurm.

use std::time::Duration;

use super::flags::SbatchFlags;
use crate::config::{Arm, Experiment};
use crate::job::plan::budget;
use crate::task::Task;

/// For assembling the runtime on a new node, and for collecting the trial's files.
const SPARE_TIME: Duration = Duration::from_secs(15 * 60);
/// An interim run that overruns the budget, the final run, and its retry.
const VERIFIER_RUNS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    cpus: u64,
    memory_mb: Option<u64>,
    gpus: u32,
    /// `None` when the agent has no limit.
    pub minutes: Option<u64>,
}

impl Needs {
    pub fn of(experiment: &Experiment, arm: &Arm, task: &Task) -> Self {
        let limits = experiment.limits_of_trial(task);
        let of_verifiers = task.steps.iter().flat_map(|step| &step.verifier.separate);
        let gpus =
            of_verifiers.map(|separate| experiment.limits(&separate.environment).gpus).fold(limits.gpus, u32::max);
        let grading = task.steps.iter().map(|step| experiment.verifier_timeout(step).saturating_mul(VERIFIER_RUNS));
        let around = [experiment.build_timeout(task).saturating_mul(2), experiment.setup_timeout(arm), SPARE_TIME];
        let time = grading.chain(around).try_fold(budget(experiment, arm, task), Duration::checked_add);
        Self {
            cpus: limits.cpus.map_or(1, |cpus| cpus.ceil() as u64),
            memory_mb: limits.memory_mb,
            gpus,
            minutes: time.map(|time| time.as_secs().div_ceil(60)),
        }
    }

    /// For `scontrol update`: those that `flags` leave open. Users may lower an array's time, and not raise it.
    pub fn settings(self, flags: SbatchFlags, minutes_of_array: Option<u64>) -> Vec<String> {
        let mut settings = Vec::new();
        if !flags.sets_cpus() {
            settings.extend(["CPUsPerTask", "MinCPUsNode", "NumCPUs"].map(|key| format!("{key}={}", self.cpus)));
        }
        if let Some(memory_mb) = self.memory_mb
            && !flags.sets_memory()
        {
            settings.push(format!("MinMemoryNode={memory_mb}"));
        }
        if let Some((minutes, most)) = self.minutes.zip(minutes_of_array)
            && !flags.fixes_time()
        {
            settings.push(format!("TimeLimit={}", minutes.min(most)));
        }
        if self.gpus > 0 && !flags.sets_gpus() {
            let others = flags.gres().map(|others| format!("{others},")).unwrap_or_default();
            settings.push(format!("Gres={others}gpu:{}", self.gpus));
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_takes_the_place_of_its_own_settings_and_of_no_other() {
        let needs = Needs { cpus: 2, memory_mb: Some(512), gpus: 1, minutes: Some(90) };
        let cpus = "CPUsPerTask=2 MinCPUsNode=2 NumCPUs=2";
        let all = format!("{cpus} MinMemoryNode=512 TimeLimit=60 Gres=gpu:1");
        for (flags, expected) in [
            ("--partition=long --nodes=1 -n1 --gres=none", all.clone()),
            ("-c8", all.replace(cpus, "")),
            ("--tres-per-task=cpu=4", all.replace(cpus, "")),
            ("--mem-per-cpu=1G", all.replace("MinMemoryNode=512", "")),
            ("-t 5", all.replace("TimeLimit=60", "")),
            ("--gres=scratch:9,gpu:a100:1", all.replace("Gres=gpu:1", "")),
            ("--gpus-per-node=2", all.replace("Gres=gpu:1", "")),
            ("--gres=gpumem:9", all.replace("Gres=", "Gres=gpumem:9,")),
        ] {
            let words = Vec::from_iter(flags.split(' ').map(str::to_owned));
            assert_eq!(
                needs.settings(SbatchFlags(&words), Some(60)),
                Vec::from_iter(expected.split_whitespace()),
                "{flags}"
            );
        }
    }
}
