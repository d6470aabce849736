//! What a user does with checkpoints: list, regrade, look inside, and drop them.

use std::io::{Read, Write};
use std::process::Stdio;

use rustix::pty;
use serde_json::{Value, json};

use crate::support::provider::{KEY, PLAIN, Provider, polls};
use crate::support::trial::{each, wakes};
use crate::support::{Background, Scratch, finish};

const CONTINUES: &str = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";

fn oracle_job(scratch: &Scratch) {
    finish(&mut scratch.job(&["--checkpoints", "final"])).exits(0);
}

fn listed(scratch: &Scratch, job: &str) -> Vec<Value> {
    scratch.run(&["checkpoints", job, "--json"]).exits(0).json()["checkpoints"].as_array().unwrap().clone()
}

fn reported(scratch: &Scratch, job: &str) -> Value {
    scratch.run(&["report", job, "--json"]).exits(0).json()["arms"][0].clone()
}

#[test]
fn a_mended_test_moves_the_reward_with_no_model_no_key_and_no_change_to_the_job() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("faulty", "", "echo 42 > answer", "[ $(cat anwser) = 42 ]").task("sound", "", "true", "true");
    finish(&mut provider.job(&scratch, &PLAIN)).exits(0);
    scratch.assert_reward("faulty", 0.0);
    let files = scratch.job_files();
    let requests = provider.requests().len();

    scratch.write("tasks/faulty/tests/test.sh", scratch.read("tasks/faulty/tests/test.sh").replace("anwser", "answer"));
    let outcome = scratch.run(&["regrade", "jobs/job", "--job-name", "mended"]).exits(0).says("1 of 2 rewards moved");
    let moved = outcome.stdout.lines().skip_while(|line| !line.starts_with("Moved")).nth(1).unwrap();
    assert!(moved.starts_with("faulty__") && moved.ends_with("0.0000  1.0000"), "{moved}");
    let arm = reported(&scratch, "jobs/mended");
    assert_eq!((&arm["score"]["mean"], &arm["trials"][0]["parent"]["reward"]), (&json!(1.0), &json!(0.0)));
    let of_the_work = provider.requests_of(&wakes(&scratch.result("faulty"))[0]);
    assert_eq!(arm["trials"][0]["usage"]["input_tokens"], 100 * (2 + polls(&of_the_work)));
    assert_eq!(arm["rules"]["departures"][0]["rule"], "regrade");
    for form in [&[][..], &["--html"]] {
        scratch.run(&[&["report", "jobs/mended"], form].concat()).exits(0).says("a regrade of job at final");
    }

    std::fs::rename(scratch.path("tasks"), scratch.path("moved")).unwrap();
    scratch.run(&["regrade", "jobs/job", "--job-name", "kept"]).exits(0).says("pass -p").says("0 of 2 rewards moved");
    let one_task = ["regrade", "jobs/job", "-p", "moved/sound", "--job-name", "one"];
    finish(&mut provider.serve(scratch.command(&one_task))).exits(0).says("only 1 of the 2").says("0 of 1 reward");
    scratch.run(&one_task).exits(2).says("exists already");
    scratch.run(&["regrade", "jobs/job", "-p", "moved", "--at", "wake-9"]).exits(2).says("one such as final");
    scratch.run(&["regrade", "jobs/job", "-p", "moved", "-o", "jobs/job"]).exits(2).says("inside the job");
    scratch.run(&["fork", "jobs/mended", "faulty"]).exits(2).says("fork the job job");
    assert_eq!(std::fs::read_dir(scratch.path("jobs")).unwrap().count(), 4);
    assert!(scratch.job_files() == files, "the job has changed");
    assert_eq!(provider.requests().len(), requests);
    scratch.assert_nothing_left();
}

