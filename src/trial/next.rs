//! What is due in a trial. It follows from the record alone, so any runner comes to the same answer. Pure.

use super::proof::{self, Proof};
use crate::agent::Agent;
use crate::checkpoint::due_at_rest;
use crate::config::{CheckpointTimes, RetryRules};
use crate::record::{Cause, End, Exception, Owner, Preparation, StepRecord, TrialRecord, is_full};
use crate::task::Step;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Starts a new sandbox, sets the agent up in it and begins the first step.
    Start,
    BeginStep,
    BeginPhase,
    /// Starts a new sandbox and gives it the files of this checkpoint.
    Restore(String),
    InSandbox(SandboxAction),
    /// The agent will not run again in this step.
    EndAgent(End),
    /// In a regrade: runs the first tests on a new restore of the step's work.
    RunFirstTests,
    /// The restored work is not shown to be the agent's, for this reason.
    FailProof(String),
    /// The attempt is over.
    Conclude,
    /// Puts the attempt aside, for a new one.
    Retry(Exception),
    /// Puts the attempt aside, and grades its checkpoints with the tests that the task has now.
    Regrade,
    WriteResult,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SandboxAction {
    Prepare(Preparation),
    Checkpoint(String),
    RunAgent,
    GradePhase,
    /// The timed grading that the agent's clock has reached, while no wake runs.
    GradeBoundary,
    /// In a regrade: grades the work of a checkpoint before the step's last.
    GradeCheckpoint(String),
    Collect,
    GradeStep,
}

pub struct Rules<'a> {
    pub steps: &'a [Step],
    pub agent: &'a dyn Agent,
    pub max_retries: u32,
    pub retry: &'a RetryRules,
    pub is_graded: bool,
    /// By step.
    pub tests_digests: &'a [String],
    pub checkpoints: CheckpointTimes,
}

pub fn next_action(record: &TrialRecord, rules: &Rules) -> Action {
    if record.concluded {
        if let Some(exception) = reason_to_retry(record, rules) {
            return Action::Retry(exception);
        }
        return if has_stale_reward(record, rules) { Action::Regrade } else { Action::WriteResult };
    }
    if let Some(checkpoint) = &record.restoring {
        return Action::Restore(checkpoint.clone());
    }
    let Some(step) = record.steps.last() else {
        return if record.regrade.is_some() { Action::BeginStep } else { Action::Start };
    };
    if step.finished {
        return match proof::of_step(record) {
            Proof::Due => Action::RunFirstTests,
            Proof::Fails(why) => Action::FailProof(why),
            Proof::Settled if next_step_may_run(record, rules) => Action::BeginStep,
            Proof::Settled => Action::Conclude,
        };
    }
    if let Some(due) = step.preparation {
        return Action::InSandbox(SandboxAction::Prepare(due));
    }
    if step.agent_end.is_none() && step.is_at_boundary() {
        return Action::InSandbox(SandboxAction::GradeBoundary);
    }
    if step.agent_end.is_none() {
        let checkpoint = due_at_rest(record, &rules.checkpoints).map(SandboxAction::Checkpoint);
        return checkpoint.map_or_else(|| next_in_agents_time(step, rules.agent), Action::InSandbox);
    }
    if let Some(checkpoint) = record.next_to_regrade().filter(|it| !record.ends_regraded_step(it)) {
        return Action::InSandbox(SandboxAction::GradeCheckpoint(checkpoint.to_owned()));
    }
    let has_new_tests = step.has_other_tests_than(&rules.tests_digests[record.steps.len() - 1]);
    Action::InSandbox(if step.artifacts_collected && !has_new_tests {
        SandboxAction::GradeStep
    } else {
        SandboxAction::Collect
    })
}

/// LHTB's loop: the agent works, is graded, and is sent back until it passes or its time is up.
fn next_in_agents_time(step: &StepRecord, agent: &dyn Agent) -> Action {
    let Some(phase) = step.phases.last() else { return Action::BeginPhase };
    let Some(end) = &phase.end else { return Action::InSandbox(SandboxAction::RunAgent) };
    let Some(grading) = &phase.grading else {
        let may_go_back = step.continues && step.has_time_left() && is_a_submission(end.cause);
        return match step.judge {
            _ if !may_go_back => Action::EndAgent(end.clone()),
            // No result is the best that there could be.
            Some(_) => agent.idle_end(&step.phases).map_or(Action::BeginPhase, Action::EndAgent),
            None => Action::InSandbox(SandboxAction::GradePhase),
        };
    };
    if is_full(grading.reward) {
        return Action::EndAgent(End::new(Cause::Passed, ""));
    }
    if !step.has_time_left() {
        return Action::EndAgent(End::new(Cause::BudgetExhausted, "the last interim grading used up the time"));
    }
    agent.idle_end(&step.phases).map_or(Action::BeginPhase, Action::EndAgent)
}

