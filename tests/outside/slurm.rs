//! Jobs on a real Slurm with one node.

use std::process::Command;

use serde_json::json;

use crate::support::provider::{KEY, PLAIN, Provider};
use crate::support::slurm::Cluster;
use crate::support::trial::{GATE, open_gate, outcomes, six_tasks};
use crate::support::{Scratch, finish, wait_for};

const NODE: &[(&str, &str)] = &[("only", "unix:///var/run/docker.sock")];

#[test]
fn six_trials_with_one_requeued_give_the_rewards_of_a_local_run() {
    let cluster = Cluster::start(NODE, "");
    let scratch = Scratch::new();
    let local = Scratch::new();
    six_tasks(&local, |_| "");
    finish(&mut local.job(&[])).exits(0);
    six_tasks(&scratch, |number| if number == 6 { GATE } else { "" });

    cluster.ask("scontrol update PartitionName=all State=DOWN");
    let submit = || finish(&mut cluster.enter(scratch.job(&["--on", "slurm", "-n", "3", "--sbatch=--comment=mine"])));
    let array = submit().exits(0).stdout.trim().to_owned();
    let mut queue = Vec::from_iter(cluster.ask("squeue -h -r -o %K,%C,%m,%l,%k").lines().map(str::to_owned));
    queue.sort();
    assert_eq!(queue.len(), 6);
    assert_eq!([&queue[0], &queue[5]], ["0,1,600M,2:11:00,mine", "5,2,100M,1:21:00,mine"]);
    assert_eq!(cluster.status(&scratch)["state"], "queued");
    submit().exits(1).says(&format!("scancel {array}"));
    cluster.ask("scontrol update PartitionName=all State=UP");

    let container = wait_for("the gate", || scratch.waiting_at_gate("task6"));
    assert_eq!(cluster.status(&scratch)["state"], "running");
    scratch.run(&["report", "jobs/job"]).exits(0);
    scratch.run(&["clean", "jobs/job", "-y"]).exits(1).says("it is running");
    cluster.ask(&format!("scontrol requeue {array}_0"));
    wait_for("the parking", || scratch.read("jobs/job/events.jsonl").contains("job_parked").then_some(()));
    open_gate(&container);
    cluster.drain();

    assert_eq!(outcomes(&scratch, "jobs/job"), outcomes(&local, "jobs/job"));
    let record = &scratch.result("task6")["lhtb_docker"];
    assert!(record["services"][0]["container_id"].as_str().unwrap().starts_with(&container));
    assert_eq!(json!([record["resumes"], cluster.status(&scratch)["state"]]), json!([1, "finished"]));
    for (file, pointer) in [("result.json", "/stats/evals/oracle__tasks/metrics"), ("plan.json", "/images")] {
        let [ours, wanted] = [&scratch, &local].map(|it| it.json(format!("jobs/job/{file}")));
        assert_eq!(ours.pointer(pointer).unwrap(), wanted.pointer(pointer).unwrap());
    }
    scratch.assert_nothing_left();
}

#[test]
fn a_bad_key_takes_the_waiting_trials_out_of_the_queue_and_a_resume_submits_them_again() {
    let cluster = Cluster::start(NODE, "");
    let scratch = Scratch::new();
    let provider = Provider::start(&format!("key: {KEY}"));
    scratch.task("a", "", "touch done", "[ -e done ]").task("b", "", "touch done", "[ -e done ]");
    let job = provider.job(&scratch, &[&PLAIN[..], &["--on", "slurm", "-n", "1"]].concat());
    finish(cluster.enter(job).env("OPENAI_API_KEY", "sk-wrong")).exits(0);
    cluster.drain();
    let status = cluster.status(&scratch);
    let counts = json!([status["state"], status["totals"]["parked"], status["totals"]["queued"]]);
    assert_eq!(counts, json!(["parked", 0, 2]), "{status:#}");

    finish(&mut cluster.enter(provider.serve(scratch.command(&["resume", "jobs/job", "--on", "slurm"])))).exits(0);
    cluster.drain();
    ["a", "b"].iter().for_each(|task| scratch.assert_reward(task, 1.0));
    scratch.assert_job_lacks(KEY);
}