#[test]
fn checkpoints_within_a_wake_give_the_reward_over_time_and_hold_no_secret_and_nothing_of_the_graders() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let token = "cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep -m1 ^LHTB_WAKE_TOKEN= > token";
    let first =
        format!("{token}; echo {KEY} > key; mkdir -p /tests; echo 0.5 | tee answer /tests/own /logs/verifier/own");
    // It waits for a checkpoint by the clock to freeze it, which it notices when it is thawed.
    let second = format!(
        "{token}; echo 0.75 > answer; trap 'n=$((n+1))' CONT; until ((n > 1)); do sleep 0.2; done; echo 1 > answer"
    );
    scratch.task("task", CONTINUES, "", "true").instruct("task", &[("submit", &first), ("submit", &second)]);
    // On a busy machine the first checkpoint by the clock comes before the first answer.
    let test = "#!/bin/bash\n# only-the-grader-has-this\ncp $0 /logs/verifier/copy\n\
                grep . answer > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt";
    scratch.write("tasks/task/tests/test.sh", test);
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--checkpoints", "phase,3"]].concat())).exits(0);

    let checkpoints = listed(&scratch, "jobs/job");
    let reward_of = |name: &str| checkpoints.iter().find(|it| it["name"] == name).unwrap()["reward"].clone();
    assert_eq!(["phase-1", "phase-2", "final"].map(reward_of), [0.5, 1.0, 1.0]);
    let mut has_masked_a_token = false;
    for name in checkpoints.iter().map(|checkpoint| checkpoint["name"].as_str().unwrap()) {
        scratch.run(&["files", "jobs/job", "task", "--at", name, "--all", "-o", name]).exits(0);
        for folder in ["tests", "logs/verifier"] {
            assert!(!scratch.path(name).join(folder).exists(), "{name} holds {folder}");
        }
        for file in
            walkdir::WalkDir::new(scratch.path(name)).into_iter().flatten().filter(|it| it.file_type().is_file())
        {
            let text = scratch.read(file.path());
            assert!(!text.contains(KEY) && !text.contains("only-the-grader"), "{}", file.path().display());
            has_masked_a_token |= name.starts_with("sec-") && text.starts_with("LHTB_WAKE_TOKEN=****");
        }
    }
    assert!(has_masked_a_token && scratch.read("final/app/key").starts_with("****"));

    let regrade = ["regrade", "jobs/job", "--at", "all", "--job-name", "curve"];
    scratch.run(&regrade).exits(1).says("the saved work holds the value of OPENAI_API_KEY");
    finish(&mut provider.serve(scratch.command(&["resume", "jobs/curve"]))).exits(0);
    let points = reported(&scratch, "jobs/curve")["trials"][0]["regraded_checkpoints"].as_array().unwrap().clone();
    assert_eq!(each(&points, "/point"), each(&checkpoints, "/name"));
    let mut rewards = Vec::from_iter(points.iter().filter_map(|it| it["reward"].as_f64()).filter(|it| *it > 0.0));
    rewards.dedup();
    assert_eq!(rewards, [0.5, 0.75, 1.0]);
    scratch.run(&["report", "jobs/curve", "--html"]).exits(0).says("phase-1: 0.5000");
}

#[test]
fn files_lists_and_extracts_the_agents_changes_without_an_engine_and_clean_drops_them() {
    let scratch = Scratch::new();
    let work =
        "mkdir new; echo a > new/file; echo b >> given; rm unwanted /etc/group; ln -s /etc link; touch $'\\e[2Jodd'";
    scratch.task("task", "", work, "true");
    for name in ["given", "unwanted", "untouched"] {
        scratch.write(format!("tasks/task/environment/{name}"), "text\n");
    }
    oracle_job(&scratch);
    let run = |args: &[&str]| {
        finish(scratch.command(args).env("DOCKER_HOST", format!("unix://{}", scratch.path("none").display())))
    };

    let listing = run(&["files", "jobs/job", "ta"]).exits(0).stdout;
    let wanted = "added 0 B /app/odd|changed 7 B /app/given|added /app/link -> /etc|added /app/new/|added 2 B /app/new/file|\
                  deleted /app/unwanted|deleted /etc/group";
    let lines = listing.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert_eq!(Vec::from_iter(lines).join("|"), wanted);
    assert_eq!(run(&["files", "jobs/job", "task", "--json"]).exits(0).json()["files"][0]["path"], "/app/\x1b[2Jodd");
    run(&["files", "jobs/job", "task", "--all"]).exits(0).says("/app/untouched");
    run(&["files", "jobs/job", "task", "-o", "out"]).exits(0);
    assert_eq!(scratch.read("out/app/given") + &scratch.read("out/app/new/file"), "text\nb\na\n");
    run(&["files", "jobs/job", "task", "--service", "db"]).exits(2).says("one of main");
    run(&["checkpoints", "jobs/job"]).exits(0).says("final").says("1.0000");

    run(&["clean", "jobs/job", "--checkpoints", "--dry-run"]).exits(0).says("would free");
    assert_eq!(listed(&scratch, "jobs/job")[0]["removed"], false);
    run(&["clean", "jobs/job", "--checkpoints"]).exits(0).says("of 1 trial, which freed").says(" kB");
    assert_eq!(listed(&scratch, "jobs/job")[0]["removed"], true);
    run(&["files", "jobs/job", "task"]).exits(2).says("has been removed");
    run(&["regrade", "jobs/job"]).exits(2).says("has been removed");
    scratch.assert_reward("task", 1.0);
}

