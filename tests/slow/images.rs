//! Builds, the two verifier recipes and local pins, through `images`.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;

use crate::support::images::{Images, ensure_base, entry, task_with};
use crate::support::{BASE_IMAGE, Scratch, docker, unique};

const TASKS: &[&str] = &["-p", "tasks"];

fn list(scratch: &Scratch) -> Value {
    scratch.run(&["images", "list", "--json", "-p", "tasks"]).exits(0).json()
}

fn run_in(image: &Value, script: &str) -> String {
    docker(&["run", "--rm", "--network", "none", image["id"].as_str().unwrap(), "bash", "-ec", script])
}

fn built_task(scratch: &Scratch, name: &str, steps: &str) {
    task_with(scratch, name, "", "true");
    scratch.write(format!("tasks/{name}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\n{steps}\n"));
}

fn separate_task(scratch: &Scratch, name: &str, base: &str, verifier: &str, check: &str) {
    let toml = format!("[environment]\ndocker_image = '{base}'\n[verifier.environment]\ndocker_image = '{verifier}'\n");
    task_with(scratch, name, &toml, check);
    // As in a checkout made under a strict umask, or from an archive that dropped the mode.
    let script = scratch.path(format!("tasks/{name}/tests/test.sh"));
    std::fs::set_permissions(script, PermissionsExt::from_mode(0o600)).unwrap();
}