#[test]
fn a_job_that_no_array_can_hold_is_split_and_still_runs_only_so_many_at_once() {
    let cluster = Cluster::start(NODE, "MaxArraySize=3");
    let scratch = Scratch::new();
    scratch.task("task", "", "sleep 2", "true");
    let arrays = finish(&mut cluster.enter(scratch.job(&["--on", "slurm", "-k", "7", "-n", "2"]))).exits(0).stdout;
    assert_eq!(arrays.lines().count(), 3);
    cluster.drain();
    let results = Vec::from_iter(scratch.trials("task").iter().map(|trial| scratch.json(trial.join("result.json"))));
    assert!(results.len() == 7 && results.iter().all(|result| result["verifier_result"]["rewards"]["reward"] == 1.0));
    let spans = Vec::from_iter(results.iter().map(|it| it["started_at"].as_str()..it["finished_at"].as_str()));
    let at_once = spans.iter().map(|span| spans.iter().filter(|other| other.contains(&span.start)).count());
    assert_eq!(at_once.max(), Some(2));
}

/// No GPU is here, so the trial ends where Docker finds no driver.
#[test]
fn a_tasks_gpus_are_the_elements_request_and_the_container_asks_for_those_that_slurm_gave() {
    let cluster = Cluster::start(NODE, "");
    let scratch = Scratch::new();
    scratch.task("plain", "", "true", "true").task("wide", "[environment]\ngpus = 1", "true", "true");
    cluster.ask("scontrol update PartitionName=all State=DOWN");
    finish(&mut cluster.enter(scratch.job(&["--on", "slurm"]))).exits(0);
    let mut queue = Vec::from_iter(cluster.ask("squeue -h -r -o %K,%b").lines().map(str::to_owned));
    queue.sort();
    assert_eq!(queue, ["0,N/A", "1,gres:gpu:1"]);

    let rendered = finish(scratch.command(&["render", "tasks/wide"]).env("SLURM_JOB_GPUS", "1")).exits(0).stdout;
    let project: serde_json::Value = serde_yaml::from_str(&rendered).unwrap();
    let request = &project["services"]["main"]["gpus"][0];
    assert_eq!(json!([request["device_ids"], request["count"]]), json!([["1"], null]));

    cluster.ask("scontrol update PartitionName=all State=UP");
    cluster.drain();
    scratch.assert_reward("plain", 1.0);
    let logs = std::fs::read_dir(scratch.path("jobs/job/slurm")).unwrap().map(|log| scratch.read(log.unwrap().path()));
    let logs = String::from_iter(logs);
    assert!(logs.contains("could not select device driver"), "{logs}");
}

/// Each element's CPUs, memory, time and other resources.
fn requests(cluster: &Cluster) -> Vec<String> {
    let mut queue = Vec::from_iter(cluster.ask("squeue -h -r -o %K,%C,%m,%l,%b").lines().map(str::to_owned));
    queue.sort();
    queue
}

#[test]
fn the_users_flags_hold_and_a_time_that_they_leave_open_fits_the_partition() {
    let cluster = Cluster::start(NODE, "EnforcePartLimits=ALL");
    cluster.ask("scontrol create PartitionName=short Nodes=only MaxTime=120");
    let submit = |flags: &str| {
        let scratch = Scratch::new();
        scratch.task(
            "long",
            "[agent]\ntimeout_sec = 9000\n[environment]\ncpus = 2\nmemory_mb = 300\ngpus = 1",
            "true",
            "true",
        );
        scratch.task("short", "[agent]\ntimeout_sec = 60\n[environment]\nmemory_mb = 200", "true", "true");
        let mut job = cluster.enter(scratch.job(&["--on", "slurm", "--sbatch=--hold"]));
        let outcome = finish(job.args(flags.split(' ').map(|flag| format!("--sbatch={flag}"))));
        let queue = requests(&cluster);
        assert!(cluster.ask("squeue -h -o %r").lines().all(|reason| reason == "JobHeldUser"));
        cluster.ask("scancel --state=PENDING");
        (outcome, queue)
    };
    let (outcome, queue) = submit("-p short --time=100 --mem=1G -c3 --gres=gpu:2 -J mine");
    outcome.exits(0).says("and gets 100").says("--job-name has no effect");
    assert_eq!(queue, ["0,3,1G,1:40:00,gres:gpu:2", "1,3,1G,1:40:00,gres:gpu:2"]);
    let (outcome, queue) = submit("--part=short");
    outcome.exits(0).says("and gets 120");
    assert_eq!(queue, ["0,2,300M,2:00:00,gres:gpu:1", "1,1,200M,1:12:00,N/A"]);
    let (outcome, queue) = submit("--wait");
    outcome.exits(2).says("--wait");
    assert!(queue.is_empty());
}

