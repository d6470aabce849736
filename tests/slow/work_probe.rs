//! The work probe's script, under the host's Python 3.11 or later. `options` has it in a trial.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Background, Outcome, Scratch, finish, wait_for};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/agent/loopx/work_probe.py");
const LABELS: &str = "--output out --input-revision r1 --planned-method-id m --executed-method-id m --evidence-ref e";
const ONE: &str = "--candidate-file a";
/// Leaves a process that is not the group's leader, and that outlasts any test.
const LINGER: &str = "sleep 900 & echo $! > new; mv new child; wait";

/// One call of the probe, in a folder with the files `a` and `b`.
struct Probe {
    scratch: Scratch,
    outcome: Outcome,
}

fn command(scratch: &Scratch, flags: &str, code: &str) -> Command {
    scratch.write("a", "first").write("b", "second");
    let mut command = Command::new("python3");
    command.args(["-I", SCRIPT]).args(LABELS.split(' ')).args(flags.split_whitespace());
    command.args(["--", "sh", "-c", code]).current_dir(scratch.path(""));
    command
}

impl Probe {
    #[track_caller]
    fn run(flags: &str, code: &str, status: i32) -> Self {
        let scratch = Scratch::new();
        let outcome = finish(&mut command(&scratch, flags, code)).exits(status);
        Self { scratch, outcome }
    }

    fn reported(&self) -> Value {
        let observation = self.scratch.json("out");
        json!([observation["search_iterations"], observation["stop_reason"], observation["exit_code"]])
    }

    fn has(&self, name: &str) -> bool {
        self.scratch.path(name).exists()
    }
}

fn report(diagnostics: &str) -> String {
    format!("printf %s '{diagnostics}' > \"$LOOPX_RESEARCH_DIAGNOSTICS\"")
}

fn wait_for_the_end_of_the_child(scratch: &Scratch) {
    let stat = format!("/proc/{}/stat", scratch.read("child").trim());
    let is_gone = || std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "));
    wait_for("the child's end", || is_gone().then_some(()));
}

