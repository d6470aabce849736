//! A second dockerd, in namespaces of its own with no route out, whose only DNS server is the test's. Needs root.

use std::process::Command;

use super::{BASE_IMAGE, Background, Outcome, Scratch, docker, finish, unique, wait_for};

/// What the DNS server gives for every name.
pub const ANSWER: &str = "203.0.113.7";

/// On loopback, as systemd-resolved is, so that the engine forwards to it from the host and not from a container.
const RESOLVER: &str = r#"
import socket, sys, threading
over_tcp = socket.create_server(("127.0.0.2", 53))
threading.Thread(target=lambda: print(over_tcp.accept(), file=open("queries", "a"), flush=True)).start()
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.2", 53))
while True:
    query, client = server.recvfrom(4096)
    print(query, file=open("queries", "a"), flush=True)
    question = query[12:query.index(0, 12) + 5]
    is_for_address = question.endswith(b"\0\1\0\1")
    header = query[:2] + b"\x81\x80\0\1\0" + bytes([is_for_address]) + bytes(4)
    record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(sys.argv[1])
    server.sendto(header + question + record * is_for_address, client)
"#;

const START: &str = r#"
mount --bind resolv.conf /etc/resolv.conf
mount -t tmpfs none /run
ip link set lo up
python3 resolver.py "$1" &
dockerd --config-file daemon.json --data-root "$PWD/data" --cgroup-parent "/$2" --host "unix://$PWD/docker.sock"
"#;

pub struct PrivateEngine {
    namespaces: Option<Background>,
    cgroup: String,
    folder: Scratch,
}

impl PrivateEngine {
    /// It has the base image, which the machine's engine must have.
    pub fn start() -> Self {
        let folder = Scratch::new();
        folder.write("resolv.conf", "nameserver 127.0.0.2\n").write("resolver.py", RESOLVER).write("queries", "");
        folder.write("daemon.json", "{}").write("start.sh", START);
        let cgroup = unique("lhtb-test");
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        unshare.args(["bash", "-e", "start.sh", ANSWER, &cgroup]).current_dir(folder.path(""));
        let mut engine = Self { namespaces: Some(Background::start(&mut unshare)), cgroup, folder };
        wait_for("the engine", || {
            engine.namespaces.as_mut()?.running();
            (engine.docker(&["info"]).status == Some(0)).then_some(())
        });
        let image = engine.folder.path("image.tar").display().to_string();
        docker(&["save", "--output", &image, BASE_IMAGE]);
        engine.docker(&["load", "--input", &image]).exits(0);
        engine
    }

    pub fn host(&self) -> String {
        format!("unix://{}", self.folder.path("docker.sock").display())
    }

    pub fn docker(&self, args: &[&str]) -> Outcome {
        finish(Command::new("docker").args(["--host", &self.host()]).args(args))
    }

    /// Runs a program of this machine's, which the container's image need not have.
    pub fn run_in_network_of(&self, container: &str, command: &[&str]) -> Outcome {
        let pid = self.docker(&["inspect", "--format", "{{.State.Pid}}", container]).exits(0).stdout;
        let unshare = self.namespaces.as_ref().unwrap().pid();
        // The engine counts processes in its own namespace, which its own `/proc` shows.
        let namespace = format!("--net=/proc/{unshare}/root/proc/{}/ns/net", pid.trim());
        finish(Command::new("nsenter").arg(namespace).args(command))
    }

    /// All that the DNS server was asked, a line for each query.
    pub fn queries(&self) -> String {
        self.folder.read("queries")
    }
}

impl Drop for PrivateEngine {
    fn drop(&mut self) {
        drop(self.namespaces.take());
        // Its processes take a moment to leave their control groups.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let ours = format!("*/{}*", self.cgroup);
        let _ =
            Command::new("find").args(["/sys/fs/cgroup", "-depth", "-type", "d", "-path", &ours, "-delete"]).output();
    }
}
