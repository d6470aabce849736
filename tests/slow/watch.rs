//! Watching a job from outside: `status`, `logs` and `events.jsonl`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::trial::{GATE, open_gate};
use crate::support::{Background, Scratch, docker, wait_for};

fn status(scratch: &Scratch) -> Value {
    scratch.run(&["status", "jobs/job", "--json"]).exits(0).json()
}

fn row(status: &Value, task: &str) -> Value {
    status["trials"].as_array().unwrap().iter().find(|row| row["task"] == task).unwrap().clone()
}

fn start(scratch: &Scratch, args: &[&str]) -> Background {
    let mut runner = Background::start(&mut scratch.job(args));
    wait_for("the plan", || {
        assert_eq!(runner.so_far().status, None, "{:?}", runner.so_far());
        scratch.path("jobs/job/plan.json").exists().then_some(())
    });
    runner
}

#[test]
fn a_job_can_be_watched_from_start_to_end() {
    let scratch = Scratch::new();
    let solution = format!(r"printf 'before \033]0;title\007\033[2Jthe gate\n'; {GATE}; echo after the gate");
    scratch.task("long", "[agent]\ntimeout_sec = 3000", &solution, "true");
    scratch.task("lost", "[agent]\ntimeout_sec = 600", "true", "exit 3");
    let runner = start(&scratch, &["-a", "oracle", "-n", "1"]);
    let mut follower = Background::start(&mut scratch.command(&["logs", "jobs/job", "lon", "-f"]));
    wait_for("the solution's output", || follower.so_far().stdout.contains("the gate").then_some(()));

    let running = wait_for("a sample of memory", || {
        Some(status(&scratch))
            .filter(|it| row(it, "long")["stage"] == "agent" && row(it, "long")["memory_bytes"].is_u64())
    });
    assert_eq!((&running["state"], &row(&running, "lost")["stage"]), (&json!("running"), &json!("queued")));
    assert!((600.0..=3000.0).contains(&row(&running, "long")["time_left_sec"].as_f64().unwrap()));
    scratch.run(&["status", "jobs/job"]).exits(0).says("job: running, 0/2 done, 1 active, 1 queued");

    open_gate(&scratch.objects("container")[0]);
    let followed = follower.wait().exits(0).says("after the gate").stdout;
    let progress = runner.wait().exits(1).says("no reward (RewardFileNotFoundError)");
    assert!(!format!("{followed}{}", progress.stderr).contains(['\x1b', '\x07']), "{followed:?} {progress:?}");
    assert_eq!(scratch.run(&["logs", "jobs/job", "long"]).exits(0).stdout, followed);
    scratch.run(&["logs", "jobs/job", "lo"]).exits(2).says("matches 2 trials");
    scratch.run(&["logs", "jobs/job", "absent"]).exits(2).says("name one of lo");
    scratch.run(&["status", "tasks"]).exits(2).says("no plan.json");

    let ended = status(&scratch);
    let totals = ["finished", "errors", "mean"].map(|key| &ended["totals"][key]);
    assert_eq!(json!([ended["state"], totals]), json!(["finished", [2, 1, 0.5]]));
    assert_eq!(row(&ended, "lost")["exception_type"], "RewardFileNotFoundError");

    let log = scratch.read("jobs/job/events.jsonl");
    let events = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!([&events[0]["event"], &events[events.len() - 1]["event"]], ["job_started", "job_finished"]);
    let own = Vec::from_iter(events.iter().filter(|event| event["trial"] == row(&ended, "long")["name"]));
    let stages = Vec::from_iter(own.iter().filter_map(|event| event["stage"].as_str()));
    assert!(stages.windows(2).any(|pair| pair == ["agent", "grading"]), "{log}");
    let last = own[own.len() - 1];
    assert_eq!(
        json!([own[0]["event"], last["event"], last["reward"]]),
        json!(["trial_started", "trial_finished", 1.0])
    );
}

#[test]
fn a_wake_whose_runner_is_killed_keeps_its_tokens_and_its_transcript() {
    let scratch = Scratch::new();
    let work = "[ -e /tmp/began ] || { touch /tmp/began; sleep 3000; }";
    scratch.task("task", "[agent]\ntimeout_sec = 3000", work, "true");
    let runner = start(&scratch, &["-a", "codex", "--scripted-model"]);
    let tokens = |status: &Value| status["totals"]["spend"]["usage"]["input_tokens"].as_u64().unwrap();
    let running = wait_for("tokens", || Some(status(&scratch)).filter(|status| tokens(status) > 0));
    assert!(row(&running, "task")["since_request_sec"].is_f64(), "{running:#}");
    let container = &scratch.objects("container")[0];
    wait_for("the work", || docker(&["exec", container, "ls", "/tmp"]).contains("began").then_some(()));
    runner.signal(Signal::KILL);
    runner.wait();

    let dead = status(&scratch);
    assert_eq!((&dead["state"], &row(&dead, "task")["stage"]), (&json!("dead"), &json!("parked")));
    assert!(tokens(&dead) >= tokens(&running));
    scratch.run(&["status", "jobs/job"]).exits(0).says("lhtb-docker resume jobs/job");
    scratch.run(&["logs", "jobs/job", "task", "-f"]).exits(0).says("== wake");

    scratch.run(&["resume", "jobs/job"]).exits(0);
    let result = scratch.result("task");
    let wakes = result["lhtb_docker"]["steps"][0]["phases"][0]["wakes"].as_array().unwrap();
    assert_eq!(json!([wakes[0]["outcome"], wakes[0]["usage"]["input_tokens"]]), json!(["interrupted", tokens(&dead)]));
    let total: u64 = wakes.iter().map(|wake| wake["usage"]["input_tokens"].as_u64().unwrap()).sum();
    assert!(total > tokens(&dead));
    let trajectory = scratch.json(scratch.trial("task").join("agent/trajectory.json"));
    let totals = [
        &result["agent_result"]["n_input_tokens"],
        &trajectory["final_metrics"]["total_prompt_tokens"],
        &scratch.json("jobs/job/result.json")["stats"]["n_input_tokens"],
    ];
    assert_eq!(json!(totals), json!([total, total, total]));
    scratch.run(&["logs", "jobs/job", "task"]).exits(0).says("== interrupted").says("\n$ ").says("\nagent: ");
}
