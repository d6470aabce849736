//! The planned entry believes LoopX's state, and not what Codex says of it.

use serde_json::json;

use crate::support::provider::{LOOPX, Provider};
use crate::support::trial::{agent_end, each, exception, wakes};
use crate::support::{Scratch, finish};

const PLANNED: &str = "task_entry: loopx-planned";

/// A planner that runs `code` and answers with `$status` and `$id`.
fn planner(scratch: &Scratch, task: &str, code: &str) {
    let script = format!(
        r#"digest=$(grep -o '"input_digest":"[^"]*' | head -1 | cut -d'"' -f4) status=ready
lx() {{ {LOOPX} "$@" --goal-id benchmark-goal; }}
add() {{ lx todo add --execute --text Work "$@" | /opt/lhtb/env/bin/python3 -c 'import json; print(json.load(open(0))["todo_id"])'; }}
gate() {{ add --role user --task-class user_gate --blocks-agent benchmark-agent; }}
{code}
echo "{{\"input_digest\":\"$digest\",\"status\":\"$status\",\"todo_ids\":[\"${{id:?}}\"]}}""#
    );
    scratch.scripted_task(task, "", &script, "true");
}

#[test]
fn a_plan_that_loopx_does_not_bear_out_fails_the_entry_and_a_blocked_one_starts_no_wake() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    let work = "add --role agent --task-class advancement_task --claimed-by";
    let register =
        "lx configure-goal --registered-agent benchmark-agent --registered-agent other --execute > /dev/null";
    let finish_gate = "lx todo complete --role user --todo-id $id --decision-outcome approve --agent-id benchmark-agent --evidence decided > /dev/null || id=";
    let misses = [
        ("made-up", "id=todo_000000000000".to_owned(), "is not among"),
        ("digest", format!("id=$({work} benchmark-agent) digest=sha256:0"), "another input digest"),
        ("theirs", format!("{register}; id=$({work} other)"), "the plan's Todo todo_"),
        ("finished", format!("id=$(gate) status=blocked; {finish_gate}"), "the plan's Todo todo_"),
    ];
    misses.iter().for_each(|(task, code, _)| planner(&scratch, task, code));
    planner(&scratch, "blocked", "id=$(gate) status=blocked");
    finish(&mut provider.job_of_arms(&scratch, &[PLANNED], &["-n", "2"])).exits(1);

    for (task, _, miss) in misses {
        let result = scratch.result(task);
        assert_eq!(
            (exception(&result), each(&wakes(&result), "/planning")),
            ("TaskEntryError", json!([true])),
            "{task}"
        );
        assert!(agent_end(&result)["detail"].as_str().unwrap().contains(miss), "{task}: {}", agent_end(&result));
    }
    let blocked = scratch.result("blocked");
    assert_eq!((&agent_end(&blocked)["cause"], wakes(&blocked).len()), (&json!("plan_blocked"), 1));
}

#[test]
fn only_a_crash_earns_another_attempt_and_three_are_all() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    let crash =
        "for p in /proc/[0-9]*; do grep -qa '^/opt/lhtb/bin/codex.exec' $p/cmdline && kill -9 ${p#/proc/}; done";
    scratch.scripted_task("crashes", "", crash, "true").scripted_task("hangs", "", "sleep 3000", "true");
    finish(&mut provider.job_of_arms(&scratch, &[&format!("{PLANNED}, planning_timeout_sec: 15")], &[])).exits(1);
    let crashes = wakes(&scratch.result("crashes"));
    assert_eq!(each(&crashes, "/exit_status"), json!([137, 137, 137]));
    assert!(crashes.iter().all(|wake| wake["error"].as_str().unwrap().contains("killed by signal 9")));
    assert_eq!(each(&wakes(&scratch.result("hangs")), "/outcome"), json!(["timed_out"]));
}