#[test]
fn an_observation_names_the_candidate_and_passes_the_commands_result_on() {
    let probe = Probe::run("--candidate-file b --candidate-file ./a", "echo said; exit 3", 3);
    let sha256 = |text: &str| hex::encode(Sha256::digest(text));
    let manifest = format!(r#"{{"a":"{}","b":"{}"}}"#, sha256("first"), sha256("second"));
    let mut observation = probe.scratch.json("out");
    assert!(observation["elapsed_seconds"].take().as_f64().unwrap() > 0.0);
    let expected = json!({
        "schema_version": "explore_execution_observation_v0", "candidate_sha256": sha256(&manifest),
        "input_revision": "r1", "planned_method_id": "m", "executed_method_id": "m", "change_reason": null,
        "elapsed_seconds": null, "limit_seconds": null, "search_iterations": null, "stop_reason": "process_exit:3",
        "evidence_refs": ["e"], "exit_code": 3,
    });
    assert_eq!((observation, probe.outcome.stdout.as_str()), (expected, "said\n"));
    assert!(!probe.has("out.memory.json"));
}

#[test]
fn a_bad_call_is_refused_before_the_command_runs() {
    let many = |count| format!("{ONE} ").repeat(count);
    assert!(Probe::run(&many(32), "true", 0).has("out"));
    for (flags, said) in [
        (String::new(), "--candidate-file"),
        (many(33), "at most 32"),
        ("--candidate-file .".into(), "must be a readable file"),
        (format!("{ONE} --output b"), "--output b exists"),
        (format!("{ONE} --output nowhere/out"), "a folder that exists"),
        (format!("{ONE} --diagnostics b"), "--diagnostics b exists"),
        (format!("{ONE} --executed-method-id other"), "give --change-reason"),
        (format!("{ONE} --planned-method-id a/b"), "--planned-method-id must"),
        (format!("{ONE} --evidence-ref /tmp/log"), "--evidence-ref must"),
        (format!("{ONE} --input-revision {}", "r".repeat(161)), "--input-revision must"),
        (format!("{ONE} --limit-seconds nan"), "--limit-seconds must"),
        (format!("{ONE} --memory-limit-bytes 0"), "--memory-limit-bytes must"),
    ] {
        let probe = Probe::run(&flags, "touch ran", 2);
        assert!(!probe.has("ran") && !probe.has("out") && probe.scratch.read("b") == "second", "{flags}");
        probe.outcome.says(said);
    }
}

#[test]
fn a_candidate_that_changes_gets_no_observation() {
    let same_time = "cp -p a old; echo more >> a; touch -r old a";
    for code in [same_time, "rm a", "sleep 0.1; printf other > a; printf first > a"] {
        let probe = Probe::run(&format!("{ONE} --memory-limit-bytes 1"), code, 0);
        assert!(!probe.has("out") && !probe.has("out.memory.json"), "{code}");
        probe.outcome.says("a candidate changed");
    }
}

#[test]
fn the_limit_kills_the_whole_process_group() {
    let code = format!("{}; {LINGER}", report(r#"{"search_iterations": 7, "stop_reason": "converged"}"#));
    let probe = Probe::run(&format!("{ONE} --limit-seconds 2"), &code, 124);
    assert_eq!(probe.reported(), json!([7, "host_timeout", 124]));
    wait_for_the_end_of_the_child(&probe.scratch);
}

#[test]
fn a_signal_for_the_probe_ends_the_command_too() {
    let scratch = Scratch::new();
    let probe = Background::start(&mut command(&scratch, ONE, LINGER));
    wait_for("the child", || scratch.path("child").exists().then_some(()));
    probe.signal(Signal::TERM);
    probe.wait().exits(143);
    wait_for_the_end_of_the_child(&scratch);
    assert!(!scratch.path("out").exists());
}

#[test]
fn only_diagnostics_that_fit_the_schema_are_taken() {
    let padded = |length| format!("{:length$}", r#"{"search_iterations": 7, "stop_reason": "converged"}"#);
    let probe = Probe::run(&format!("{ONE} --diagnostics kept"), &format!("cd /; {}", report(&padded(4096))), 0);
    assert_eq!((probe.reported(), probe.has("kept")), (json!([7, "converged", 0]), true));
    for code in [
        report(&padded(4097)),
        report("{"),
        report(&"[".repeat(4000)),
        report(r#"{"search_iterations": true}"#),
        report(r#"{"stop_reason": "two\nlines"}"#),
        report(r#"{"exit_code": 1}"#),
        "mkfifo \"$LOOPX_RESEARCH_DIAGNOSTICS\"".to_owned(),
    ] {
        let probe = Probe::run(ONE, &code, 0);
        assert_eq!(probe.reported(), json!([null, "process_exit:0", 0]), "{code}");
        probe.outcome.says("the diagnostics are left out");
    }
}

#[test]
fn memory_is_summed_over_the_group_and_limits_nothing() {
    let hold = "python3 -c 'import time; held = b\"x\" * 30_000_000; time.sleep(2)'";
    let probe = Probe::run(&format!("{ONE} --memory-limit-bytes 1000"), &format!("{hold} & {hold}; wait"), 0);
    let memory = probe.scratch.json("out.memory.json");
    assert_eq!(memory["candidate_sha256"], probe.scratch.json("out")["candidate_sha256"]);
    assert!((60_000_000..120_000_000).contains(&memory["peak_pss_bytes"].as_u64().unwrap()), "{memory}");
    assert_eq!(memory["exceeds_reference"], true);
}

#[test]
fn a_side_file_that_cannot_be_written_changes_no_result() {
    let probe = Probe::run(&format!("{ONE} --memory-limit-bytes 1000"), "mkdir out.memory.json; exit 5", 5);
    assert_eq!(probe.reported(), json!([null, "process_exit:5", 5]));
    probe.outcome.says("out.memory.json was not written");
}
