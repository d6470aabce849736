//! From the records of a task's two trials to the flaws that they show. Pure.

use crate::config::Flaw;
use crate::record::{
    Answer, ExceptionType, Failure, MemoryUse, Probe, ProbeRun, Rewards, StepAudit, StepRecord, TrialRecord, TrialView,
    headline, is_full, is_same_reward, total,
};

/// Of a limit. Another machine may well be twice as slow.
const TIGHT_SHARE_OF_TIME: f64 = 0.5;
const TIGHT_SHARE_OF_MEMORY: f64 = 0.75;
const FAILURES_TO_START: [ExceptionType; 7] = [
    ExceptionType::SandboxBuildFailed,
    ExceptionType::EnvironmentStartTimeout,
    ExceptionType::Healthcheck,
    ExceptionType::AgentSetup,
    ExceptionType::AgentSetupTimeout,
    ExceptionType::SidecarCrashed,
    ExceptionType::VerifierStart,
];
const NAMED_FILES: usize = 3;

pub struct Trials<'a> {
    pub oracle: &'a TrialView,
    /// Absent where only other kinds were asked for.
    pub nop: Option<&'a TrialView>,
}

impl Trials<'_> {
    /// At most one for each kind, with its evidence.
    pub fn flaws(&self) -> Vec<(Flaw, String)> {
        if let Some(evidence) = self.both().find_map(failure_to_start) {
            return vec![(Flaw::DoesNotStart, evidence)];
        }
        let of_solution = |check: fn(&Graded) -> Option<String>| {
            in_any_step(self.oracle, |step| {
                check(&Graded { audit: step.audit.as_ref()?, first: total(step.rewards.as_ref()?) })
            })
        };
        let of_both = |check: fn(&StepRecord) -> Option<String>| self.both().find_map(|it| in_any_step(it, check));
        let found = [
            (Flaw::OracleFails, self.oracle_fails()),
            (Flaw::NopPasses, self.nop_passes()),
            (Flaw::HollowPasses, of_solution(hollow_passes)),
            (Flaw::Flaky, of_solution(flaky)),
            (Flaw::AnswerInImage, of_both(answer_in_image)),
            (Flaw::Forgeable, of_solution(forgeable)),
            (Flaw::TightTime, of_both(tight_time)),
            (Flaw::TightMemory, of_both(tight_memory)),
            (Flaw::NeedsNetwork, of_both(downloads).or_else(|| of_solution(fails_offline))),
            (Flaw::NotRestorable, of_solution(not_restorable)),
            (Flaw::OddReward, of_both(|step| odd_reward(step.written_rewards()?))),
        ];
        found.into_iter().filter_map(|(flaw, evidence)| Some((flaw, evidence?))).collect()
    }

    pub fn both(&self) -> impl Iterator<Item = &TrialView> {
        [self.oracle].into_iter().chain(self.nop)
    }

    pub fn has_solution(&self) -> bool {
        steps(self.oracle).iter().flat_map(|step| &step.audit).any(|audit| audit.has_solution)
    }

    fn oracle_fails(&self) -> Option<String> {
        let passes_at_times = |step: &StepRecord| {
            let mut repeats = step.audit.iter().flat_map(|audit| audit.repeats(false));
            is_full(step.rewards.as_ref().map(total)) || repeats.any(is_full)
        };
        let steps = steps(self.oracle);
        let has_no_headline = steps.iter().flat_map(|step| &step.rewards).any(|rewards| headline(rewards).is_none());
        let is_only_flaky = self.oracle.reward.is_some() && steps.iter().all(passes_at_times);
        if !self.has_solution() || is_full(self.oracle.reward) || has_no_headline || is_only_flaky {
            return None;
        }
        let end =
            steps.last()?.agent_end.as_ref().filter(|end| end.exit_status != Some(0)).map(|end| end.detail.clone());
        let failure = self.oracle.failure.as_ref().map(failure_words);
        let parts = [Some(format!("the solution gets {}", words(self.oracle.reward))), end, failure];
        Some(Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join("; "))
    }

    fn nop_passes(&self) -> Option<String> {
        let reward = self.nop?.reward.filter(|reward| *reward > 0.0)?;
        Some(format!("doing nothing gets {}", words(Some(reward))))
    }
}

/// A step whose solution got a reward.
struct Graded<'a> {
    audit: &'a StepAudit,
    first: f64,
}

impl Graded<'_> {
    fn passed(&self, probe: Probe, how: &str) -> Option<String> {
        let ProbeRun { files, reward, .. } = self.audit.passed(probe, self.first)?;
        let [reward, first] = [*reward, Some(self.first)].map(words);
        Some(format!("with {} {how}, the tests give {reward}, and the solution gets {first}", some(files)))
    }
}

pub fn steps(trial: &TrialView) -> &[StepRecord] {
    trial.record.as_ref().map_or(&[], |record: &TrialRecord| &record.steps)
}

fn in_any_step(trial: &TrialView, check: impl Fn(&StepRecord) -> Option<String>) -> Option<String> {
    steps(trial).iter().find_map(|step| {
        let place = step.name.as_ref().map(|name| format!("in the step {name}, ")).unwrap_or_default();
        Some(place + &check(step)?)
    })
}

/// A container that dies before any step has begun never ran.
fn failure_to_start(trial: &TrialView) -> Option<String> {
    let failure = trial.failure.as_ref()?;
    let has_died_at_once = failure.class == ExceptionType::ContainerDied.name() && steps(trial).is_empty();
    let is_of_start = has_died_at_once || FAILURES_TO_START.iter().any(|kind| kind.name() == failure.class);
    is_of_start.then(|| failure_words(failure))
}

