//! Jobs on a real Slurm, whose daemons the test runs on this machine.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::provider::{KEY, PLAIN, Provider};
use crate::support::trial::{GATE, open_gate, outcomes, six_tasks};
use crate::support::{Background, Scratch, finish, wait_for};

struct Cluster {
    daemons: Vec<Background>,
    folder: Scratch,
}

impl Cluster {
    fn start() -> Self {
        let mut cluster = Self { daemons: Vec::new(), folder: Scratch::new() };
        let dir = cluster.folder.path("").display().to_string();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let host = finish(Command::new("hostname").arg("--short")).exits(0).stdout.trim().to_owned();
        let config = format!(
            "ClusterName=test\nSlurmctldHost={host}\nSlurmctldPort={controller}\nSlurmdPort={node}\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nAuthInfo=socket={dir}munge.sock,cred_expire=5\n\
             StateSaveLocation={dir}state\nSlurmdSpoolDir={dir}spool\n\
             SlurmctldPidFile={dir}controller.pid\nSlurmdPidFile={dir}node.pid\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nSlurmdParameters=config_overrides\n\
             SchedulerParameters=batch_sched_delay=0,sched_interval=1\nDefMemPerCPU=64\n\
             NodeName={host} CPUs=8 RealMemory=8000\nPartitionName=all Nodes=ALL Default=YES State=UP\n"
        );
        cluster
            .folder
            .write("slurm.conf", config)
            .write("munge.key", Vec::from_iter((0..64).map(|_| fastrand::u8(..))));
        std::fs::set_permissions(cluster.folder.path("munge.key"), PermissionsExt::from_mode(0o600)).unwrap();
        let files = [("socket", "sock"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed")];
        let files = files.map(|(flag, name)| format!("--{flag}={dir}munge.{name}"));
        cluster.daemons.push(Background::start(Command::new("munged").args(["--foreground", "--force"]).args(files)));
        wait_for("munge", || cluster.folder.path("munge.sock").exists().then_some(()));
        for daemon in ["slurmctld", "slurmd"] {
            cluster.daemons.push(Background::start(cluster.enter(Command::new(daemon)).arg("-D")));
        }
        wait_for("an idle node", || {
            cluster.daemons.iter_mut().for_each(|daemon| drop(daemon.running()));
            (finish(cluster.enter(Command::new("sinfo")).args(["-h", "-o", "%T"])).stdout == "idle\n").then_some(())
        });
        cluster
    }

    fn enter(&self, mut command: Command) -> Command {
        command.env("SLURM_CONF", self.folder.path("slurm.conf"));
        command
    }

    #[track_caller]
    fn ask(&self, words: &str) -> String {
        let mut words = words.split(' ');
        finish(self.enter(Command::new(words.next().unwrap())).args(words)).exits(0).stdout
    }

    fn status(&self, scratch: &Scratch) -> Value {
        finish(&mut self.enter(scratch.command(&["status", "jobs/job", "--json"]))).exits(0).json()
    }

    fn drain(&self) {
        wait_for("an empty queue", || self.ask("squeue -h").is_empty().then_some(()));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.enter(Command::new("scancel")).args(["--partition=all", "--full", "--signal=KILL"]).output();
    }
}

#[test]
fn six_trials_with_one_requeued_give_the_rewards_of_a_local_run() {
    let (cluster, scratch, local) = (Cluster::start(), Scratch::new(), Scratch::new());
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
    let (cluster, scratch, provider) = (Cluster::start(), Scratch::new(), Provider::start(&format!("key: {KEY}")));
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
