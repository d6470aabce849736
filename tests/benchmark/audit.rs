//! What a full audit costs: each run of the solution and of the tests reports to a server of ours.

use crate::support::Scratch;
use crate::support::site::Server;
use crate::{Goal, row, timed};

pub fn measure() {
    let scratch = Scratch::new();
    let site = Server::http_for_containers();
    let report = |what: &str| format!("curl -s http://{}/{what}", site.address);
    let solution = format!("{}; printf '#!/bin/bash\\necho 5\\n' | tee add.py > add; chmod +x add", report("solution"));
    scratch.task("task", "", &solution, &format!("{}; [ \"$(./add)\" = 5 ]", report("tests")));
    let (seconds, audit) = timed(|| scratch.run(&["audit", "tasks", "--json"]).exits(0).json());
    let runs = |what: &str| site.requests().iter().filter(|line| line.contains(what)).count();
    let experiments = audit["tasks"][0]["experiments"].as_array().unwrap();
    let offline = experiments.iter().filter(|run| run["probe"].as_str().unwrap().starts_with("offline")).count();
    row("A full audit of a trivial task", seconds, "s", None);
    row("  runs its solution", runs("/solution") as f64, "times", Some(Goal::Under(2.0)));
    row("  and its tests", (runs("/tests") + offline) as f64, "times", Some(Goal::Under(13.0)));
}
