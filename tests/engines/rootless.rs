//! A rootless engine to which no cgroup is delegated.

use serde_json::json;

use crate::support::{Scratch, finish};

#[test]
fn limits_that_do_not_hold_fail_preflight_and_are_a_departure_of_a_run() {
    let scratch = Scratch::new();
    scratch.task("task", "[environment]\ncpus = 1\nmemory_mb = 200", "true", "true");
    finish(&mut scratch.job(&[])).exits(0);
    scratch.assert_reward("task", 1.0);
    let conditions = &scratch.result("task")["lhtb_docker"]["conditions"];
    assert_eq!(json!([conditions["rootless"], conditions["unenforced_limits"]]), json!([true, ["cpus", "memory"]]));
    scratch.run(&["report", "jobs/job"]).exits(0).says("did not enforce the limits");

    scratch.run(&["preflight", "-p", "tasks"]).exits(1).says("does not enforce it").says("Delegate=cpu");
    scratch.run(&["preflight", "-p", "tasks", "--cpus", "ignore", "--memory", "ignore"]).exits(0);
}
