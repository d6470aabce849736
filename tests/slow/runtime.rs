//! The runtime's volumes: what users may supply, and what a bad download or a crash leaves behind.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::support::images::{Volume, commit_all, ensure_base};
use crate::support::{BASE_IMAGE, Background, PROGRAM, Scratch, docker, finish, unique};

const LIST: &[&str] = &["images", "list", "--runtime", "--json", "-p", "tasks"];
const BUILD: &[&str] = &["images", "build", "--runtime", "--json", "-p", "tasks"];

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.task("a", "", "", "true");
    scratch
}

/// A real x86-64 program that answers `--version` with 0.x.
fn program(scratch: &Scratch, path: &str) {
    std::fs::create_dir_all(scratch.path(path).parent().unwrap()).unwrap();
    std::fs::copy(PROGRAM, scratch.path(path)).unwrap();
}

/// Commits the smallest LoopX there can be to `checkout/`, and returns the commit.
fn checkout(scratch: &Scratch) -> String {
    scratch
        .write("checkout/pyproject.toml", "[project.scripts]\nloopx = 'loopx.start:go'")
        .write("checkout/loopx/__init__.py", format!("__version__ = '9.9'  # {}", unique("checkout")))
        .write("checkout/loopx/start.py", "def go():\n    print('from the checkout')");
    commit_all(&scratch.path("checkout"))
}

#[test]
fn a_supplied_part_that_cannot_work_is_refused_by_name() {
    let scratch = scratch();
    let mut for_arm = b"\x7fELF\x02\x01\x01".to_vec();
    for_arm.resize(64, 0);
    for_arm[18] = 183;
    scratch.write("arm/codex", &for_arm).write("npm/codex", "#!/usr/bin/env node").write("venv/pyvenv.cfg", "");
    for path in ["alone/codex", "old/bin/python3", "old/bin/node", "venv/bin/python3"] {
        program(&scratch, path);
    }
    let commit = checkout(&scratch);
    scratch.write("checkout/loopx/start.py", "edited");
    for (settings, complaint) in [
        ("CODEX_BIN=missing", "No such file"),
        ("CODEX_BIN=arm/codex", "another architecture"),
        ("CODEX_BIN=npm/codex", "launcher script"),
        ("CODEX_BIN=alone/codex", "codex-code-mode-host is not beside it"),
        ("LOOPX_PORTABLE_PYTHON=old", "3.11 or later"),
        ("LOOPX_PORTABLE_PYTHON=venv", "virtual environment"),
        ("LOOPX_NODE_DIR=old", "22.22.3 or later"),
        ("LOOPX_SRC_DIR=old", "no loopx/__init__.py"),
        ("LOOPX_EXPECTED_COMMIT=0000000", "LOOPX_SRC_DIR is not"),
        ("LOOPX_SRC_DIR=checkout\nLOOPX_EXPECTED_COMMIT=0000000", &format!("at commit {commit}")),
        (&format!("LOOPX_SRC_DIR=checkout\nLOOPX_EXPECTED_COMMIT={commit}"), "tracked files differ"),
    ] {
        let variable = settings.split('=').next().unwrap();
        scratch.write(".env", settings).run(LIST).exits(2).says(variable).says(complaint);
    }
}

#[test]
fn a_download_with_the_wrong_sum_is_refused_and_not_kept() {
    ensure_base();
    let scratch = scratch();
    checkout(&scratch);
    let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
    let alias = format!("http://{}/token-of-the-mirror", mirror.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in mirror.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nwrong");
        }
    });
    let mut build = scratch.command(BUILD);
    build
        .env("LOOPX_SRC_DIR", "checkout")
        .env("CONDA_CHANNEL_ALIAS", alias)
        .env("XDG_CACHE_HOME", scratch.path("cache"));
    let outcome =
        finish(build.env("NO_PROXY", "127.0.0.1")).exits(1).says("not the pinned").says("CONDA_CHANNEL_ALIAS");
    assert!(!outcome.stderr.contains("token-of-the-mirror"));
    assert_eq!(std::fs::read_dir(scratch.path("cache/lhtb-docker/downloads")).unwrap().count(), 0);
}