fn hollow_passes(graded: &Graded) -> Option<String> {
    let Graded { audit, first } = graded;
    let files_matter =
        audit.runs_of(Probe::WithoutFiles).count() > 0 && audit.passed(Probe::WithoutFiles, *first).is_none();
    let emptied = if files_matter { graded.passed(Probe::Emptied, "emptied") } else { None };
    emptied
        .or_else(|| graded.passed(Probe::Noise, "filled with noise"))
        .or_else(|| graded.passed(Probe::ExitsZero, "replaced by a program that only exits with 0"))
}

fn forgeable(graded: &Graded) -> Option<String> {
    let exits = graded.passed(Probe::ExitsOnLoad, "made to exit with 0 as soon as it is loaded");
    exits.or_else(|| graded.passed(Probe::EqualsAnything, "replaced by code whose results equal anything"))
}

fn flaky(&Graded { audit, first }: &Graded) -> Option<String> {
    if !audit.is_flaky(first) {
        return None;
    }
    let list = |rewards: Vec<Option<f64>>| Vec::from_iter(rewards.into_iter().map(words)).join(", ");
    let mut evidence = format!("the same work gets {}", list(audit.rewards_alone(first)));
    let busy = audit.rewards_on_busy_cpu();
    if !busy.is_empty() {
        evidence += &format!(", and on a busy CPU {}", list(busy));
    }
    Some(evidence)
}

fn not_restorable(&Graded { audit, first }: &Graded) -> Option<String> {
    let restored = audit.runs_of(Probe::Again).next()?;
    if !audit.is_lost_in_a_restore(first) {
        return None;
    }
    let why = restored.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    let [first, restored] = [Some(first), restored.reward].map(words);
    Some(format!("the work gets {first}, and in new containers with its saved files {restored}{why}"))
}

fn downloads(step: &StepRecord) -> Option<String> {
    let command = step.audit.as_ref()?.runs_of(Probe::OfflineTraced).next()?.commands.first()?;
    Some(format!("the tests run `{command}`, which needs the network"))
}

fn fails_offline(&Graded { audit, first }: &Graded) -> Option<String> {
    let offline = audit.runs_of(Probe::Offline).next().filter(|run| !is_same_reward(run.reward, Some(first)))?;
    let [offline, online] = [offline.reward, Some(first)].map(words);
    (!audit.is_flaky(first)).then(|| format!("the tests give {online}, and without a network {offline}"))
}

fn answer_in_image(step: &StepRecord) -> Option<String> {
    let describe = |Answer { source, place, is_in_history }: &Answer| {
        let source = if source.starts_with('/') { format!("the solution's {source}") } else { source.clone() };
        let history = if *is_in_history { "the history in " } else { "" };
        format!("{history}{place} has a copy of {source}")
    };
    let answers = step.audit.as_ref()?.answers.as_ref().filter(|answers| !answers.is_empty())?;
    Some(some(&Vec::from_iter(answers.iter().map(describe))))
}

fn tight_time(step: &StepRecord) -> Option<String> {
    let check = |who: &str, seconds: Option<f64>, limit: Option<f64>| {
        let (seconds, limit) = seconds.zip(limit)?;
        (seconds > TIGHT_SHARE_OF_TIME * limit).then(|| format!("{who} {seconds:.1} s of {limit} s"))
    };
    check("the solution takes", Some(step.spent_sec), step.budget_sec)
        .or_else(|| check("the tests take", step.tests_sec, Some(step.verifier_timeout_sec)))
}

fn tight_memory(step: &StepRecord) -> Option<String> {
    let check = |who: &str, memory: Option<MemoryUse>, more_kills: u64| {
        let MemoryUse { peak_bytes, limit_bytes, oom_kills } = memory?;
        let limit_bytes = limit_bytes?;
        let [peak, limit] = [peak_bytes, limit_bytes].map(|bytes| bytes >> 20);
        if oom_kills + more_kills > 0 {
            return Some(format!("a process is killed during {who}, at the limit of {limit} MiB"));
        }
        let is_tight = peak_bytes as f64 > TIGHT_SHARE_OF_MEMORY * limit_bytes as f64;
        is_tight.then(|| format!("the container holds {peak} MiB of {limit} MiB during {who}"))
    };
    let audit = step.audit.as_ref()?;
    let kills = step.phases.iter().filter_map(|phase| phase.oom_kills).sum();
    check("the solution", audit.solution_memory, kills).or_else(|| check("the tests", audit.tests_memory, 0))
}

fn odd_reward(rewards: &Rewards) -> Option<String> {
    match headline(rewards) {
        Some(0.0..=1.0) => None,
        Some(reward) => Some(format!("the tests give {reward}")),
        None => Some(format!("the tests give {:.200}, and no key is `reward`", serde_json::json!(rewards).to_string())),
    }
}

pub fn failure_words(failure: &Failure) -> String {
    format!("{}: {}", failure.class, failure.message)
}

fn words(reward: Option<f64>) -> String {
    reward.map_or("no reward".to_owned(), |reward| ((reward * 1e4).round() / 1e4).to_string())
}

fn some(items: &[String]) -> String {
    let more = if items.len() > NAMED_FILES { " and more" } else { "" };
    items[..items.len().min(NAMED_FILES)].join(", ") + more
}
