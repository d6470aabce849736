//! An engine on another machine: how it is reached, what it cannot see, and the loss of the link.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use crate::support::engine::Owned;
use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{GATE, each, open_gate, shell, wakes};
use crate::support::{Background, Scratch, docker, finish, unique, wait_for};
use crate::{engine_folder, machines_docker};

/// Both `ssh` and the sshd behind it.
fn link_of(runner: &Background) -> Pid {
    let found = finish(Command::new("pgrep").args(["--exact", "--parent", &runner.pid().to_string(), "ssh"])).exits(0);
    Pid::from_raw(found.stdout.trim().parse().unwrap()).unwrap()
}

/// Parks a Codex trial at the gate by `cut`, and resumes it once its agent is frozen.
fn survives(cut: impl FnOnce(Pid)) {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let counter = "(set -m; while :; do echo >> /tmp/count; sleep 0.1; done &> /dev/null &)";
    scratch.task("task", "", "", "[ \"$(echo $(cat log))\" = 'first second' ]");
    scratch.instruct(
        "task",
        &[("step", &format!("echo first >> log; {counter}")), ("submit", &format!("{GATE}; echo second >> log"))],
    );
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    let container = scratch.at_gate("task", &mut runner);
    cut(link_of(&runner));
    runner.wait().exits(1).says("The job is parked");
    let stands_still = "before=$(wc -l < /tmp/count); sleep 1; [ $before = $(wc -l < /tmp/count) ]";
    wait_for("the agent to be frozen", || shell(&container, stands_still).status.filter(|&status| status == 0));

    open_gate(&container);
    finish(&mut provider.serve(scratch.command(&["resume", "jobs/job"]))).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(each(&wakes(&scratch.result("task")), "/outcome"), json!(["interrupted", "completed"]));
    scratch.assert_nothing_left();
}

#[test]
fn a_link_that_is_closed_parks_the_job_with_nothing_lost() {
    survives(|link| kill_process_group(link, Signal::KILL).unwrap());
}

/// The engine's end keeps every connection open, as it does when a cable is pulled.
#[test]
fn a_link_that_slowly_turns_out_to_be_dead_does_too() {
    struct Stopped(String);
    impl Drop for Stopped {
        fn drop(&mut self) {
            let _ = Command::new("kill").arg("-KILL").args(self.0.split_whitespace()).output();
        }
    }
    let mut far_end = None;
    survives(|link| {
        let found = finish(Command::new("pgrep").args(["--parent", &link.as_raw_nonzero().to_string()])).exits(0);
        finish(Command::new("kill").arg("-STOP").args(found.stdout.split_whitespace())).exits(0);
        far_end = Some(Stopped(found.stdout));
    });
}

#[test]
fn an_address_that_binds_by_chance_does_not_pass_for_the_way() {
    let scratch = Scratch::new();
    let name = unique("lhtb-test");
    // The second engine picks its own subnets from 172.16.0.0/12 and 192.168.0.0/16.
    let subnet = format!("10.{}.{}.0/24", fastrand::u8(200..), fastrand::u8(..));
    let _network = Owned::new("network", name.clone());
    scratch
        .task("task", "", "true", "true")
        .write(".env", format!("LHTB_MODELONLY_NETWORK={name}\nLHTB_MODELONLY_SUBNET={subnet}"));
    machines_docker(&["network", "create", "--internal", "--subnet", &subnet, &name]);
    let binds = TcpListener::bind(subnet.replace(".0/24", ".1:0")).is_ok();
    let ran = finish(&mut scratch.job(&["-a", "codex", "--scripted-model", PLAIN[0], PLAIN[1]]));
    machines_docker(&["network", "rm", &name]);
    assert!(binds);
    ran.exits(0);
    scratch.assert_reward("task", 1.0);
}

#[test]
fn a_bind_mount_that_the_engine_cannot_see_is_refused_by_name() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "[ -e /data/file ]").write("shared/file", "");
    let with_mount = |source: &std::path::Path| {
        let mounts = json!([{"type": "bind", "source": source, "target": "/data", "read_only": true}]);
        finish(&mut scratch.job(&["--allow-host-access", "--mounts", &mounts.to_string()]))
    };
    // The engine has a folder of its own at the first path, and nothing at the second.
    let different = engine_folder().join("unshared");
    let missing = engine_folder().join("unshared/ours");
    std::fs::create_dir_all(&missing).unwrap();
    std::fs::File::open(&different).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    for source in [different, missing] {
        with_mount(&source)
            .exits(2)
            .says("services.main.volumes")
            .says(&format!("does not see our {}", source.display()));
    }
    with_mount(&scratch.path("shared")).exits(0);
    scratch.assert_reward("task", 1.0);
}

#[test]
fn tls_works_by_variables_and_by_a_context_and_needs_its_certificates() {
    let scratch = Scratch::new();
    let tls = engine_folder().join("tls");
    scratch.task("task", "", "touch done", "[ -e done ]");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut forwarder =
        Background::start(Command::new("ssh").args(["-N", "-L", &format!("{port}:127.0.0.1:2376"), "root@engine"]));
    wait_for("the port", || Some(forwarder.running()).and(std::net::TcpStream::connect(("127.0.0.1", port)).ok()));
    let host = format!("tcp://127.0.0.1:{port}");

    let mut job = scratch.job(&["-a", "codex", "--scripted-model", PLAIN[0], PLAIN[1]]);
    finish(job.env("DOCKER_HOST", &host).env("DOCKER_TLS_VERIFY", "1").env("DOCKER_CERT_PATH", &tls)).exits(0);
    scratch.assert_reward("task", 1.0);
    let preflight = || scratch.command(&["preflight", "-p", "tasks"]);
    finish(preflight().env("DOCKER_HOST", &host)).exits(1).says(&format!("cannot use Docker at {host}"));

    let config = scratch.path("docker").display().to_string();
    let folder = tls.display();
    let over_tls = format!("host={host},ca={folder}/ca.pem,cert={folder}/cert.pem,key={folder}/key.pem");
    for (name, endpoint, shown) in
        [("secure", over_tls.as_str(), host.as_str()), ("far", "host=ssh://root@engine", "ssh://")]
    {
        docker(&["--config", &config, "context", "create", name, "--docker", endpoint]);
        let mut command = preflight();
        command.env_remove("DOCKER_HOST").env("DOCKER_CONFIG", &config).env("DOCKER_CONTEXT", name);
        finish(&mut command).exits(0).says(&format!("at {shown}"));
    }
}

#[test]
fn no_trial_starts_when_the_engines_disk_is_too_full_however_much_room_ours_has() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true").write("jobs/.keep", "");
    let job = scratch.job(&[]);
    let mut with_vast_disk = Command::new("unshare");
    with_vast_disk.args(["--mount", "sh", "-c", "mount -t tmpfs -o size=1000T none jobs && exec \"$@\"", "-"]);
    with_vast_disk.arg(job.get_program()).args(job.get_args()).current_dir(scratch.path(""));
    let refusal = finish(with_vast_disk.env("LHTB_MIN_FREE_DISK_MB", "100000000")).exits(1);
    refusal.says("the disk of Docker's containers and volumes has");
}
