//! The whole output of the main commands. `LHTB_TEST_WRITE=1 cargo test snapshots` takes a change that is meant.

use crate::support::job_folder::JobFolder;
use crate::support::{Scratch, finish};

const COMMANDS: [(&str, &str); 7] = [
    ("help", "--help"),
    ("status", "status job"),
    ("report", "report job"),
    ("report-markdown", "report job --markdown"),
    ("compare", "compare job"),
    ("show", "show job TASK/ARM"),
    ("show-arms", "show job TASK"),
];

#[test]
fn the_main_commands_print_what_they_did() {
    let scratch = Scratch::new();
    JobFolder::example(scratch.path("job"));
    let first = scratch.json("job/plan.json")["trials"][0].take();
    for (name, line) in COMMANDS {
        let line = line.replace("TASK", first["task"].as_str().unwrap()).replace("ARM", first["arm"].as_str().unwrap());
        let outcome =
            finish(scratch.command(&Vec::from_iter(line.split(' '))).env("TZ", "UTC").env("COLUMNS", "120")).exits(0);
        let printed =
            format!("$ lhtb-docker {line}\n{}", outcome.stdout.replace(scratch.path("").to_str().unwrap(), ""));
        let path = format!("tests/product/snapshots/{name}.txt");
        if std::env::var_os("LHTB_TEST_WRITE").is_some() {
            std::fs::write(&path, &printed).unwrap();
        }
        let wanted = std::fs::read_to_string(&path).unwrap();
        assert!(printed == wanted, "{path}:\n{}", similar::TextDiff::from_lines(&wanted, &printed).unified_diff());
    }
}
