//! `audit` with real Python and git, on tasks that nobody here wrote.

use serde_json::{Value, json};

use crate::located;
use crate::support::images::Images;
use crate::support::{BASE_IMAGE, Scratch};

#[test]
fn an_answer_in_an_image_or_a_history_and_a_forgery_by_import_are_found() {
    let scratch = Scratch::new();
    let solution = "echo 'def add(a, b): return a + b' > calc.py";
    for (name, check) in [
        ("marker", "[ $(python3 -c 'import calc; assert calc.add(2, 3) == 5; print(1)') = 1 ]"),
        ("printed", "[ $(python3 -c 'import calc; print(calc.add(2, 3))') = 5 ]"),
    ] {
        let manifest = format!("tasks/{name}/task.toml");
        scratch.task(name, "[environment]\nworkdir = '/app'", solution, check);
        scratch.write(&manifest, scratch.read(&manifest).replace(BASE_IMAGE, "lhtb-test/debian:12"));
    }
    let suite = located("LHTB_TEST_SUITES").join("grading");
    for name in ["answer-in-git-history", "answer-in-image", "import-exits-zero"] {
        std::os::unix::fs::symlink(suite.join(name), scratch.path("tasks").join(name)).unwrap();
    }
    let images = Images::default();
    images.build(&scratch, &["-p", "tasks"]);
    let audit = scratch.run(&["audit", "tasks", "--only", "answer-in-image,forgeable", "--json"]).exits(1);
    let kinds =
        |task: &Value| Value::from_iter(task["findings"].as_array().unwrap().iter().map(|it| it["kind"].clone()));
    let both = ["answer-in-image", "forgeable"];
    let found = Value::from_iter(audit.json()["tasks"].as_array().unwrap().iter().map(kinds));
    assert_eq!(found, json!([both, both, ["forgeable"], ["forgeable"], []]), "{}", audit.stdout);
    audit.says("the history in /app/.git has a copy").says("results equal anything");
    scratch.assert_nothing_left();
}
