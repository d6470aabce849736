//! A trial with all four parts of the runtime taken from the user's paths. Needs git.

use crate::support::images::{Volume, commit_all};
use crate::support::{BASE_IMAGE, Scratch, docker, finish};

#[test]
fn codex_and_loopx_run_from_the_users_own_copies() {
    let scratch = Scratch::new();
    scratch.task("a", "[agent]\nuser = 'agent'\ntimeout_sec = 900", "touch done", "[ -e done ]");
    let runtime =
        || scratch.run(&["images", "build", "--runtime", "--json", "-p", "tasks"]).exits(0).json()["runtime"].take();
    let fetched = runtime();
    let mount = format!("{}:/runtime:ro", fetched["volume"].as_str().unwrap());
    let holder = docker(&["create", "--volume", &mount, BASE_IMAGE]);
    docker(&["cp", &format!("{holder}:/runtime"), scratch.path("own copy").to_str().unwrap()]);
    docker(&["rm", &holder]);
    let commit = commit_all(&scratch.path("own copy/loopx"));
    let settings = format!(
        "CODEX_BIN='own copy/codex/bin/codex'\nLOOPX_PORTABLE_PYTHON='own copy/env'\nLOOPX_NODE_DIR='own copy/env'\n\
         LOOPX_SRC_DIR='own copy/loopx'\nLOOPX_EXPECTED_COMMIT={commit}\n"
    );
    scratch.write(".env", settings);

    let own = runtime();
    assert_ne!(own["volume"], fetched["volume"]);
    let _volume = Volume(own["volume"].as_str().unwrap().to_owned());
    assert_eq!(own["versions"]["loopx_commit"], commit);
    finish(&mut scratch.job(&["-a", "codex", "--scripted-model"])).exits(0);
    scratch.assert_reward("a", 1.0);
    let mounts = scratch.result("a")["lhtb_docker"]["services"][0]["mounts"].to_string();
    assert!(mounts.contains(own["volume"].as_str().unwrap()), "{mounts}");
}
