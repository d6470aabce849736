//! What a sample costs, and how soon a submission is answered. SForge is measured if `LHTB_TEST_SFORGE` names its Python.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::images::Images;
use crate::support::sforge::{climb, rounds};
use crate::support::{Background, Scratch, finish, wait_for};
use crate::{Goal, REPEATS, median, row, timed};

const SAMPLES: usize = 144;
/// 10 MB that do not compress, in 100 files. It then changes one of them each second.
const EDITOR: &str = "echo 1 > out/score; head -c 10MB /dev/urandom | split -d -b 100kB - out/
    for n in {1..999}; do echo $n >> out/$(printf %02d $((RANDOM % 90))); sleep 1; done";
const SUBMITTER: &str =
    "echo 1 > out/score; TIMEFORMAT=%R; for n in 1 2 3; do { time sforge-submit > /dev/null; } 2>> out/times; done";

pub fn measure() {
    let scratch = Scratch::new();
    let images = climb(&scratch);
    let sforge = std::env::var_os("LHTB_TEST_SFORGE");
    if sforge.is_some() {
        give_judge_tar(&scratch, &images);
    }
    let budget = (SAMPLES + 1).to_string();
    let samples =
        rounds(&run(&scratch, "samples", EDITOR, &["--eval-interval", "1", "--agent-timeout-sec", &budget]), "sample");
    assert_eq!(samples.len(), SAMPLES);
    let of = |key: &'static str| samples.iter().map(move |sample| sample[key].as_f64().unwrap());
    row("A sample of 10 MB stops the agent for", median(of("took_sec")), "s", Some(Goal::Under(0.5)));
    let archives = 10.0 * SAMPLES as f64;
    row("  144 of them take", of("stored_bytes").sum::<f64>() / 1e6, "MB", Some(Goal::Under(archives / 10.0)));

    let trial = run(&scratch, "submissions", SUBMITTER, &["--ak", "idle_wake_limit=1"])["trial_name"].take();
    let times = scratch.read(format!("jobs/submissions/{}/artifacts/work/out/times", trial.as_str().unwrap()));
    let of_sforge = sforge.map(|python| under_sforge(&scratch, python.into()));
    row(
        "A submission is answered in",
        median(times.lines().map(|it| it.parse().unwrap())),
        "s",
        of_sforge.map(Goal::Under),
    );
}

/// SForge unpacks the work with the judge's own `tar`, which the base image lacks.
fn give_judge_tar(scratch: &Scratch, images: &Images) {
    let benchmark: Value = serde_yaml::from_str(&scratch.read("tasks/BENCHMARK.yaml")).unwrap();
    let name = format!("{}.judge.climb:v1", benchmark["name"].as_str().unwrap());
    let base = std::env::var("LHTB_TEST_GRADERS_IMAGE").expect("SForge's judge is made from LHTB_TEST_GRADERS_IMAGE");
    images.derive(&name, &base, &[], "mkdir -p /work/out; touch /work/out/judges-own");
}

fn run(scratch: &Scratch, job: &str, agent: &str, flags: &[&str]) -> Value {
    let command = format!("command={}", json!(["bash", "-c", agent]));
    let fixed = ["run", "-p", "tasks", "-a", "command", "--ak", &command, "--scripted-model", "--job-name", job, "-y"];
    scratch.run(&[&fixed, flags].concat()).exits(0);
    scratch.only_result_of(job)
}

/// Its own tool, run on this machine against its own server.
fn under_sforge(scratch: &Scratch, python: PathBuf) -> f64 {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let in_scratch = |program: &std::ffi::OsStr| {
        let mut command = Command::new(program);
        command.current_dir(scratch.path("")).env("SFORGE_ADMIN_SECRET", "secret");
        command
    };
    let serve = ["-m", "sforge", "serve", "--host", "127.0.0.1", "--port", &address.port().to_string()];
    let mut server = Background::start(in_scratch(python.as_ref()).args(serve));
    wait_for("SForge's server", || {
        server.running();
        TcpStream::connect(address).ok()
    });
    let entry = json!({"task_id": "climb", "run_id": "run", "admin_secret": "secret"}).to_string();
    let register = ["-sS", &format!("http://{address}/api/v1/register"), "--json", &entry];
    let token = finish(Command::new("curl").args(register)).exits(0).json()["token"].take();
    let peer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/sforge_peer.py");
    scratch
        .write("tool", finish(in_scratch(python.as_ref()).args([peer, "tool"])).exits(0).stdout)
        .write("out/score", "1");
    let mut tool = in_scratch(scratch.path("tool").as_ref());
    tool.env("SFORGE_JUDGE_URL", format!("http://{address}")).env("SFORGE_TOKEN", token.as_str().unwrap());
    tool.env("SFORGE_SUBMIT_PATHS", "out");
    median((0..REPEATS).map(|_| timed(|| finish(&mut tool).exits(0).says("hint-1")).0))
}
