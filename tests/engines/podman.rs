//! The real Podman, through its Docker socket.

use std::process::Command;

use crate::support::{Background, Scratch, finish, wait_for};

#[test]
fn podman_is_refused_by_name_with_the_reason() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true");
    let socket = format!("unix://{}", scratch.path("podman.sock").display());
    let apart =
        "for folder in /run /var/lib /etc/cni /dev/shm; do mount -t tmpfs none $folder || true; done; exec \"$@\"";
    let service = ["podman", "--storage-driver=vfs", "--cgroup-manager=cgroupfs", "system", "service", &socket];
    let mut podman =
        Background::start(Command::new("unshare").args(["--mount", "--net", "sh", "-c", apart, "-"]).args(service));
    wait_for("Podman", || Some(podman.running()).filter(|_| scratch.path("podman.sock").exists()));
    finish(scratch.job(&[]).env("DOCKER_HOST", &socket)).exits(2).says("is Podman").says("cannot be proved closed");
    assert!(scratch.trials("task").is_empty());
}