#[test]
fn a_build_sees_what_docker_would_and_is_reused_until_that_changes() {
    let scratch = Scratch::new();
    let images = Images::default();
    let steps =
        "COPY . /context\nCOPY --chmod=711 keep /tool\nRUN --mount=type=bind,target=/mounted cp /mounted/keep /seen";
    built_task(&scratch, "a", steps);
    let context = scratch.path("tasks/a/environment");
    scratch
        .write(context.join(".dockerignore"), "\u{feff}private/\r\n**/*.tmp\r\n!sub/wanted.tmp\r\n")
        .write(context.join("keep"), unique("content"))
        .write("outside", "of the host");
    for name in ["private/key", "sub/noise.tmp", "sub/wanted.tmp"] {
        scratch.write(context.join(name), "");
    }
    std::fs::set_permissions(context.join("keep"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink(scratch.path("outside"), context.join("link")).unwrap();

    assert_eq!(entry(&list(&scratch), "Dockerfile")["status"], "will_build");
    let first = entry(&images.build(&scratch, TASKS), "Dockerfile").clone();
    let files = run_in(
        &first,
        "cd /context; cmp() { [ $(<$1) = $(<$2) ]; }; cmp keep /seen; find . ! -type d -printf '%P %y\\n' | sort",
    );
    assert_eq!(files, ".dockerignore f\nDockerfile f\nkeep f\nlink l\nsub/wanted.tmp f");
    assert_eq!(run_in(&first, "stat -c '%a %u' /context/keep /tool"), "600 0\n711 0");

    scratch.write(context.join("private/key"), "ignored, so no reason to build");
    assert_eq!(entry(&list(&scratch), "Dockerfile"), &first);
    scratch.write(context.join("sub/wanted.tmp"), "changed");
    assert_eq!(entry(&list(&scratch), "Dockerfile")["status"], "will_build");
}

#[test]
fn an_ignored_dockerfile_does_not_reach_the_agent() {
    let scratch = Scratch::new();
    let images = Images::default();
    built_task(&scratch, "a", &format!("# the answer is {}\nCOPY . /context", unique("secret")));
    scratch
        .write("tasks/a/environment/.dockerignore", "Dockerfile\n.dockerignore")
        .write("tasks/a/environment/keep", "");
    assert_eq!(run_in(entry(&images.build(&scratch, TASKS), "Dockerfile"), "ls -A /context"), "keep");
}

#[test]
fn a_failed_build_shows_its_log_and_a_slow_one_meets_its_deadline() {
    ensure_base();
    let scratch = Scratch::new();
    built_task(&scratch, "fails", "RUN echo $((6 * 7)) went wrong; exit 3");
    built_task(&scratch, "hangs", "RUN sleep 3000");
    scratch.write("tasks/hangs/task.toml", "[environment]\nbuild_timeout_sec = 2");
    let outcome = scratch.run(&["images", "build", "--json", "-p", "tasks"]).exits(1).says("42 went wrong");
    assert!(entry(&outcome.json(), "hangs")["problem"].as_str().unwrap().contains("timed out after 2 s"));
    let log = outcome.stderr.split_whitespace().find(|word| word.contains("fails") && word.ends_with(".log")).unwrap();
    assert!(scratch.read(log).contains("42 went wrong"));
    assert_eq!(entry(&list(&scratch), "fails")["status"], "will_build");
}

#[test]
fn a_recipe_is_built_when_absent_reused_and_rebuilt_when_its_tests_or_base_change() {
    ensure_base();
    let scratch = Scratch::new();
    let images = Images::default();
    let base = unique("lhtb-test/nbody");
    images.derive(&base, BASE_IMAGE, &[], "echo one > /generation");
    let verifier = "lhtb-local/nbody-accel-iterative-verifier:20260826";
    separate_task(&scratch, "nbody", &base, verifier, "[ -x /tests/submission_runner.py -a -s /generation ]");
    scratch.write("tasks/nbody/tests/submission_runner.py", "first");

    assert_eq!(entry(&list(&scratch), verifier)["status"], "will_build");
    let first = entry(&images.build(&scratch, TASKS), verifier).clone();
    assert_eq!(run_in(&first, "mkdir -p /logs/verifier; /tests/test.sh; cat /logs/verifier/reward.txt"), "1");
    let again = scratch.run(&["images", "build", "--json", "-p", "tasks"]).exits(0);
    assert_eq!((entry(&again.json(), verifier), again.stderr.as_str()), (&first, ""));

    let contents = || run_in(entry(&images.build(&scratch, TASKS), verifier), "cat /generation /tests/*.py");
    scratch.write("tasks/nbody/tests/submission_runner.py", "second");
    assert_eq!(contents(), "one\nsecond");
    images.derive(&base, BASE_IMAGE, &[], "echo two > /generation");
    assert_eq!(contents(), "two\nsecond");
}

#[test]
fn a_recipe_serves_only_its_own_names() {
    let scratch = Scratch::new();
    let renamed = unique("lhtb-local/renamed");
    separate_task(&scratch, "nbody-accel-iterative", BASE_IMAGE, &renamed, "true");
    scratch.run(&["images", "list", "-p", "tasks"]).exits(1).says("no recipe builds it");
    scratch.write(".env", format!("LHTB_NBODY_VERIFIER_IMAGE={renamed}"));
    assert_eq!(entry(&list(&scratch), &renamed)["status"], "will_build");

    separate_task(&scratch, "nbody-accel-iterative", BASE_IMAGE, BASE_IMAGE, "true");
    assert_eq!(list(&scratch)["images"].as_array().unwrap().len(), 1);
}

#[test]
fn a_verifier_whose_test_script_cannot_run_is_refused() {
    ensure_base();
    let scratch = Scratch::new();
    let images = Images::default();
    let base = unique("lhtb-test/nbody");
    images.derive(&base, BASE_IMAGE, &[], "cp /usr/bin/true /usr/bin/chmod");
    separate_task(&scratch, "nbody", &base, "lhtb-local/nbody-accel-iterative-verifier:1", "true");
    scratch.run(&["images", "build", "-p", "tasks"]).exits(1).says("/tests/test.sh is not executable");
    images.adopt_built(&list(&scratch));
}

#[test]
fn a_local_image_is_pinned_by_id() {
    ensure_base();
    let scratch = Scratch::new();
    let images = Images::default();
    let base = unique("lhtb-test/local");
    let first = images.derive(&base, BASE_IMAGE, &[], "echo one > /generation");
    task_with(&scratch, "a", "", "true");
    scratch.write("tasks/a/environment/Dockerfile", format!("FROM {base}"));
    scratch.run(&["images", "pin", "-p", "tasks"]).exits(0);
    assert!(scratch.read("lhtb-docker.lock").contains(&format!("id = \"{first}\"")));
    list(&scratch);

    let second = images.derive(&base, BASE_IMAGE, &[], "echo two > /generation");
    for command in ["list", "build"] {
        scratch.run(&["images", command, "-p", "tasks"]).exits(1).says("has moved").says(&first).says(&second);
    }
    scratch.run(&["images", "pin", "-p", "tasks"]).exits(0).says(&first).says(&second);
    list(&scratch);
}