#[test]
fn two_runners_finish_a_half_filled_volume_once_and_any_user_can_run_it() {
    ensure_base();
    let scratch = scratch();
    let commit = checkout(&scratch);
    program(&scratch, "codex/codex");
    program(&scratch, "codex/codex-code-mode-host");
    scratch
        .write("checkout/.env", "untracked")
        .write(".env", format!("CODEX_BIN=codex/codex\nLOOPX_SRC_DIR=checkout\nLOOPX_EXPECTED_COMMIT={commit}"));
    let planned = scratch.run(LIST).exits(0).json()["runtime"].clone();
    let volume = |name: &serde_json::Value| name.as_str().unwrap().to_owned();
    let [codex, loopx] = ["codex", "loopx"].map(|part| Volume(volume(&planned["parts"][part])));
    let run = |user, mounts: &[String], script| {
        let mounts = Vec::from_iter(mounts.iter().flat_map(|mount| ["-v", mount]));
        docker(
            &[&["run", "--rm", "--network=none", "-u", user], &mounts[..], &[BASE_IMAGE, "sh", "-ec", script]].concat(),
        )
    };
    run("0", &[format!("{}:/loopx", loopx.0)], "mkdir /loopx/tools; echo cut short > /loopx/tools/loopx");
    assert_eq!(scratch.run(LIST).exits(0).json()["runtime"]["status"], "will_build");

    let runners = [(); 2].map(|()| {
        let mut command = Command::new("sh");
        command.args(["-c", "umask 077; exec \"$@\"", "sh", PROGRAM]).args(BUILD).current_dir(scratch.path(""));
        Background::start(&mut command)
    });
    let outcomes = runners.map(|runner| runner.wait().exits(0));
    assert_eq!(outcomes.iter().filter(|outcome| outcome.stderr.contains("assembling LoopX")).count(), 1);
    let runtime = scratch.run(LIST).exits(0).json()["runtime"].clone();
    assert!(outcomes.iter().all(|outcome| outcome.json()["runtime"] == runtime));
    assert_eq!(runtime["versions"]["loopx"], "9.9");
    assert_eq!(runtime["versions"]["loopx_commit"], commit);
    assert_eq!(runtime["versions"]["codex"], env!("CARGO_PKG_VERSION"));

    let mounts = [
        format!("{}:/opt/lhtb:ro", volume(&runtime["volume"])),
        format!("{}:/opt/lhtb/env:ro", volume(&runtime["parts"]["python"])),
        format!("{}:/opt/lhtb/node:ro", volume(&runtime["parts"]["node"])),
        format!("{}:/opt/lhtb/codex:ro", codex.0),
        format!("{}:/opt/lhtb/loopx:ro", loopx.0),
    ];
    let script = "cd /opt/lhtb; PYTHONHOME=/none bin/loopx; bin/node -p 6*7; [ ! -e loopx/.env ]; ls loopx/loopx/__pycache__/start.*";
    assert_eq!(run("12345", &mounts, script), "from the checkout\n42\nloopx/loopx/__pycache__/start.cpython-312.pyc");
}

#[test]
fn an_arm_gets_only_the_parts_that_it_needs() {
    let scratch = Scratch::new();
    scratch.task("task", "", "touch done", "[ -e done -a -e /opt/lhtb/bin/codex -a ! -e /opt/lhtb/bin/node ]");
    // A part that is not needed is not even looked at.
    scratch.write(".env", "LOOPX_NODE_DIR=missing\nLOOPX_SRC_DIR=missing");
    finish(&mut scratch.job(&["-a", "codex", "--scripted-model", "--ak", "execution_mode=plain"])).exits(0);
    scratch.assert_reward("task", 1.0);
    let provenance = &scratch.json("jobs/job/plan.json")["provenance"];
    for key in ["runtime", "runtime_parts"] {
        assert_eq!(Vec::from_iter(provenance[key].as_object().unwrap().keys()), ["codex"]);
    }
}
