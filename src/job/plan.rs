//! Which trials a job has, and in what order they start.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Request;
use super::inputs::follow_move;
use crate::config::{Arm, Experiment, Services};
use crate::error::{Error, Result};
use crate::record::{JobPlan, PLAN_FORMAT, PartOf, PlannedTask, PlannedTrial, Provenance, Shard};
use crate::task::{Fingerprint, Task};

impl Request {
    /// Keeps the tasks that `shard` runs, so that no other's images are fetched.
    pub fn narrowed_to(self, shard: Option<Shard>) -> Result<Self> {
        let Some(shard) = shard else { return Ok(self) };
        let rounds = rounds(&self.experiment, &self.tasks);
        if shard.count > rounds.len() {
            return Err(Error::input(format!("--shard {shard} asks for more shards than the job can be split into"))
                .hint(format!("use at most {}: a task's arms stay in one shard", rounds.len())));
        }
        let own = rounds.iter().enumerate().filter(|(round, _)| shard.has_round(*round));
        let own = BTreeSet::from_iter(own.map(|(_, (task, _))| &task.dir));
        let tasks = self.tasks.iter().filter(|task| own.contains(&task.dir)).cloned().collect();
        Ok(Self { tasks, shard: Some(shard), ..self })
    }

    /// A task's arms start together, and take turns to lead.
    pub(super) fn new_plan(&self, fingerprints: &HashMap<String, Fingerprint>) -> Result<JobPlan> {
        let experiment = &self.experiment;
        let tasks = if self.shard.is_some() { &experiment.load_tasks()? } else { &self.tasks };
        let digest = |task: &Task| match fingerprints.get(&task.dir_name) {
            Some(fingerprint) => Ok(fingerprint.digest()),
            None => task.fingerprint().map(|of_another_shard| of_another_shard.digest()),
        };
        let digests = tasks.iter().map(|task| Ok((&task.dir, digest(task)?))).collect::<Result<HashMap<_, _>>>()?;
        let mut whole = Vec::new();
        let mut trials = Vec::new();
        for (round, (task, attempt)) in rounds(experiment, tasks).into_iter().enumerate() {
            for arm in experiment.arms.iter().cycle().skip(round % experiment.arms.len()).take(experiment.arms.len()) {
                let planned = PlannedTrial {
                    name: trial_name(&task.dir_name),
                    task: task.dir_name.clone(),
                    task_digest: digests[&task.dir].clone(),
                    arm: arm.name.clone(),
                    attempt,
                };
                if self.shard.is_none_or(|shard| shard.has_round(round)) {
                    trials.push((task, planned.clone()));
                }
                whole.push(planned);
            }
        }
        trials.sort_by(|(one, _), (other, _)| self.longest_first(one, other));
        let trials = trials.into_iter().map(|(_, planned)| planned).collect();
        Ok(JobPlan {
            format: PLAN_FORMAT,
            upgraded_from: None,
            id: uuid::Uuid::new_v4(),
            name: self.dir.0.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            created_at: chrono::Utc::now(),
            folder: Some(self.dir.0.clone()),
            experiment: experiment.clone(),
            schedule: self.schedule.clone(),
            variables: self.variables.clone(),
            trials,
            images: Default::default(),
            provenance: Provenance { lhtb_docker: env!("CARGO_PKG_VERSION").to_owned(), ..Provenance::default() },
            part_of: self.shard.map(|shard| PartOf { shard, trials: whole }),
            merged_from: Vec::new(),
            slurm_array: None,
            derived: None,
            tasks: self
                .tasks
                .iter()
                .map(|task| (task.dir_name.clone(), PlannedTask::new(task, &fingerprints[&task.dir_name])))
                .collect(),
            amendments: Vec::new(),
            likely_sec: self.likely_sec.clone(),
        })
    }

    /// In the order in which their first trials start.
    pub fn tasks_in_order(&self) -> Vec<Task> {
        let mut tasks = self.tasks.clone();
        tasks.sort_by(|one, other| self.longest_first(one, other));
        tasks
    }

