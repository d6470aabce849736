//! What a command costs when one of Harbor's classes asks for it, beside a bare exec in the same container.

use std::time::Duration;

use crate::support::trial::open_gate;
use crate::support::{Background, Scratch, wait_for};
use crate::{Goal, floor, median, row};

pub fn measure() {
    let scratch = Scratch::new();
    scratch.task("task", "", "", "true").write("timed_agent.py", include_str!("timed_agent.py"));
    let mut runner = Background::start(&mut scratch.job(&["-a", "timed_agent:Timed", "-m", "m", "--scripted-model"]));
    // Looking for the gate takes execs too, so it begins only when the class has asked for the command that waits there.
    wait_for("the timed commands", || {
        runner.running();
        std::thread::sleep(Duration::from_secs(1));
        let events =
            std::fs::read_to_string(scratch.trials("task").pop()?.join("agent/wakes/0001/events.jsonl")).ok()?;
        events.contains("/tmp/waiting").then_some(())
    });
    let container = scratch.at_gate("task", &mut runner);
    let bare = floor::exec_seconds(&container) * 1000.0;
    open_gate(&container);
    runner.wait().exits(0);

    let seconds: Vec<f64> =
        serde_json::from_value(scratch.json(scratch.trial("task").join("agent/seconds.json"))).unwrap();
    let bridged = median(seconds) * 1000.0;
    row("a bare exec", bare, "ms", None);
    row("a command through the bridge", bridged, "ms", None);
    row("  what the bridge and the warden add", bridged - bare, "ms", Some(Goal::Under(20.0)));
}
