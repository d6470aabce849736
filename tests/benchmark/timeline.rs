//! Our share of a heartbeat trial's time: what is left when the commands of LoopX and Codex are taken out.

use chrono::DateTime;

use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{GATE, open_gate};
use crate::support::{Background, Scratch, docker};
use crate::{Goal, REPEATS, floor, median, row};

/// A command in the container, in seconds.
struct Run {
    start: f64,
    end: f64,
    is_wake: bool,
}

/// In seconds.
struct Timeline {
    start: Stretch,
    container_and_fence: f64,
    start_checkpoint: f64,
    between_wakes: Stretch,
    written_mb: f64,
}

struct Stretch {
    whole: f64,
    /// The time in which no command ran.
    ours: f64,
}

pub fn measure() {
    let trials = [(); REPEATS].map(|()| trial());
    let figure = |of: fn(&Timeline) -> f64| median(trials.iter().map(of));
    row("heartbeat: trial start to Codex's start", figure(|it| it.start.whole), "s", None);
    row("  our share", figure(|it| it.start.ours), "s", Some(Goal::Under(1.0)));
    row("    the container and its fence", figure(|it| it.container_and_fence), "s", None);
    row("    the start checkpoint", figure(|it| it.start_checkpoint), "s", None);
    row("heartbeat: end of a wake to the start of the next", figure(|it| it.between_wakes.whole), "s", None);
    row("  our share", figure(|it| it.between_wakes.ours), "s", Some(Goal::Under(0.3)));
    row("written in the container by the first tool call", figure(|it| it.written_mb), "MB", Some(Goal::Under(5.0)));
}

fn trial() -> Timeline {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", "[environment]\nallow_internet = false", "", "true");
    scratch.instruct("task", &[("step", GATE), ("submit", "true")]);
    let mut runner = Background::start(provider.job(&scratch, &["--debug"]).env("NO_COLOR", "1"));
    // Looking into the container would slow its start.
    crate::support::wait_for("the first request", || provider.requests().pop());
    let container = scratch.at_gate("task", &mut runner);
    let bytes: f64 = docker(&["inspect", "--size", "--format", "{{.SizeRw}}", &container]).parse().unwrap();
    open_gate(&container);
    let log = runner.wait().exits(0).stderr;

    let [began, fenced] =
        ["TrialStarted", "stage: Setup"].map(|it| time(log.lines().find(|line| line.contains(it)).unwrap()));
    let result = scratch.json(scratch.trial("task").join("result.json"));
    let start_checkpoint = result["lhtb_docker"]["checkpoints"][0]["took_sec"].as_f64().unwrap();
    let runs = runs_in(&log);
    let wakes = Vec::from_iter(runs.iter().filter(|run| run.is_wake));
    let stretch = |from, to| Stretch { whole: to - from, ours: idle(&runs, from, to) };
    Timeline {
        start: stretch(began, wakes[0].start),
        container_and_fence: fenced - began,
        start_checkpoint,
        between_wakes: stretch(wakes[0].end, wakes[1].start),
        written_mb: bytes / 1e6,
    }
}

/// From the end of a phase's wake to the start of the next phase's, without the tests themselves.
pub fn measure_interim() {
    const PHASES: usize = 8;
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true", "", "[ -e last ]");
    let rejected = [("submit", "echo >> phases"); PHASES - 1];
    let last = format!("{GATE}; touch last");
    scratch.instruct("task", &[&rejected[..], &[("submit", &last)]].concat());
    // A checkpoint's time is not charged to the agent.
    let flags = [&PLAIN[..], &["--debug", "--checkpoints", "off"]].concat();
    let mut runner = Background::start(provider.job(&scratch, &flags).env("NO_COLOR", "1"));
    let trial = crate::support::wait_for("the trial", || scratch.trials("task").pop());
    crate::support::wait_for("the last wake", || trial.join(format!("agent/wakes/{PHASES:04}")).exists().then_some(()));
    let container = scratch.at_gate("task", &mut runner);
    let bare = floor::exec_seconds(&container);
    open_gate(&container);

    let runs = runs_in(&runner.wait().exits(0).stderr);
    let wakes = Vec::from_iter(runs.iter().filter(|run| run.is_wake));
    let share = median(wakes.windows(2).map(|pair| idle(&runs, pair[0].end, pair[1].start)));
    row("an interim grading: our share", share * 1000.0, "ms", None);
    row("  in bare execs", share / bare, "execs", Some(Goal::Under(3.0)));
}

fn runs_in(log: &str) -> Vec<Run> {
    Vec::from_iter(log.lines().filter_map(|line| {
        let (seconds, command) = line.split_once("ran_sec=")?.1.split_once(' ')?;
        let end = time(line);
        Some(Run { start: end - seconds.parse::<f64>().ok()?, end, is_wake: command.contains("codex exec") })
    }))
}

fn time(line: &str) -> f64 {
    DateTime::parse_from_rfc3339(line.split(' ').next().unwrap()).unwrap().timestamp_micros() as f64 / 1e6
}

/// The time between `from` and `to` in which no command ran.
fn idle(runs: &[Run], from: f64, to: f64) -> f64 {
    let mut runs = Vec::from_iter(runs.iter().filter(|run| run.end > from && run.start < to));
    runs.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut idle = 0.0;
    let mut reached = from;
    for run in runs {
        idle += (run.start - reached).max(0.0);
        reached = reached.max(run.end);
    }
    idle + (to - reached).max(0.0)
}
