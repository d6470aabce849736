//! What makes each arm that arm, with real Codex and LoopX. `stillness` has the plain heartbeat.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::provider::{Provider, stop_goal};
use crate::support::trial::{GATE, agent_end, each, open_gate, phases, wakes};
use crate::support::{Background, Scratch, finish};

const CONTINUES: &str = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";
const TURN: &str = "execution_mode: turn, validation_command: [test, -e, first]";

struct Run {
    scratch: Scratch,
    provider: Provider,
    result: Value,
}

impl Run {
    /// A task whose first answer is rejected, and whose second passes.
    fn two_phases(kwargs: &str) -> Self {
        let scratch = Scratch::new();
        let provider = Provider::start("");
        scratch.task("task", CONTINUES, "", "[ -e second ]");
        scratch.instruct("task", &[("submit", "touch first"), ("submit", "touch second")]);
        finish(&mut provider.job_of_arms(&scratch, &[kwargs], &[])).exits(0);
        scratch.assert_reward("task", 1.0);
        let result = scratch.result("task");
        assert_eq!(each(&phases(&result), "/grading/reward"), json!([0.0, 1.0]));
        assert_eq!(result["agent_result"]["n_input_tokens"], 100 * provider.requests().len());
        Self { scratch, provider, result }
    }

    fn threads(&self) -> usize {
        BTreeSet::from_iter(wakes(&self.result).iter().filter_map(|wake| wake["thread_id"].as_str())).len()
    }

    /// Whether each wake's first request holds `text`.
    fn asked(&self, text: &str) -> Vec<bool> {
        let holds = |wake: &Value| self.provider.requests_of(wake)[0]["body"].to_string().contains(text);
        wakes(&self.result).iter().map(holds).collect()
    }

    fn planning(&self) -> Vec<bool> {
        wakes(&self.result).iter().map(|wake| wake["planning"] == true).collect()
    }

    fn ends(&self) -> Value {
        each(&phases(&self.result), "/end/cause")
    }
}

#[test]
fn plain_is_one_exec_for_each_phase_without_loopx_or_goals() {
    let run = Run::two_phases("execution_mode: plain");
    assert_eq!((run.threads(), run.ends()), (2, json!(["exited", "exited"])));
    assert_eq!([run.asked("LoopX"), run.asked("update_goal")], [[false; 2]; 2]);
}

#[test]
fn native_goal_pursues_codexs_own_goal_without_loopx() {
    let run = Run::two_phases("execution_mode: native-goal");
    assert_eq!((run.threads(), run.ends()), (2, json!(["goal_complete", "goal_complete"])));
    assert_eq!([run.asked("LoopX"), run.asked("update_goal")], [[false; 2], [true; 2]]);
}

#[test]
fn a_blocked_native_goal_is_its_own_outcome() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", "", "", "[ -e first ]").instruct("task", &[("step", "touch first"), ("blocked", "true")]);
    finish(&mut provider.job_of_arms(&scratch, &["execution_mode: native-goal"], &[])).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(agent_end(&scratch.result("task"))["cause"], "goal_blocked");
}

#[test]
fn a_planned_heartbeat_plans_each_phase_in_a_thread_of_its_own() {
    let run = Run::two_phases("task_entry: loopx-planned, planning_guidance: Mind the gap, replan_after_turns: 5");
    assert_eq!((run.planning(), run.threads()), (vec![true, false, true, false], 4));
    assert_eq!(run.asked("Mind the gap"), run.planning());
    assert_eq!(each(&phases(&run.result), "/todo_id"), json!([null, null]));
    let registry = run.scratch.read(run.scratch.trial("task").join("agent/loopx/registry.json"));
    assert!(registry.contains("\"replan_after_effective_turns\": 5"), "{registry}");
}

#[test]
fn a_resumed_context_is_one_thread_whose_tokens_count_once() {
    let run = Run::two_phases("iteration_context: resume-if-available");
    assert_eq!((wakes(&run.result).len(), run.threads()), (2, 1));
}

#[test]
fn loopx_goal_gives_loopxs_prompt_to_a_native_goal_and_plans_with_goals_off() {
    let run = Run::two_phases("execution_mode: loopx-goal, task_entry: loopx-planned");
    assert_eq!(
        (run.planning(), run.ends()),
        (vec![true, false, true, false], json!(["goal_complete", "goal_complete"]))
    );
    assert_eq!([run.asked("LoopX"), run.asked("update_goal")], [[true; 4], [false, true, false, true]]);
}

#[test]
fn a_planned_turn_is_validated_and_committed_by_loopx() {
    let run = Run::two_phases(&format!("{TURN}, task_entry: loopx-planned"));
    let wakes = wakes(&run.result);
    let turns = Vec::from_iter(wakes.iter().filter(|wake| wake["planning"] == false).cloned());
    assert!(turns.len() >= 2 && turns.iter().all(|turn| turn["turn_status"] == "committed"), "{turns:#?}");
    assert_eq!((run.threads(), run.ends()), (wakes.len(), json!(["scheduler_stop", "scheduler_stop"])));
    assert!(!run.asked("update_goal").contains(&true));
    assert!(run.scratch.read(run.scratch.trial("task").join("agent/wakes/0002/prompt.txt")).contains("turn_key"));
}

#[test]
fn a_turn_that_a_kill_cut_off_keeps_its_identity_and_its_thread() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", "[agent]\ntimeout_sec = 3000", "", "[ -e first ]");
    let stop = stop_goal();
    scratch
        .instruct("task", &[("step", "true"), ("step", "touch first"), ("step", GATE), ("step", &stop), ("step", "")]);
    let job = || provider.job_of_arms(&scratch, &[&format!("{TURN}, iteration_context: resume")], &[]);
    let mut runner = Background::start(&mut job());
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::KILL);
    runner.wait();
    open_gate(&container);
    finish(&mut job()).exits(0);

    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    let trial = scratch.trial("task");
    let run = Run { scratch, provider, result };
    let wakes = wakes(&run.result);
    assert_eq!(each(&wakes[..4], "/turn_status"), json!(["failed", "committed", null, "committed"]), "{wakes:#?}");
    assert_eq!(run.scratch.json(trial.join("agent/wakes/0004/turn.json"))["turn_instance_id"], "wake-0003");
    assert_eq!(run.threads(), 1);
}

#[test]
fn a_lost_thread_fails_and_is_never_replaced_in_silence() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    scratch.scripted_task("task", "", "mv /lhtb/codex-home /lhtb/codex-home-lost; mkdir /lhtb/codex-home", "true");
    finish(&mut provider.job_of_arms(&scratch, &["iteration_context: resume"], &[])).exits(0);
    let result = scratch.result("task");
    assert_eq!(agent_end(&result)["cause"], "agent_failed");
    assert_eq!(BTreeSet::from_iter(provider.requests().iter().map(|it| it["thread_id"].to_string())).len(), 1);
}
