//! What holds on the newer engine however it is reached. The runner cannot listen on its networks.

use serde_json::json;

use crate::support::provider::{KEY, PLAIN, Provider};
use crate::support::{BASE_IMAGE, Scratch, finish};

#[test]
fn codex_runs_through_the_relay_and_the_result_names_the_store() {
    let scratch = Scratch::new();
    let provider = Provider::start(&format!("key: {KEY}"));
    scratch.task("task", "[environment]\nallow_internet = false", "ulimit -Sn > limit", "[ -s limit ]");
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--artifact", "/app/limit"]].concat())).exits(0);
    scratch.assert_reward("task", 1.0);
    let conditions = &scratch.result("task")["lhtb_docker"]["conditions"];
    let seen_by_agent: u64 = scratch.read(scratch.trial("task").join("artifacts/app/limit")).trim().parse().unwrap();
    assert_eq!(json!([conditions["store"], conditions["open_files"][0]]), json!(["containerd", seen_by_agent]));
    assert_eq!(scratch.json("jobs/job/plan.json")["provenance"]["store"], "containerd");
    scratch.assert_nothing_left();

    let preflight =
        || provider.serve(scratch.command(&["preflight", "-p", "tasks", "-a", "codex", "-m", "m", PLAIN[0], PLAIN[1]]));
    finish(&mut preflight()).exits(0).says("through a relay").says("with containerd");
    finish(preflight().env("LHTB_GATEWAY_ROUTE", "bind")).exits(1).says("FAILED  gateway");
}

#[test]
fn both_builders_work_and_the_engines_disk_is_measured() {
    let scratch = Scratch::new();
    for (task, line) in [("plain", "RUN touch /built"), ("heredoc", "RUN <<END\ntouch /built\nEND")] {
        scratch.task(task, "", "true", "[ -e /built ]").write(format!("tasks/{task}/task.toml"), "");
        scratch.write(format!("tasks/{task}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\n{line}\n"));
    }
    finish(&mut scratch.job(&[])).exits(0);
    ["plain", "heredoc"].iter().for_each(|task| scratch.assert_reward(task, 1.0));
    scratch.run(&["preflight", "-p", "tasks"]).exits(0).says("free for the job and for Docker");
}