/// Limits on an account and other clusters both take Slurm's database. These commands play its part, and leave the rest
/// to the real ones: the cluster `far` is the test's, none is local, and the file `limit` holds MaxSubmitJobs.
fn site_commands(cluster: &Cluster, scratch: &Scratch, command: Command) -> Command {
    let script = r#"#!/bin/bash
name=${0##*/} words=() is_far=
[ "$1" != --version ] || exec "/usr/bin/$name" "$@"
for word; do
  case $word in --clusters=far | --clusters=near,far) is_far=1 ;; *) words+=("$word") ;; esac
  case $word in --array=*) commas=${word//[^,]/} ;; esac
done
[ "$is_far" ] || [ "$2 $3" = 'show config' ] || { echo "$name was sent to the wrong cluster" >&2; exit 1; }
[ "$is_far" ] || { echo 'MaxArraySize = 4'; exit; }
[ "$name" != squeue ] || echo 'CLUSTER: far'
[ "$name" = sbatch ] || exec "/usr/bin/$name" "${words[@]}"
if (($(/usr/bin/squeue -h -r | wc -l) + ${#commas} + 1 > $(cat "${0%/*}/limit"))); then
  echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2
  exit 1
fi
id=$(/usr/bin/sbatch "${words[@]}") && echo "$id;far"
"#;
    for name in ["sbatch", "scontrol", "squeue", "scancel"] {
        scratch.write(format!("bin/{name}"), script);
    }
    let mut command = cluster.enter(command);
    command.env("PATH", format!("{}:{}", scratch.path("bin").display(), std::env::var("PATH").unwrap()));
    command
}

#[test]
fn a_job_on_another_cluster_that_takes_few_jobs_at_a_time_is_submitted_in_turns() {
    let cluster = Cluster::start(NODE, "");
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true");
    let at_site = |command| finish(&mut site_commands(&cluster, &scratch, command));
    let job =
        || scratch.job(&["--on", "slurm", "-k", "7", "-n", "3", "--sbatch=--clusters=near,far", "--sbatch=--mem=70"]);
    let state = || at_site(scratch.command(&["status", "jobs/job", "--json"])).exits(0).json()["state"].take();

    scratch.write("bin/limit", "1");
    at_site(job()).exits(1).says("QOSMaxSubmitJobPerUserLimit").says("room for 3 more jobs");
    assert!(requests(&cluster).is_empty());

    cluster.ask("scontrol update PartitionName=all State=DOWN");
    scratch.write("bin/limit", "4");
    let ids = at_site(job()).exits(0).says("3 trials").says("on far").says("the other 4").stdout;
    assert_eq!(state(), "queued");
    at_site(job()).exits(1).says(&format!("scancel --clusters=far {}", ids.trim().replace('\n', " ")));

    // Other jobs of the user's have taken the room by the time that the rest is due.
    scratch.write("bin/limit", "1");
    cluster.ask("scontrol update PartitionName=all State=UP");
    cluster.drain();
    assert_eq!(state(), "parked");

    scratch.write("bin/limit", "3");
    at_site(job()).exits(0).says("2 trials").says("the other 2");
    cluster.drain();
    assert_eq!(state(), "finished");
    assert!(outcomes(&scratch, "jobs/job").iter().map(|trial| &trial[3]).eq([&json!(1.0); 7]));
}

#[test]
fn an_audit_goes_on_slurm_and_the_same_command_then_gives_its_findings() {
    let cluster = Cluster::start(NODE, "");
    let scratch = Scratch::new();
    scratch.task("task", "", "echo 1 > out", "[ -e out ]");
    let args = ["audit", "tasks", "--only", "hollow-passes", "--job-name", "job", "--on", "slurm"];
    let audit = || finish(&mut cluster.enter(scratch.command(&args)));
    audit().exits(0).says("run this command again");
    cluster.drain();
    audit().exits(1).says("task: hollow-passes");
    scratch.assert_nothing_left();
}
