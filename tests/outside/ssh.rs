//! An engine behind a real sshd, with the settings that users have in their own ssh configuration.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::pty;

use crate::support::trial::{GATE, open_gate};
use crate::support::{Background, Scratch, finish, wait_for};

const PASSPHRASE: &str = "stands for a second factor";

/// The host `engine` is an sshd that is started for each login, and leads to this machine's Docker.
struct Site(Scratch);

impl Site {
    /// `settings` are more lines of the user's configuration.
    fn new(passphrase: &str, settings: &str) -> Self {
        let folder = Scratch::new();
        let dir = folder.path("").display().to_string();
        for (name, passphrase) in [("host-key", ""), ("user-key", passphrase)] {
            finish(
                Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", passphrase, "-f"]).arg(folder.path(name)),
            )
            .exits(0);
        }
        // Its service makes this as it starts.
        std::fs::create_dir_all("/run/sshd").unwrap();
        let server = format!(
            "HostKey {dir}host-key\nAuthorizedKeysFile {dir}user-key.pub\nStrictModes no\nUsePAM yes\nLogLevel ERROR\n"
        );
        let client = format!(
            "IdentityFile {dir}user-key\nIdentityAgent none\nPreferredAuthentications publickey\n\
             UserKnownHostsFile {dir}known-hosts\nProxyCommand {dir}serve\n{}\n",
            settings.replace("FOLDER/", &dir)
        );
        folder
            .write("sshd.conf", server)
            .write("ssh.conf", client)
            .write("known-hosts", format!("engine {}", folder.read("host-key.pub")))
            .write("serve", format!("#!/bin/sh\necho >> {dir}logins\nexec /usr/sbin/sshd -i -f {dir}sshd.conf\n"))
            .write("bin/ssh", format!("#!/bin/sh\nexec /usr/bin/ssh -F {dir}ssh.conf \"$@\"\n"))
            .write("askpass", format!("#!/bin/sh\necho {PASSPHRASE}\n"));
        Self(folder)
    }

    fn enter(&self, mut command: Command) -> Command {
        let path = format!("{}:{}", self.0.path("bin").display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).env("DOCKER_HOST", "ssh://engine");
        command
    }

    fn answering(&self, command: Command) -> Command {
        let mut command = self.enter(command);
        command.env("SSH_ASKPASS", self.0.path("askpass")).env("SSH_ASKPASS_REQUIRE", "force");
        command
    }

    fn logins(&self) -> usize {
        self.0.read("logins").len()
    }
}

fn list_images(scratch: &Scratch) -> Command {
    scratch.task("task", "", "", "true").command(&["images", "list", "-p", "tasks"])
}

#[test]
fn the_users_own_forwardings_are_neither_needed_nor_taken() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().unwrap();
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let settings =
        format!("LocalForward {busy} {busy}\nLocalForward {free} {busy}\nExitOnForwardFailure yes\nRemoteCommand true");
    let site = Site::new("", &settings);
    let scratch = Scratch::new();
    scratch.task("task", "", GATE, "true");
    let mut runner = Background::start(&mut site.enter(scratch.job(&[])));
    let container = scratch.at_gate("task", &mut runner);
    assert!(TcpStream::connect(free).is_err());
    open_gate(&container);
    runner.wait().exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(site.logins(), 1);
}

#[test]
fn a_login_that_asks_a_question_works_through_the_users_master_which_is_left_as_it_was() {
    let site =
        Site::new(PASSPHRASE, "ControlMaster auto\nControlPath FOLDER/%%-%h\nLocalForward FOLDER/own FOLDER/unused");
    let scratch = Scratch::new();
    finish(&mut site.enter(list_images(&scratch))).exits(1).says("Permission denied").says("ControlMaster");
    finish(&mut site.answering(list_images(&scratch))).exits(0);

    let mut master = Background::start(site.answering(Command::new("ssh")).args(["-N", "engine"]));
    wait_for("the master", || Some(master.running()).filter(|_| site.0.path("%-engine").exists()));
    let before = site.logins();
    std::fs::create_dir(scratch.path("tmp")).unwrap();
    finish(site.enter(list_images(&scratch)).env("TMPDIR", scratch.path("tmp"))).exits(0);
    assert_eq!(site.logins(), before);
    master.running();
    // A connection is listed under its listener's path, until the master has seen it end.
    wait_for("the user's forwarding to be the only one", || {
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        let is_listed = |path: std::path::PathBuf| sockets.contains(path.to_str().unwrap());
        (is_listed(site.0.path("own")) && !is_listed(scratch.path("tmp"))).then_some(())
    });
}

#[test]
fn at_a_terminal_the_question_is_asked_once_and_ctrl_c_still_parks_the_job() {
    let site = Site::new(PASSPHRASE, "");
    let scratch = Scratch::new();
    scratch.task("task", "", GATE, "true");
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let mut terminal = File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&terminal).unwrap();
    let job = scratch.job(&[]);
    let mut at_terminal = site.enter(Command::new("setsid"));
    at_terminal.arg("--ctty").arg(job.get_program()).args(job.get_args()).current_dir(scratch.path(""));
    let mut runner = Background::start(at_terminal.stdin(pty::ioctl_tiocgptpeer(&terminal, flags).unwrap()));
    drop(at_terminal);
    let mut shown = Vec::new();
    while !shown.ends_with(b"': ") {
        let mut byte = [0];
        terminal.read_exact(&mut byte).unwrap_or_else(|_| panic!("nothing was asked: {:?}", runner.so_far()));
        shown.extend(byte);
    }
    writeln!(terminal, "{PASSPHRASE}").unwrap();

    let container = scratch.at_gate("task", &mut runner);
    terminal.write_all(b"\x03").unwrap();
    let parked = runner.wait().exits(130).says("The job is parked");
    assert!(!parked.stderr.contains("engine"), "{}", parked.stderr);
    assert_eq!(site.logins(), 1);
    open_gate(&container);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    scratch.assert_reward("task", 1.0);
}