#[test]
fn a_checkpoint_beyond_the_limit_is_missed_and_the_trial_keeps_its_reward() {
    let scratch = Scratch::new();
    scratch.task("huge", "", "truncate -s 1T sparse", "true").task("device", "", "mknod null c 1 3", "true");
    oracle_job(&scratch);
    scratch.assert_reward("huge", 1.0);
    scratch.run(&["checkpoints", "jobs/job", "huge"]).exits(0).says("missed").says("/app/sparse");
    let outcome = scratch.run(&["regrade", "jobs/job", "--job-name", "again"]).exits(1);
    outcome.says("NoCheckpointError").says("could not hold the device /app/null").says("1 of 2 rewards moved");
}

#[test]
fn a_shell_is_the_agents_fenced_container_with_a_terminal_or_a_status_and_keeps_nothing() {
    let scratch = Scratch::new();
    let toml = "[agent]\nuser = 'agent'\n[environment]\nallow_internet = false";
    scratch.task("task", toml, "echo work > /tmp/answer", "true");
    oracle_job(&scratch);
    let files = scratch.job_files();

    let look =
        "cat /tmp/answer; rm /tmp/answer; id -un; pwd; wc -l < /proc/net/route; ls /tests; echo \"$1\" >&2; exit 7";
    let outcome = scratch.run(&["shell", "jobs/job", "task", "--", "bash", "-c", look, "-", "$(a) b"]).exits(7);
    assert!(outcome.stdout == "work\nagent\n/app\n1\n" && outcome.stderr.ends_with("$(a) b\n"), "{outcome:?}");
    scratch.write("input", "cat /tmp/answer; exit 3");
    let input = std::fs::File::open(scratch.path("input")).unwrap();
    assert_eq!(finish(scratch.command(&["shell", "jobs/job", "task"]).stdin(input)).exits(3).stdout, "work\n");

    let ours = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&ours).unwrap();
    let size = rustix::termios::Winsize { ws_row: 33, ws_col: 111, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&ours, size).unwrap();
    let theirs = || -> Stdio {
        pty::ioctl_tiocgptpeer(&ours, pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY).unwrap().into()
    };
    let mut shell = scratch
        .command(&["shell", "jobs/job", "task"])
        .stdin(theirs())
        .stdout(theirs())
        .stderr(theirs())
        .spawn()
        .unwrap();
    let mut terminal = std::fs::File::from(ours);
    let mut screen = Vec::new();
    terminal.write_all(b"for try in {1..100}; do stty size | grep '^33' && exit 5; sleep 0.1; done; exit\n").unwrap();
    // A terminal's end is an error.
    let _ = terminal.read_to_end(&mut screen);
    let screen = String::from_utf8_lossy(&screen);
    assert!(shell.wait().unwrap().code() == Some(5) && screen.contains("33 111"), "{screen}");

    let mut waiting = Background::start(&mut scratch.command(&[
        "shell",
        "jobs/job",
        "task",
        "--",
        "bash",
        "-c",
        "echo in; sleep 600",
    ]));
    crate::support::wait_for("the command", || waiting.running().stdout.contains("in").then_some(()));
    waiting.signal(rustix::process::Signal::HUP);
    waiting.wait().exits(130);
    assert!(scratch.job_files() == files, "the job has changed");
    scratch.assert_nothing_left();
}