/// Whether the agent returned in good order. After any other end, sending it back would only repeat the failure.
fn is_a_submission(cause: Cause) -> bool {
    matches!(cause, Cause::Exited | Cause::ShellEnded | Cause::PhaseTimeout)
}

fn next_step_may_run(record: &TrialRecord, rules: &Rules) -> bool {
    let index = record.steps.len() - 1;
    let finished = &record.steps[index];
    let step = &rules.steps[index];
    let has_failed = finished.exception.as_ref().is_some_and(|it| finished.rewards.is_none() || it.may_retry());
    if has_failed || record.steps.len() == rules.steps.len() {
        return false;
    }
    let reward = |key: &String| finished.rewards.as_ref()?.get(key)?.as_f64();
    !rules.is_graded || step.min_reward.iter().all(|(key, least)| reward(key).is_some_and(|reward| reward >= *least))
}

/// Whether an amendment has changed the tests of a step since they graded it.
fn has_stale_reward(record: &TrialRecord, rules: &Rules) -> bool {
    let is_stale = record.steps.iter().zip(rules.tests_digests).any(|(step, now)| step.has_other_tests_than(now));
    is_stale && rules.is_graded && record.exception.is_none()
}

/// What ended the attempt, if a retry is left and a new attempt is fair or asked for.
fn reason_to_retry(record: &TrialRecord, rules: &Rules) -> Option<Exception> {
    if record.is_void() {
        return None;
    }
    let last = record.exception.as_ref().or_else(|| record.steps.last()?.exception.as_ref())?;
    let mut names = vec![last.exception_type.as_str()];
    if Owner::of(&last.exception_type) == Owner::Machine {
        // Harbor has no class of its own for these.
        names.push("RuntimeError");
    }
    let is_allowed = rules.retry.allow(&names, last.may_retry());
    let has_one_left = record.retries() < rules.max_retries && record.regrade.is_none();
    (is_allowed && has_one_left).then(|| last.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::SandboxAction::*;
    use super::*;
    use crate::agent::simulated::Simulated;
    use crate::record::{EarlierAttempt, ExceptionType, InterimGrading, Phase, Spend, Wake, WakeOutcome};
    use crate::task::Task;

    /// With one retry, in a task whose first step of two needs a reward of 0.5.
    fn after(record: &TrialRecord, is_graded: bool) -> Action {
        let folder = tempfile::tempdir().unwrap();
        let manifest = "environment.docker_image = 'x'\n[[steps]]\nname = 'a'\nmin_reward = 0.5\n[[steps]]\nname = 'b'";
        fs_err::write(folder.path().join("task.toml"), manifest).unwrap();
        for step in ["steps/a", "steps/b"].map(|step| folder.path().join(step)) {
            fs_err::create_dir_all(&step).unwrap();
            fs_err::write(step.join("instruction.md"), "Do it.").unwrap();
        }
        let steps = Task::load(folder.path()).unwrap().steps;
        next_action(
            record,
            &Rules {
                steps: &steps,
                tests_digests: &[String::new(), String::new()],
                agent: &Simulated {},
                max_retries: 1,
                retry: &RetryRules::default(),
                is_graded,
                checkpoints: CheckpointTimes::default(),
            },
        )
    }

    fn after_steps(steps: &[StepRecord]) -> Action {
        after(&TrialRecord { steps: steps.to_vec(), ..TrialRecord::default() }, true)
    }

    fn phase(cause: Cause, reward: Option<Option<f64>>) -> Phase {
        Phase {
            wakes: vec![Wake { outcome: WakeOutcome::Completed, ..Wake::default() }],
            end: Some(End::new(cause, "")),
            grading: reward.map(|reward| InterimGrading { reward, ..InterimGrading::default() }),
            ..Phase::default()
        }
    }

    /// Out of a budget of 10 s. An error is the end of the agent's time.
    fn after_phase(phase: Phase, spent_sec: f64, continues: bool) -> Result<Action, Cause> {
        let step =
            StepRecord { continues, budget_sec: Some(10.0), spent_sec, phases: vec![phase], ..Default::default() };
        match after_steps(&[step]) {
            Action::EndAgent(end) => Err(end.cause),
            other => Ok(other),
        }
    }

    #[test]
    fn a_step_is_prepared_worked_on_collected_and_graded_in_that_order() {
        let mut step = StepRecord { preparation: Some(Preparation::Upload), ..StepRecord::default() };
        let mut actions = vec![after_steps(&[])];
        let changes: [fn(&mut StepRecord); 5] = [
            |_| {},
            |step| step.preparation = None,
            |step| step.phases.push(Phase::default()),
            |step| step.agent_end = Some(End::new(Cause::Exited, "")),
            |step| step.artifacts_collected = true,
        ];
        for change in changes {
            change(&mut step);
            actions.push(after_steps(std::slice::from_ref(&step)));
        }
        let [prepare, run, collect, grade] =
            [Prepare(Preparation::Upload), RunAgent, Collect, GradeStep].map(Action::InSandbox);
        assert_eq!(actions, [Action::Start, prepare, Action::BeginPhase, run, collect, grade]);
    }

    #[test]
    fn a_regrade_grades_the_earlier_checkpoints_that_are_due_and_then_the_step() {
        let with_due = |due: &[&str]| {
            let record = json!({
                "steps": [StepRecord { agent_end: Some(End::new(Cause::Exited, "")), ..StepRecord::default() }],
                "checkpoints": [{"name": "wake-1"}, {"name": "final"}],
                "regrade": {"of_steps": ["final"], "due": due},
            });
            after(&serde_json::from_value(record).unwrap(), true)
        };
        assert_eq!(with_due(&["wake-1"]), Action::InSandbox(GradeCheckpoint("wake-1".to_owned())));
        assert_eq!(with_due(&[]), Action::InSandbox(Collect));
    }

    #[test]
    fn only_a_full_reward_the_deadline_or_idleness_ends_the_loop() {
        let graded = |reward| phase(Cause::Exited, Some(reward));
        assert_eq!(after_phase(graded(Some(1.0)), 10.0, true), Err(Cause::Passed));
        assert_eq!(after_phase(graded(Some(0.99)), 9.9, true), Ok(Action::BeginPhase));
        assert_eq!(after_phase(graded(None), 9.9, true), Ok(Action::BeginPhase));
        assert_eq!(after_phase(graded(Some(0.99)), 10.0, true), Err(Cause::BudgetExhausted));
        let idle = Phase { wakes: vec![Wake { outcome: WakeOutcome::Idle, ..Wake::default() }], ..graded(None) };
        assert_eq!(after_phase(idle, 0.0, true), Err(Cause::Idle));
    }

    #[test]
    fn only_a_submission_with_time_left_in_a_task_that_continues_is_graded_in_between() {
        assert_eq!(after_phase(phase(Cause::Exited, None), 9.9, true), Ok(Action::InSandbox(GradePhase)));
        assert_eq!(after_phase(phase(Cause::Exited, None), 10.0, true), Err(Cause::Exited));
        assert_eq!(after_phase(phase(Cause::Exited, None), 0.0, false), Err(Cause::Exited));
        for cause in [Cause::Timeout, Cause::AgentFailed, Cause::Idle, Cause::OwnLimit, Cause::CapReached] {
            assert_eq!(after_phase(phase(cause, None), 0.0, true), Err(cause));
        }
    }

    #[test]
    fn the_next_step_needs_its_least_reward_and_no_failure_but_the_agents_own() {
        let finished = |reward: Option<f64>, failure: Option<ExceptionType>| StepRecord {
            finished: true,
            rewards: reward.map(|reward| serde_json::from_value(json!({"reward": reward})).unwrap()),
            exception: failure.map(|kind| Exception::new(kind, "")),
            ..StepRecord::default()
        };
        for (reward, failure, is_graded, goes_on) in [
            (Some(0.5), None, true, true),
            (Some(0.49), None, true, false),
            (None, None, true, false),
            (None, None, false, true),
            (Some(1.0), Some(ExceptionType::AgentTimeout), true, true),
            (Some(1.0), Some(ExceptionType::Api), true, false),
            (None, Some(ExceptionType::AgentTimeout), false, false),
        ] {
            let record = TrialRecord { steps: vec![finished(reward, failure)], ..TrialRecord::default() };
            let wanted = if goes_on { Action::BeginStep } else { Action::Conclude };
            assert_eq!(after(&record, is_graded), wanted, "{reward:?} {failure:?}");
        }
        assert_eq!(after_steps(&[finished(Some(1.0), None), finished(Some(1.0), None)]), Action::Conclude);
    }

    #[test]
    fn only_a_fault_of_the_machine_or_the_provider_is_retried_and_only_so_often() {
        let is_retried = |kind, retries| {
            let exception = Exception::new(kind, "");
            let earlier = EarlierAttempt {
                folder: String::new(),
                exception: exception.clone(),
                spend: Spend::default(),
                retried: true,
                restored_from: None,
                amended: false,
            };
            let steps = vec![StepRecord { exception: Some(exception), ..StepRecord::default() }];
            let record =
                TrialRecord { concluded: true, steps, earlier_attempts: vec![earlier; retries], ..Default::default() };
            matches!(after(&record, true), Action::Retry(_))
        };
        assert!(is_retried(ExceptionType::Api, 0));
        assert!(!is_retried(ExceptionType::Api, 1) && !is_retried(ExceptionType::Api, 2));
        assert!(!is_retried(ExceptionType::AgentTimeout, 0) && !is_retried(ExceptionType::VerifierTimeout, 0));
    }
}
