//! A real Slurm, whose daemons the test runs on this machine.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::{Background, Scratch, finish, wait_for};

pub struct Cluster {
    daemons: Vec<Background>,
    folder: Scratch,
}

impl Cluster {
    /// Each node has a name and the address of its engine. It claims two GPUs, which are null devices. `settings` are
    /// more lines of `slurm.conf`.
    pub fn start(nodes: &[(&str, &str)], settings: &str) -> Self {
        let mut cluster = Self { daemons: Vec::new(), folder: Scratch::new() };
        let dir = cluster.folder.path("").display().to_string();
        let listeners = Vec::from_iter((0..=nodes.len()).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let mut ports = Vec::from_iter(listeners.into_iter().map(|listener| listener.local_addr().unwrap().port()));
        let controller = ports.pop().unwrap();
        let host = finish(Command::new("hostname").arg("--short")).exits(0).stdout.trim().to_owned();
        let node = |((name, _), port): (&(&str, &str), u16)| {
            format!("NodeName={name} NodeHostname={host} Port={port} CPUs=8 RealMemory=8000 Gres=gpu:2\n")
        };
        let lines_of_nodes = String::from_iter(nodes.iter().zip(ports).map(node));
        let config = format!(
            "ClusterName=test\nSlurmctldHost={host}\nSlurmctldPort={controller}\nGresTypes=gpu\nTaskProlog={dir}prolog\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nAuthInfo=socket={dir}munge.sock,cred_expire=5\n\
             StateSaveLocation={dir}state\nSlurmdSpoolDir={dir}spool-%n\n\
             SlurmctldPidFile={dir}controller.pid\nSlurmdPidFile={dir}node-%n.pid\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nSlurmdParameters=config_overrides\n\
             SchedulerParameters=batch_sched_delay=0,sched_interval=1\nDefMemPerCPU=64\n\
             {settings}\n{lines_of_nodes}PartitionName=all Nodes=ALL Default=YES State=UP\n"
        );
        cluster
            .folder
            .write("slurm.conf", config)
            .write("munge.key", Vec::from_iter((0..64).map(|_| fastrand::u8(..))));
        cluster.folder.write("gres.conf", format!("Name=gpu File={dir}gpu[0-1]\n"));
        for name in ["gpu0", "gpu1"] {
            finish(Command::new("mknod").arg(cluster.folder.path(name)).args(["c", "1", "3"])).exits(0);
        }
        cluster
            .folder
            .write("prolog", format!("#!/bin/sh\necho \"export DOCKER_HOST=$(cat {dir}engine-$SLURMD_NODENAME)\"\n"));
        std::fs::set_permissions(cluster.folder.path("munge.key"), PermissionsExt::from_mode(0o600)).unwrap();
        let files = [("socket", "sock"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed")];
        let files = files.map(|(flag, name)| format!("--{flag}={dir}munge.{name}"));
        cluster.daemons.push(Background::start(Command::new("munged").args(["--foreground", "--force"]).args(files)));
        wait_for("munge", || cluster.folder.path("munge.sock").exists().then_some(()));
        cluster.daemons.push(Background::start(cluster.enter(Command::new("slurmctld")).arg("-D")));
        for (name, engine) in nodes {
            cluster.folder.write(format!("engine-{name}"), engine);
            cluster.daemons.push(Background::start(cluster.enter(Command::new("slurmd")).args(["-D", "-N", name])));
        }
        wait_for("idle nodes", || {
            cluster.daemons.iter_mut().for_each(|daemon| drop(daemon.running()));
            (finish(cluster.enter(Command::new("sinfo")).args(["-h", "-o", "%T"])).stdout == "idle\n").then_some(())
        });
        cluster
    }

    pub fn enter(&self, mut command: Command) -> Command {
        command.env("SLURM_CONF", self.folder.path("slurm.conf"));
        command
    }

    #[track_caller]
    pub fn ask(&self, words: &str) -> String {
        let mut words = words.split(' ');
        finish(self.enter(Command::new(words.next().unwrap())).args(words)).exits(0).stdout
    }

    pub fn status(&self, scratch: &Scratch) -> Value {
        finish(&mut self.enter(scratch.command(&["status", "jobs/job", "--json"]))).exits(0).json()
    }

    pub fn drain(&self) {
        wait_for("an empty queue", || self.ask("squeue -h").is_empty().then_some(()));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.enter(Command::new("scancel")).args(["--partition=all", "--full", "--signal=KILL"]).output();
    }
}
