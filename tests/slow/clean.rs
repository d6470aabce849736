//! `clean`. Others use the same engine, so it runs here only on a named job or as a dry run.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::{BASE_IMAGE, Background, Outcome, PROGRAM, Scratch, docker, finish, unique, wait_for};

/// A job whose one trial is at work in a container with a volume.
fn working() -> (Scratch, Background) {
    let scratch = Scratch::new();
    scratch.task("task", "[agent]\ntimeout_sec = 3000", "echo working; sleep 3000", "true");
    let compose = "services: {main: {volumes: ['data:/data']}}\nvolumes: {data: {}}";
    scratch.write("tasks/task/environment/docker-compose.yaml", compose);
    let mut runner = Background::start(&mut scratch.job(&["-a", "oracle"]));
    wait_for("the solution", || {
        assert_eq!(runner.so_far().status, None, "{:?}", runner.so_far());
        fs::read_to_string(scratch.trials("task").pop()?.join("agent/oracle.txt")).ok().filter(|it| !it.is_empty())
    });
    (scratch, runner)
}

fn engine_objects(scratch: &Scratch) -> [usize; 2] {
    ["container", "volume"].map(|kind| scratch.objects(kind).len())
}

/// `clean jobs/job` at a terminal where `answer` is typed.
fn answering(scratch: &Scratch, answer: &str) -> Outcome {
    scratch.write("typed", answer);
    let mut terminal = Command::new("script");
    terminal.args(["-qec", r#""$PROGRAM" clean jobs/job"#, "/dev/null"]).env("PROGRAM", PROGRAM);
    terminal.current_dir(scratch.path("")).stdin(fs::File::open(scratch.path("typed")).unwrap());
    finish(&mut terminal).says("Discard their work?")
}

/// Engine objects of a test's own, all under one name.
struct Bystander(String);

impl Drop for Bystander {
    fn drop(&mut self) {
        for kind in ["container", "volume"] {
            let _ = Command::new("docker").args([kind, "rm", "-f", &self.0]).output();
        }
    }
}

#[test]
fn a_live_job_is_kept_and_a_parked_one_needs_a_yes() {
    let (scratch, runner) = working();
    scratch.run(&["clean", "jobs/job", "-y"]).exits(1).says("it is running");
    fs::create_dir(scratch.path("copy")).unwrap();
    fs::copy(scratch.path("jobs/job/plan.json"), scratch.path("copy/plan.json")).unwrap();
    scratch.run(&["clean", "copy", "-y"]).exits(1).says("it is running");
    let folder = scratch.path("jobs/job").display().to_string();
    let everything = scratch.run(&["clean", "--dry-run", "-y"]).exits(0).says(&format!("{folder}: it is running"));
    assert!(!everything.stdout.contains(&folder), "{everything:?}");
    scratch.run(&["clean", "--dry-run", "--shared"]).exits(1).says("keeping what jobs share");

    runner.signal(Signal::INT);
    runner.wait().exits(130);
    assert_eq!(scratch.run(&["status", "jobs/job", "--json"]).json()["state"], "parked");
    scratch.run(&["clean", "jobs/job"]).exits(1).says("parked with 1 unfinished trial").says("pass -y");
    scratch.run(&["clean", "jobs/job", "--dry-run", "-y"]).exits(0).says("would remove container");
    answering(&scratch, "\n").exits(1);
    assert_eq!(engine_objects(&scratch), [1, 1]);

    answering(&scratch, "Y\n").exits(0).says("removed container").says("removed volume");
    scratch.assert_nothing_left();
    scratch.run(&["clean", "jobs/job"]).exits(0).says("nothing to remove");
    scratch.run(&["clean", "jobs/jbo"]).exits(2).says("no plan.json");
}

#[test]
fn orphans_go_and_what_is_not_theirs_stays() {
    let (scratch, runner) = working();
    runner.signal(Signal::KILL);
    runner.wait();
    let bystander = Bystander(unique("lhtb-job"));
    docker(&["create", "--name", &bystander.0, BASE_IMAGE, "true"]);
    let neighbour = format!("lhtb-docker.job-dir={}", scratch.path("jobs/job-2").display());
    docker(&["volume", "create", "--label", "lhtb-docker.job=2", "--label", &neighbour, &bystander.0]);

    // A loop of links stands for a folder that this user may not read: it stops root too.
    fs::remove_dir_all(scratch.path("jobs/job")).unwrap();
    std::os::unix::fs::symlink("job", scratch.path("jobs/job")).unwrap();
    let unreadable = format!("keeping the objects of {}", scratch.path("jobs/job").display());
    let everything = scratch.run(&["clean", "--dry-run", "-y"]).exits(0).says(&unreadable);
    assert!(!everything.stdout.contains(&format!("container {}", bystander.0)), "{everything:?}");
    scratch.run(&["clean", "jobs/job", "-y"]).exits(1);
    assert_eq!(engine_objects(&scratch), [1, 2]);

    fs::remove_file(scratch.path("jobs/job")).unwrap();
    scratch.run(&["clean", "./jobs/job/"]).exits(0).says("its folder is gone");
    assert_eq!(engine_objects(&scratch), [0, 1]);
    assert_eq!(scratch.objects("volume"), [bystander.0.as_str()]);
    docker(&["container", "inspect", &bystander.0]);
}
