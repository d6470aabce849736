//! The real SForge and we give the same score for the same work, on images that we built under its names.

use std::process::Command;

use serde_json::{Value, json};

use crate::located;
use crate::support::images::Images;
use crate::support::{Scratch, finish, unique};

/// Stands in for Jericho: each `up` is a point, and each other move loses one.
const JERICHO: &str = "class FrotzEnv:
    def __init__(self, rom): self.score = 0
    def reset(self): return 'a hill', {}
    def get_max_score(self): return 8
    def get_score(self): return self.score
    def close(self): pass
    def step(self, action):
        self.score += 1 if action == 'up' else -1
        return action, 0, False, {}";

/// Its judge prints the submitted `out/text`, and then what its own image has in `out/tests/`.
fn task(name: &str, mut judge: Value) -> Value {
    let is_game = judge["game_server_cmd"].is_string();
    let setup = [
        "mkdir -p /work/out/tests".to_owned(),
        format!("cat > /usr/lib/python3/dist-packages/jericho.py <<'É'\n{JERICHO}\nÉ"),
    ];
    judge["setup_cmds"] = json!([setup[0], setup[1], "echo 'CASE own OK score=1' > /work/out/tests/more"]);
    judge["eval_cmd"] = json!("cat out/text out/tests/more");
    json!({
        "task_id": name, "name": name, "base_image": "python", "platform": "linux/amd64", "cwd": "/work",
        "submit_paths": ["out"], "game_mode": is_game, "internet": false,
        "work": {"setup_cmds": ["mkdir -p /work/out/tests"], "agent_query": format!("task:{name}")}, "judge": judge,
    })
}

/// With the work of each round.
fn stand_ins() -> [(Value, Value); 4] {
    let works = |texts: [&str; 3]| {
        json!(texts.map(|text| json!({"out/text": format!("{text}\n"), "out/tests/more": "TOTAL_SCORE 1"})))
    };
    let scale = json!({"kind": "piecewise_log_min", "baseline": 100, "rank30": 50, "rank1": 10, "super_anchor": 1});
    let results = [r#"{"score": 30, "pass_rate": 0.5}"#, r#"{"score": 2, "valid": false}"#, r#"{"score": 40}"#];
    let tests = ["a.py::one PASSED\na.py::two FAILED", "== 3 passed, 1 failed in 1s ==", "ERROR a.py"];
    let cases = ["CASE 1 WA score=0\nTOTAL_SCORE 70", "CASE 1 OK score=5\nTOTAL_SCORE 60", "no score"];
    let valid = json!({"parser": "structured_json", "selection": "valid_then_score", "score_direction": "minimize", "rescale": scale});
    let game = json!({"game_server_cmd": "python3 /tmp/game_server_app.py --rom hill.z5 --port 8000", "selection": "score_first"});
    [
        (task("valid", valid), works(results)),
        (task("rate", json!({"parser": "pytest_v"})), works(tests)),
        (task("sum", json!({"parser": "score_sum", "selection": "score_first"})), works(cases)),
        (task("game", game), json!([["up", "up", "up", "up", "down", "down"], ["up", "up", "up"]])),
    ]
}

/// The agent plays its two sessions in turns, where SForge is given one after the other.
const AGENT: &str = r#"#!/usr/bin/python3
import itertools, json, os, pathlib, subprocess, sys, time, urllib.request
rounds = json.loads(pathlib.Path(__file__).with_name("work.json").read_text())[sys.stdin.read().split("task:")[1].split()[0]]
def post(path, **body):
    return json.load(urllib.request.urlopen(os.environ["GAME_SERVER_URL"] + path, json.dumps(body).encode()))
if "GAME_SERVER_URL" in os.environ:
    sessions = [post("/new")["session_id"] for _ in rounds]
    for actions in itertools.zip_longest(*rounds):
        [post(f"/{session}/step", action=action) for session, action in zip(sessions, actions) if action]
        time.sleep(1)
else:
    for work in rounds:
        [pathlib.Path(name).write_text(text) for name, text in work.items()]
        subprocess.run(["sforge-submit"], check=True)
"#;

#[test]
fn each_parser_each_choice_and_a_game_score_as_under_sforge() {
    let scratch = Scratch::new();
    let base = json!({"official_image": "lhtb-test/debian:12", "extra_packages": ["git", "python3-fastapi", "python3-uvicorn"]});
    scratch
        .write("tasks/BENCHMARK.yaml", json!({"name": unique("bench"), "base_images": {"python": base}}).to_string());
    let mut work = json!({});
    for (task, rounds) in stand_ins() {
        let name = task["task_id"].as_str().unwrap();
        scratch.write(format!("tasks/{name}.json"), task.to_string());
        work[name] = rounds;
    }
    scratch.write("stage/agent", AGENT).write("stage/work.json", work.to_string());
    let images = Images::default();
    images.build(&scratch, &["-p", "tasks/rate.json"]);
    images.build(&scratch, &["-p", "tasks"]);
    let agent = ["-a", "command", "--ak", r#"command=["agent"]"#, "--ak", "stage=stage", "--ak", "idle_wake_limit=1"];
    finish(&mut scratch.job(&[&agent[..], &["--scripted-model", "--eval-interval", "2"]].concat())).exits(0);

    let mut peer = Command::new(located("LHTB_TEST_SFORGE"));
    peer.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/sforge_peer.py")).current_dir(scratch.path(""));
    let of_sforge = finish(peer.args(["judge", "tasks", &work.to_string()])).exits(0).json();
    for (name, score) in [("valid", 30.0), ("rate", 0.75), ("sum", 70.0), ("game", 3.0)] {
        let rewards = scratch.result(name)["verifier_result"]["rewards"].take();
        assert_eq!(rewards["score"], score, "{name}");
        for key in ["reward", "pass_rate", "score"] {
            let [ours, theirs] = [&rewards, &of_sforge[name]].map(|it| it[key].as_f64().unwrap());
            assert!((ours - theirs).abs() < 1e-9, "{name}: {rewards} against {}", of_sforge[name]);
        }
    }
    assert!(!scratch.path("logs/build_images").exists(), "SForge did not find our images by its names");
    scratch.assert_nothing_left();
}
