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
    std::fs::create_dir(scratch.path("own copy")).unwrap();
    for (part, volume) in fetched["parts"].as_object().unwrap() {
        let holder = docker(&["create", "--volume", &format!("{}:/{part}:ro", volume.as_str().unwrap()), BASE_IMAGE]);
        docker(&["cp", &format!("{holder}:/{part}"), scratch.path("own copy").to_str().unwrap()]);
        docker(&["rm", &holder]);
    }
    let commit = commit_all(&scratch.path("own copy/loopx"));
    let settings = format!(
        "CODEX_BIN='own copy/codex/bin/codex'\nLOOPX_PORTABLE_PYTHON='own copy/python'\nLOOPX_NODE_DIR='own copy/node'\n\
         LOOPX_SRC_DIR='own copy/loopx'\nLOOPX_EXPECTED_COMMIT={commit}\n"
    );
    scratch.write(".env", settings);

    let own = runtime();
    let parts = ["codex", "python", "node", "loopx"];
    assert!(parts.iter().all(|part| own["parts"][part] != fetched["parts"][part]));
    let volumes = parts.map(|part| Volume(own["parts"][part].as_str().unwrap().to_owned()));
    assert_eq!(own["versions"]["loopx_commit"], commit);
    finish(&mut scratch.job(&["-a", "codex", "--scripted-model"])).exits(0);
    scratch.assert_reward("a", 1.0);
    let mounts = scratch.result("a")["lhtb_docker"]["services"][0]["mounts"].to_string();
    assert!(volumes.iter().all(|volume| mounts.contains(&volume.0)), "{mounts}");
}
