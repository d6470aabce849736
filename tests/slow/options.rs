//! The options that change an arm's treatment within its mode, with real Codex and LoopX.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::provider::{LOOPX, Provider};
use crate::support::trial::{each, exception, phases, wakes};
use crate::support::{Scratch, finish};

const PROBE: &str = "loopx-research-probe";
/// Has LoopX's own codec read the observation, which it returns unchanged only if that is in its normal form.
const CHECK_OBSERVATION: &str = "import json\n\
    from loopx.capabilities.explore.execution_observation import normalize_execution_observation as normalize\n\
    observation = json.load(open('observation'))\n\
    assert normalize(observation) == observation\n\
    open('accepted', 'x')";

fn prompt(scratch: &Scratch, task: &str, wake: &Value) -> String {
    scratch.read(scratch.trial(task).join(format!("agent/wakes/{}/prompt.txt", wake["id"].as_str().unwrap())))
}

#[test]
fn the_execution_profile_is_restored_and_each_wake_has_its_decision_folder() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let undo = format!(
        "{LOOPX} configure-goal --goal-id benchmark-goal --execution-stride-strategy off \
         --execution-planning-horizon-goal --execute && touch undone"
    );
    let toml = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";
    scratch.task("task", toml, "", "[ -e undone -a -e second -a ! -e /lhtb/tools ]");
    scratch.instruct("task", &[("submit", &undo), ("step", "true"), ("submit", "touch second")]);
    let kwargs = "stride_strategy: evidence_conditioned_v1, planning_horizon_goal: false, turn_envelope: true, \
                  replan_after_turns: 2";
    finish(&mut provider.job_of_arms(&scratch, &[kwargs], &[])).exits(0);
    scratch.assert_reward("task", 1.0);

    let result = scratch.result("task");
    let control = scratch.trial("task").join("agent/loopx");
    assert_eq!(each(&phases(&result), "/end/cause"), json!(["scheduler_stop", "scheduler_stop"]));
    let profile = &scratch.json(control.join("registry.json"))["goals"][0]["execution_profile"];
    assert_eq!(profile["stride_strategy"], "evidence_conditioned_v1", "{profile:#}");
    assert_eq!(profile["planning_horizon_goal"], false);

    let mut strides = 0;
    for wake in wakes(&result) {
        let turn = format!("wake-{}", wake["id"].as_str().unwrap());
        let prompt = prompt(&scratch, "task", &wake);
        let flags = format!("--turn-envelope --decision-output-root /lhtb/control/decisions/{turn}\n");
        assert!(prompt.contains(&flags) && !prompt.contains(PROBE), "{prompt}");
        let saved = fs::read_dir(control.join("decisions").join(&turn)).unwrap().next().expect("a decision").unwrap();
        let decision = scratch.json(saved.path().join("decision.json"));
        assert_eq!(decision["heartbeat_receipt"]["turn_instance_id"], turn);
        strides += usize::from(decision["replan_action_packet"]["stride_control"].is_object());
    }
    assert!(strides > 0, "no replan asked for a stride decision");
}

#[test]
fn a_complete_goal_is_followed_by_another_while_there_is_time() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let blocks = [("submit", "true"), ("submit", "true"), ("blocked", "true"), ("submit", "touch too-far")];
    for (task, seconds) in [("long", 3000), ("short", 300)] {
        scratch.task(task, &format!("[agent]\ntimeout_sec = {seconds}"), "", "[ ! -e too-far ]");
        scratch.instruct(task, &blocks);
    }
    finish(&mut provider.job_of_arms(&scratch, &["execution_mode: native-goal, native_goal_continue: true"], &[]))
        .exits(0);
    for (task, goals, end) in [("long", 3, "goal_blocked"), ("short", 1, "goal_complete")] {
        scratch.assert_reward(task, 1.0);
        let result = scratch.result(task);
        let threads = BTreeSet::from_iter(wakes(&result).iter().map(|wake| wake["thread_id"].to_string()));
        assert_eq!((wakes(&result).len(), threads.len()), (goals, goals), "{task}");
        assert_eq!(each(&phases(&result), "/end/cause"), json!([end]));
    }
}

#[test]
fn the_work_probe_is_last_on_the_path_and_a_shadowed_one_fails_the_set_up() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let work = format!(
        "cd /tmp; echo \"$PATH\" > path; echo 1 > candidate\n\
         {PROBE} --candidate-file candidate --output observation --input-revision r1 --planned-method-id a \
         --executed-method-id b --change-reason faster --evidence-ref runs/1 --limit-seconds 60 -- true\n\
         /opt/lhtb/env/bin/python3 -I -c \"{CHECK_OBSERVATION}\""
    );
    scratch.task("task", "[agent]\nuser = 65534", &work, "[ -e /tmp/accepted ] && grep ':/lhtb/tools$' /tmp/path");
    let shadow = format!("[environment]\nhealthcheck.command = 'cp /bin/true /usr/bin/{PROBE}'");
    scratch.task("shadowed", &shadow, "true", "true");
    let kwargs = "execution_observation: local_probe, task_entry: loopx-planned, turn_envelope: true";
    finish(&mut provider.job_of_arms(&scratch, &[kwargs], &["--max-retries", "0"]));

    scratch.assert_reward("task", 1.0);
    let wakes = wakes(&scratch.result("task"));
    assert_eq!(each(&wakes, "/planning"), json!([true, false]));
    assert!(wakes.iter().all(|wake| prompt(&scratch, "task", wake).contains(PROBE)));

    let shadowed = scratch.result("shadowed");
    assert_eq!(exception(&shadowed), "AgentSetupError");
    let message = shadowed["exception_info"]["exception_message"].as_str().unwrap();
    assert!(message.contains(&format!("/usr/bin/{PROBE} comes first on the PATH")), "{message}");
}