    /// A task that the earlier job lacks may take its whole budget. Shards are cut before this, so it moves no trial
    /// to another one.
    pub(super) fn longest_first(&self, one: &Task, other: &Task) -> Ordering {
        let length = |task: &Task| match self.likely_sec.get(&task.dir_name) {
            Some(seconds) => *seconds,
            None => longest_budget(&self.experiment, task).as_secs_f64(),
        };
        length(other).total_cmp(&length(one))
    }

    /// Refuses to go on with `plan` under other settings, which would mix two experiments.
    pub(super) fn check_against(&self, plan: &JobPlan) -> Result<()> {
        let mut stored = plan.experiment.clone();
        follow_move(&mut stored, plan.folder.as_deref(), &self.dir.0);
        // Format 1 does not say whether `smoke` or `full` wrote it.
        let was_left_open = plan.upgraded_from.is_some() && stored.services == Services::Auto;
        if was_left_open && self.experiment.services == Services::OnCall {
            stored.services = Services::OnCall;
        }
        let mut differences = stored.differences(&self.experiment);
        if self.shard != plan.part_of.as_ref().map(|part| part.shard) {
            differences.push("--shard".to_owned());
        }
        if differences.is_empty() {
            return Ok(());
        }
        let job = self.dir.0.display();
        let growing = [("n_attempts", "-k N"), ("tasks", "-p TASKS"), ("arms", "-c FILE")];
        let flag = |name: &String| growing.iter().find(|(setting, _)| setting == name).map(|(_, flag)| *flag);
        let hint = match differences.iter().map(flag).collect::<Option<Vec<_>>>() {
            Some(flags) => format!("add to it with `lhtb-docker amend {job} {}` and then `resume`", flags.join(" ")),
            None => format!("go on as it is with `lhtb-docker resume {job}`"),
        };
        let causes = differences.iter().map(|name| format!("`{name}` differs")).collect();
        let refusal = Error::input(format!("{job} is a job of another experiment"));
        Err(Error { causes, ..refusal }.hint(format!("{hint}, or start a new one with another --job-name")))
    }
}

/// Each task with each of its attempts, longest budgets first. The order is the same on every machine.
pub(super) fn rounds<'a>(experiment: &Experiment, tasks: &'a [Task]) -> Vec<(&'a Task, u32)> {
    let rounds = (1..=experiment.n_attempts).flat_map(|attempt| tasks.iter().map(move |task| (task, attempt)));
    let mut rounds = Vec::from_iter(rounds);
    rounds.sort_by_key(|(task, _)| Reverse(longest_budget(experiment, task)));
    rounds
}

fn longest_budget(experiment: &Experiment, task: &Task) -> Duration {
    experiment.arms.iter().map(|arm| budget(experiment, arm, task)).max().unwrap_or_default()
}

/// `Duration::MAX` when the agent has no limit.
pub(super) fn budget(experiment: &Experiment, arm: &Arm, task: &Task) -> Duration {
    let of_steps = task.steps.iter().map(|step| experiment.agent_timeout(arm, step).unwrap_or(Duration::MAX));
    of_steps.fold(Duration::ZERO, Duration::saturating_add)
}

pub(super) fn subject<'a>(
    experiment: &'a Experiment,
    tasks: &'a [Task],
    planned: &PlannedTrial,
) -> (&'a Task, &'a Arm) {
    let task = tasks.iter().find(|task| task.dir_name == planned.task);
    let arm = experiment.arm(&planned.arm);
    task.zip(arm).expect("the plan was made from these tasks and arms")
}

/// Harbor's form.
pub(super) fn trial_name(task: &str) -> String {
    let start = format!("{task:.32}");
    format!("{}__{}", start.trim_end_matches(['-', '_']), String::from_iter([(); 7].map(|()| fastrand::alphanumeric())))
}
