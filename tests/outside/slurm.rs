//! Jobs on a real Slurm with one node.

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
