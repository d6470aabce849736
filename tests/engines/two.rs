//! Jobs and lock files that go from the machine's engine, with Docker's old image store, to the newer one.

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::Provider;
use crate::support::slurm::Cluster;
use crate::support::trial::{GATE, each, open_gate, wakes};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish, unique, wait_for};
use crate::{engine_folder, machines_docker, on_machines_engine};

const TWO_PHASES: &str = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";
const AGENT: [&str; 10] =
    ["-a", "command", "-m", "m", "--ak", r#"command=["ask.sh"]"#, "--ak", "stage=stage", "--checkpoints", "phase"];

/// An image that no registry holds, in both engines. It is removed from the machine's when the test ends.
struct Carried(String);

impl Carried {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.task("task", "", "true", "true");
        finish(&mut on_machines_engine(scratch.command(&["prepare", "-p", "tasks"]))).exits(0);
        let image = Self(format!("{}:1", unique("lhtb-local/test")));
        image.make("first");
        image
    }

    fn make(&self, mark: &str) {
        let container = machines_docker(&["create", BASE_IMAGE, "true"]);
        machines_docker(&["commit", "--change", &format!("ENV MARK={mark}"), &container, &self.0]);
        machines_docker(&["rm", &container]);
        let mut save =
            on_machines_engine(Command::new("docker")).args(["save", &self.0]).stdout(Stdio::piped()).spawn().unwrap();
        finish(Command::new("docker").arg("load").stdin(save.stdout.take().unwrap())).exits(0);
        assert!(save.wait().unwrap().success());
        let id = ["image", "inspect", "--format", "{{.Id}}", &self.0];
        assert_ne!(machines_docker(&id), docker(&id));
    }

    /// One task that names it, and one that is built on it.
    fn tasks(&self, scratch: &Scratch, toml: &str, check: &str) {
        scratch.task("named", "", "true", check).task("built", "", "true", check);
        scratch.write("tasks/named/task.toml", format!("{toml}\n[environment]\ndocker_image = '{}'", self.0));
        scratch
            .write("tasks/built/task.toml", toml)
            .write("tasks/built/environment/Dockerfile", format!("FROM {}\nRUN touch /built", self.0));
    }
}

impl Drop for Carried {
    fn drop(&mut self) {
        let _ = on_machines_engine(Command::new("docker")).args(["rmi", &self.0]).output();
    }
}

/// The first phase leaves a number that only a checkpoint can bring back, and the second waits at the gate.
fn two_phases(scratch: &Scratch, task: &str) {
    let second = format!("{GATE}; cp number copy");
    scratch.instruct(task, &[("submit", "echo $RANDOM$RANDOM > number"), ("submit", &second)]);
    scratch.write("stage/ask.sh", include_str!("../agents/stage/ask.sh"));
}

/// The main containers at the gate, in the engine that `cli` asks.
fn at_gates(scratch: &Scratch, cli: fn() -> Command) -> Vec<String> {
    let ours = format!("label=lhtb-docker.job-dir={}", scratch.path("jobs/job").display());
    let listed =
        finish(cli().args(["ps", "-q", "--filter", &ours, "--filter", "label=lhtb-docker.service=main"])).stdout;
    let waits = |id: &&str| finish(cli().args(["exec", id, "test", "-e", "/tmp/waiting"])).status == Some(0);
    listed.lines().filter(waits).map(str::to_owned).collect()
}

fn machines_cli() -> Command {
    on_machines_engine(Command::new("docker"))
}

fn newer_cli() -> Command {
    Command::new("docker")
}

#[track_caller]
fn assert_went_on_from_its_checkpoint(scratch: &Scratch, task: &str) {
    scratch.assert_reward(task, 1.0);
    let result = scratch.result(task);
    let record = &result["lhtb_docker"];
    assert_eq!(
        json!([record["earlier_attempts"][0]["restored_from"], record["conditions"]["store"]]),
        json!(["phase-1", "containerd"])
    );
    assert_eq!(each(&wakes(&result), "/outcome"), json!(["completed", "completed"]));
}

#[test]
fn a_job_that_began_on_one_engine_ends_on_the_other_from_its_checkpoints() {
    let image = Carried::new();
    let scratch = Scratch::new();
    let provider = Provider::start("");
    image.tasks(&scratch, TWO_PHASES, "[ -s copy ]");
    ["named", "built"].iter().for_each(|task| two_phases(&scratch, task));
    let both_wait = |runner: &mut Background, cli| {
        wait_for("both gates", || Some(runner.running()).and(Some(at_gates(&scratch, cli))).filter(|it| it.len() == 2))
    };
    let mut runner = Background::start(&mut on_machines_engine(provider.serve(scratch.job(&AGENT))));
    both_wait(&mut runner, machines_cli);
    runner.signal(Signal::INT);
    runner.wait();
    finish(&mut on_machines_engine(scratch.command(&["clean", "jobs/job", "-y"]))).exits(0);

    scratch.run(&["amend", "jobs/job", "--rebuild", "-y"]).exits(0);
    let mut runner = Background::start(&mut provider.serve(scratch.command(&["resume", "jobs/job"])));
    both_wait(&mut runner, newer_cli).iter().for_each(|container| open_gate(container));
    runner.wait().exits(0);
    ["named", "built"].iter().for_each(|task| assert_went_on_from_its_checkpoint(&scratch, task));
    assert!(!scratch.result("named")["lhtb_docker"]["notes"].to_string().contains("another build"));
}

