//! A job in parts, and the parts joined again.

use serde_json::json;

use crate::support::trial::{outcomes, six_tasks};
use crate::support::{Background, Outcome, Scratch};

fn run(scratch: &Scratch, name: &str, flags: &str) -> Outcome {
    scratch.run(&Vec::from_iter(["run", "--job-name", name].into_iter().chain(flags.split_whitespace())))
}

fn merge(scratch: &Scratch, parts: &str, into: &str) -> Outcome {
    let parts = Vec::from_iter(parts.split(' ').map(|part| format!("jobs/{part}")));
    scratch.run(&Vec::from_iter(["merge", "--into", into].into_iter().chain(parts.iter().map(String::as_str))))
}

#[test]
fn three_shards_merged_equal_the_unsharded_job() {
    let scratch = Scratch::new();
    six_tasks(&scratch, |_| "");
    run(&scratch, "whole", "-p tasks").exits(0);
    run(&scratch, "one", "-p tasks --shard 1/3").exits(0);
    run(&scratch, "two", "-p tasks --shard 2/3").exits(0);
    // Another machine keeps the tasks in another place.
    std::fs::create_dir(scratch.path("far")).unwrap();
    std::fs::rename(scratch.path("tasks"), scratch.path("far/tasks")).unwrap();
    run(&scratch, "three", "-p far/tasks --shard 3/3").exits(0);
    std::fs::rename(scratch.path("far/tasks"), scratch.path("tasks")).unwrap();
    assert_eq!(
        outcomes(&scratch, "jobs/two"),
        [json!(["task5", "oracle", 1, 0.5]), json!(["task2", "oracle", 1, 0.2])]
    );

    merge(&scratch, "three one two", "jobs/job").exits(0);
    assert_eq!(outcomes(&scratch, "jobs/job"), outcomes(&scratch, "jobs/whole"));
    let of_both = |file: &str, pointer: &str| {
        ["job", "whole"].map(|job| scratch.json(format!("jobs/{job}/{file}")).pointer(pointer).unwrap().clone())
    };
    for (file, pointer) in
        [("result.json", "/stats/evals/oracle__tasks/metrics"), ("config.json", "/datasets"), ("plan.json", "/images")]
    {
        let [merged, whole] = of_both(file, pointer);
        assert_eq!(merged, whole, "{file}");
    }
    let trial = scratch.trial("task5");
    let original = scratch.path("jobs/two").join(trial.file_name().unwrap());
    assert_eq!(scratch.read(trial.join("result.json")), scratch.read(original.join("result.json")));
    merge(&scratch, "one two three", "jobs/job").exits(2).says("exists already");

    std::fs::remove_file(original.join("result.json")).unwrap();
    let partial = merge(&scratch, "one two", "jobs/partial").exits(1).says("lacks 3 trials");
    partial
        .says("task5 (arm oracle, attempt 1): unfinished in jobs/two")
        .says("task1 (arm oracle, attempt 1): its shard");
    scratch.run(&["resume", "jobs/partial"]).exits(0);
    assert_eq!(outcomes(&scratch, "jobs/partial"), outcomes(&scratch, "jobs/whole"));
    scratch.assert_nothing_left();
}

#[test]
fn parts_of_different_experiments_are_refused_by_what_differs() {
    let scratch = Scratch::new();
    scratch.task("a", "", "true", "true").task("b", "", "true", "true");
    run(&scratch, "one", "-p tasks --shard 1/2").exits(0);
    run(&scratch, "slower", "-p tasks --shard 2/2 --timeout-multiplier 2").exits(0);
    run(&scratch, "one", "-p tasks --shard 2/2").exits(2).says("`--shard` differs");
    run(&scratch, "none", "-p tasks --shard 3/3").exits(2).says("use at most 2");
    run(&scratch, "none", "-p tasks --shard 0/2").exits(2).says("I from 1 to N");
    scratch.write("tasks/a/instruction.md", "Something else.");
    run(&scratch, "edited", "-p tasks --shard 2/2").exits(0);
    run(&scratch, "whole", "-p tasks -i a").exits(0);
    for (parts, cause) in [
        ("one slower", "`timeout_multiplier` differs"),
        ("one edited", "the files of the task a differ"),
        ("one one", "can overlap"),
        ("one whole", "is not a shard"),
    ] {
        merge(&scratch, parts, "jobs/merged").exits(2).says(cause);
        assert!(!scratch.path("jobs/merged").exists());
    }
}

#[test]
fn a_tasks_arms_stay_in_one_shard_and_its_attempts_are_spread() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true").write("arms.yaml", "agents: [{name: oracle}, {name: nop}]");
    let start = |(name, shard)| {
        let args = ["run", "-p", "tasks", "-c", "arms.yaml", "-k", "2", "--job-name", name, "--shard", shard];
        Background::start(&mut scratch.command(&args))
    };
    [("one", "1/2"), ("two", "2/2")].map(start).into_iter().for_each(|runner| drop(runner.wait().exits(0)));
    assert_eq!(outcomes(&scratch, "jobs/two"), [json!(["task", "nop", 2, 1.0]), json!(["task", "oracle", 2, 1.0])]);
    merge(&scratch, "one two", "merged").exits(0);
    assert_eq!(outcomes(&scratch, "merged").len(), 4);
}