#[test]
fn one_image_is_known_under_both_stores_to_lock_files_and_to_merge_and_another_is_not() {
    let image = Carried::new();
    let scratch = Scratch::new();
    image.tasks(&scratch, "", "true");
    let shard = |part: &str, name: &str| {
        scratch.command(&["run", "-p", "tasks", "-k", "3", "--shard", part, "--job-name", name])
    };
    let check = || scratch.command(&["preflight", "-p", "tasks"]);
    finish(&mut on_machines_engine(scratch.command(&["images", "pin", "-p", "tasks"]))).exits(0);
    finish(&mut on_machines_engine(shard("1/3", "one"))).exits(0);
    finish(&mut shard("2/3", "two")).exits(0);
    finish(&mut shard("3/3", "three")).exits(0);
    let images = |job: &str| scratch.json(format!("jobs/{job}/plan.json"))["images"].as_object().unwrap().len();
    assert_eq!([images("one"), images("two")], [2, 2]);
    scratch.run(&["merge", "jobs/one", "jobs/two", "jobs/three", "--into", "jobs/all"]).exits(0);
    // The image that each engine has built for itself does differ.
    scratch.run(&["compare", "jobs/one", "jobs/two"]).exits(0).says("differ in images: built\n");

    let of_old_store = scratch.read("lhtb-docker.lock");
    let of_format_1 = String::from_iter(of_old_store.split_inclusive('\n').filter(|line| !line.starts_with("content")));
    assert_ne!(of_format_1, of_old_store);
    scratch.write("lhtb-docker.lock", &of_format_1);
    finish(&mut check()).exits(0);
    scratch.run(&["images", "pin", "-p", "tasks"]).exits(0);
    let of_new_store = scratch.read("lhtb-docker.lock");
    finish(&mut on_machines_engine(check())).exits(0);

    image.make("second");
    for lock in [of_format_1, of_old_store, of_new_store] {
        scratch.write("lhtb-docker.lock", lock);
        finish(&mut check()).exits(1).says("its tag has moved");
    }
    std::fs::remove_file(scratch.path("lhtb-docker.lock")).unwrap();
    finish(&mut shard("2/3", "other")).exits(0);
    scratch
        .run(&["merge", "jobs/one", "jobs/other", "jobs/three", "--into", "jobs/mixed"])
        .exits(2)
        .says("named ran on")
        .says("built ran on");
}

#[test]
fn a_trial_that_slurm_requeues_onto_another_node_goes_on_from_its_checkpoint() {
    let socket = format!("unix://{}", engine_folder().join("docker.sock").display());
    let cluster = Cluster::start(&[("old", "unix:///var/run/docker.sock"), ("new", &socket)], "");
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", TWO_PHASES, "", "[ -s copy ]");
    two_phases(&scratch, "task");
    cluster.ask("scontrol update NodeName=new State=DRAIN Reason=later");
    let job = provider.serve(scratch.job(&[&AGENT[..], &["--on", "slurm"]].concat()));
    let array = finish(&mut cluster.enter(job)).exits(0).stdout.trim().to_owned();
    let left_behind = wait_for("the gate", || at_gates(&scratch, machines_cli).pop());

    cluster.ask("scontrol update NodeName=old State=DRAIN Reason=now");
    cluster.ask("scontrol update NodeName=new State=RESUME");
    cluster.ask(&format!("scontrol requeue {array}_0"));
    open_gate(&wait_for("the gate on the other node", || at_gates(&scratch, newer_cli).pop()));
    cluster.drain();
    machines_docker(&["rm", "--force", &left_behind]);
    assert_went_on_from_its_checkpoint(&scratch, "task");
}

#[test]
fn a_study_is_verified_regraded_and_grown_on_the_other_engine_from_its_archive_alone() {
    let author = Scratch::new();
    let base = format!("{}:1", unique("lhtb-local/packed"));
    author.talked_task("shared", "cat /built > answer", "[ \"$(cat answer)\" = 42 ]");
    author.talked_task("separate", "echo 41 > /answer", "[ \"$(cat /answer)\" = 42 ]");
    finish(&mut on_machines_engine(author.command(&["prepare", "-p", "tasks"]))).exits(0);
    machines_docker(&["tag", BASE_IMAGE, &base]);
    let _base = Carried(base.clone());
    let recipe = format!("FROM {base}\nWORKDIR /app\nCOPY steps .\nRUN echo 42 > /built");
    author.write("tasks/shared/task.toml", "").write("tasks/shared/environment/Dockerfile", recipe);
    let separate = "artifacts = ['/answer']\n[verifier]\nenvironment_mode = 'separate'\n[verifier.environment]\n";
    author.write("tasks/separate/task.toml", separate.to_owned() + &author.read("tasks/separate/task.toml"));
    author.write("tasks/separate/tests/Dockerfile", format!("FROM {base}\nCOPY test.sh /tests/"));
    finish(&mut on_machines_engine(author.job_of_talkers(&["talker"], &[]))).exits(0);
    let stranger = Scratch::new();
    let archive = stranger.path("study.tar.gz").display().to_string();
    finish(&mut on_machines_engine(author.command(&["pack", "jobs/job", "--images", "-o", &archive]))).exits(0);
    drop(author);

    stranger.run(&["verify", &archive, "--regrade"]).exits(0).says("2 of 2 rewards hold").says("does not prove");
    stranger.run(&["unpack", &archive, "-o", "jobs"]).exits(0);
    stranger.run(&["amend", "jobs/job", "-k", "2", "-y"]).exits(0);
    stranger.run(&["resume", "jobs/job"]).exits(0).says("Mean reward: 0.5000 (4 trials, 0 errors)");
    stranger.assert_nothing_left();
}
