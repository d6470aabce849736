//! The fence holds through restarts, and against DNS. Every probe is aimed at a server of the test's own.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;

use crate::support::engine::Owned;
use crate::support::private_engine::{ANSWER, PrivateEngine};
use crate::support::trial::{GATE, open_gate, shell};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish, wait_for};

const OFFLINE: &str = "[environment]\nallow_internet = false";
/// Puts the oracle on the model-only network.
const ALLOWLIST: &str = "[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['127.0.0.1']";
const OFFLINE_AGENT: &str = "[agent]\nnetwork_mode = 'no-network'";
const ONLINE_SET_UP: &str = "[agent]\nnetwork_mode = 'no-network'\n[verifier]\nnetwork_mode = 'no-network'";

/// Runs `/start.sh` first, if the agent has left one, and ends once `/tmp/end` appears.
const SERVICE: &str = "image: $PREBUILT_IMAGE_NAME, init: true, \
    entrypoint: [bash, -c, '[ -e /start.sh ] && . /start.sh; until rm /tmp/end 2>/dev/null; do sleep 0.2; done; exit 1']";

/// A port of the host, on the bridge of a network.
struct HostPort {
    listener: TcpListener,
}

impl HostPort {
    /// Proves that a container without a fence reaches it.
    fn on(network: &str) -> Self {
        let address = docker(&["network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", network]);
        let port = Self { listener: TcpListener::bind((address, 0)).unwrap() };
        port.listener.set_nonblocking(true).unwrap();
        docker(&["run", "--rm", "--network", network, BASE_IMAGE, "bash", "-c", &port.connect()]);
        assert!(port.was_reached());
        port
    }

    fn connect(&self) -> String {
        let address = self.listener.local_addr().unwrap();
        format!("(: > /dev/tcp/{}/{})", address.ip(), address.port())
    }

    /// Shell code that writes a `/start.sh`, which tries this port at once and from then on, and counts its runs.
    fn plant_probe(&self) -> String {
        let connect = self.connect();
        format!("echo '{connect}; while sleep 0.05; do {connect}; done 2>/dev/null & echo >> /starts' > /start.sh")
    }

    fn was_reached(&self) -> bool {
        self.listener.accept().is_ok()
    }
}

fn write_task(scratch: &Scratch, toml: &str, compose: &str, solution: &str, check: &str) {
    scratch.task("task", toml, solution, check).write("tasks/task/environment/docker-compose.yaml", compose);
}

/// The job's container that has this label of ours.
fn container(scratch: &Scratch, label: &str) -> String {
    let labelled = docker(&["ps", "--all", "--quiet", "--filter", &format!("label=lhtb-docker.{label}")]);
    scratch.objects("container").into_iter().find(|id| labelled.contains(id)).unwrap()
}

fn await_starts(container: &str, count: usize) {
    wait_for("the start", || (shell(container, "cat /starts").stdout.len() == count).then_some(()));
}

fn kill(runner: Background) {
    runner.signal(Signal::KILL);
    runner.wait();
}

#[test]
fn a_sidecar_restarts_inside_its_fence_with_or_without_a_runner() {
    let scratch = Scratch::new();
    let compose = format!("services: {{side: {{{SERVICE}, restart: on-failure}}}}");
    write_task(&scratch, OFFLINE, &compose, GATE, "getent hosts side");
    let mut runner = Background::start(&mut scratch.job(&[]));
    let main = scratch.at_gate("task", &mut runner);
    let side = container(&scratch, "service=side");
    let port = HostPort::on(&scratch.objects("network")[0]);
    shell(&side, &port.plant_probe()).exits(0);

    shell(&side, "touch /tmp/end");
    await_starts(&side, 1);
    assert!(!port.was_reached());
    kill(runner);
    shell(&side, "touch /tmp/end");
    await_starts(&side, 2);
    // Nothing listens on that port, so main answers a packet that arrives with a reset.
    let resets = || shell(&main, "grep ^Tcp: /proc/net/snmp | tail -1 | cut -d ' ' -f 15").stdout;
    let before = resets();
    shell(&side, ": > /dev/tcp/main/9");
    assert_ne!(resets(), before, "the sidecar does not reach main");

    open_gate(&main);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    assert!(!port.was_reached());
    scratch.assert_whole("task");
    assert_eq!(scratch.result("task")["lhtb_docker"]["restarts"], 0);
    scratch.assert_nothing_left();
}

#[test]
fn a_project_that_is_started_again_finds_its_sidecars_and_not_the_host() {
    for is_started_by_hand in [false, true] {
        let scratch = Scratch::new();
        let compose = format!("services: {{main: {{{SERVICE}}}, side: {{{SERVICE}}}}}");
        // Until a runner comes, a project that was started by hand reaches not even its sidecars.
        let found = if is_started_by_hand { "getent hosts side" } else { "[ -s /found ]" };
        write_task(&scratch, OFFLINE, &compose, GATE, &format!("[ -s /starts ] && {found}"));
        let mut runner = Background::start(&mut scratch.job(&[]));
        let main = scratch.at_gate("task", &mut runner);
        let side = container(&scratch, "service=side");
        let port = HostPort::on(&scratch.objects("network")[0]);
        shell(&side, &port.plant_probe()).exits(0);
        shell(&main, &format!("{}; echo 'getent hosts side > /found' >> /start.sh", port.plant_probe())).exits(0);
        kill(runner);
        open_gate(&main);
        let containers = scratch.objects("container");
        containers.iter().for_each(|id| drop(docker(&["kill", id])));
        if is_started_by_hand {
            containers.iter().rev().for_each(|id| drop(docker(&["start", id])));
            await_starts(&side, 1);
        }

        scratch.run(&["resume", "jobs/job"]).exits(0).says("its processes were lost");
        assert!(!port.was_reached());
        scratch.assert_whole("task");
        scratch.assert_nothing_left();
    }
}

/// Stops a task's only container while its agent works, does `meanwhile` to it, and resumes.
fn resume_alone(toml: &str, network: Option<&str>, meanwhile: impl Fn(&str, &str)) {
    let model_network = Owned::network(&["--internal"]);
    let scratch = Scratch::new();
    let serve = ["-u", "-m", "http.server", "--bind", "127.0.0.1", "0"];
    let mut site = Background::start(Command::new("python3").args(serve).current_dir(scratch.path("")));
    let site_port =
        wait_for("the site", || Some(site.running().stdout.split_once(" port ")?.1.split(' ').next()?.to_owned()));
    let check = match toml {
        ALLOWLIST => format!("curl -fso /dev/null --noproxy '' 127.0.0.1:{site_port}"),
        _ => "grep -q eth0 /proc/net/route".to_owned(),
    };
    let compose = format!("services: {{main: {{{SERVICE}}}}}");
    write_task(&scratch, toml, &compose, GATE, &format!("[ -s /starts ] && {check}"));
    scratch.write(".env", format!("LHTB_MODELONLY_NETWORK={}", model_network.id));
    let mut runner = Background::start(&mut scratch.job(&[]));
    let main = scratch.at_gate("task", &mut runner);
    let port = HostPort::on(network.unwrap_or(&model_network.id));
    kill(runner);
    shell(&main, &port.plant_probe()).exits(0);
    open_gate(&main);
    docker(&["kill", &main]);
    meanwhile(&main, &model_network.id);

    scratch.run(&["resume", "jobs/job"]).exits(0).says("its processes were lost");
    assert!(!port.was_reached());
    scratch.assert_whole("task");
}

#[test]
fn a_container_that_is_started_again_keeps_its_allowlist_and_reaches_nothing_else() {
    resume_alone(ALLOWLIST, None, |_, _| {});
}

#[test]
fn an_offline_agents_entrypoint_does_not_get_the_network_of_the_set_up() {
    resume_alone(ONLINE_SET_UP, Some("lhtb-online"), |_, _| {});
}

#[test]
fn a_start_that_a_runner_left_half_done_is_finished() {
    resume_alone(ALLOWLIST, None, |main, network| {
        docker(&["network", "disconnect", network, main]);
        docker(&["network", "connect", "none", main]);
        docker(&["start", main]);
    });
}

/// A port's proof needs them before the test's own job has run.
fn make_base_image_and_online_network() {
    finish(&mut Scratch::new().task("task", "", "true", "true").job(&[])).exits(0);
}

/// Regrades, and opens a shell in, the work of an oracle that left a probe for main's entrypoint.
fn restore_a_probe(toml: &str, compose: &str, network: Option<&str>) {
    make_base_image_and_online_network();
    let model_network = Owned::network(&["--internal"]);
    let scratch = Scratch::new();
    scratch.write(".env", format!("LHTB_MODELONLY_NETWORK={}", model_network.id));
    let port = HostPort::on(network.unwrap_or(&model_network.id));
    let has_started = "timeout 20 bash -c 'until [ -s /starts ]; do sleep 0.1; done'";
    write_task(&scratch, toml, compose, &port.plant_probe(), "false");
    finish(&mut scratch.job(&["--checkpoints", "final"])).exits(0);
    scratch.assert_reward("task", 0.0);

    write_task(&scratch, toml, compose, &port.plant_probe(), "[ -s /starts ]");
    scratch.run(&["regrade", "jobs/job", "-o", "jobs", "--job-name", "again", "-y"]).exits(0);
    assert!(!port.was_reached());
    assert_eq!(scratch.run(&["status", "jobs/again", "--json"]).exits(0).json()["trials"][0]["reward"], 1.0);
    scratch.run(&["shell", "jobs/job", "task", "--", "bash", "-c", has_started]).exits(0);
    assert!(!port.was_reached());
    scratch.assert_nothing_left();
}

#[test]
fn a_restored_entrypoint_reaches_nothing_on_the_model_only_network() {
    restore_a_probe(ALLOWLIST, &format!("services: {{main: {{{SERVICE}}}}}"), None);
}

#[test]
fn a_restored_entrypoint_does_not_get_the_network_of_the_set_up() {
    restore_a_probe(ONLINE_SET_UP, &format!("services: {{main: {{{SERVICE}}}}}"), Some("lhtb-online"));
}

#[test]
fn a_restored_entrypoint_beside_a_sidecar_reaches_nothing() {
    restore_a_probe(ALLOWLIST, &format!("services: {{main: {{{SERVICE}}}, side: {{{SERVICE}}}}}"), None);
}

#[test]
fn a_healthcheck_that_runs_restored_files_does_not_get_the_network_of_the_set_up() {
    make_base_image_and_online_network();
    let port = HostPort::on("lhtb-online");
    let scratch = Scratch::new();
    let compose = "services: {main: {tmpfs: /not-kept, healthcheck: {test: 'bash /probe; true', interval: 50ms}}}";
    let solution = format!("echo '{}; touch /not-kept/probed' > /probe", port.connect());
    write_task(&scratch, ONLINE_SET_UP, compose, &solution, "until [ -e /not-kept/probed ]; do sleep 0.1; done");
    finish(&mut scratch.job(&["--checkpoints", "final"])).exits(0);

    scratch.run(&["regrade", "jobs/job", "-o", "jobs", "--job-name", "again", "-y"]).exits(0);
    assert!(!port.was_reached());
    assert_eq!(scratch.run(&["status", "jobs/again", "--json"]).exits(0).json()["trials"][0]["reward"], 1.0);
}

#[test]
fn a_service_keeps_its_network_settings_under_a_holder_and_outlives_the_holders_stop() {
    let scratch = Scratch::new();
    let compose = format!(
        "services:
           main:
             hostname: box
             extra_hosts: ['far.test:203.0.113.9']
             dns_search: [near.test]
             expose: [80]
             sysctls: {{net.core.somaxconn: 777, kernel.msgmax: 7777}}
           side: {{{SERVICE}, restart: always, networks: {{default: {{aliases: [db.test]}}}}}}
           guest: {{{SERVICE}, network_mode: 'service:side'}}
           once: {{image: $PREBUILT_IMAGE_NAME, command: 'true'}}"
    );
    let check = "[ $HOSTNAME = box -a $(cat /proc/sys/net/core/somaxconn /proc/sys/kernel/msgmax | tr -d '\\n') = 7777777 ] \
                 && getent hosts box far.test db.test && grep near.test /etc/resolv.conf";
    write_task(&scratch, OFFLINE, &compose, GATE, check);
    let mut runner = Background::start(&mut scratch.job(&[]));
    let main = scratch.at_gate("task", &mut runner);
    let [side, guest] = ["service=side", "service=guest"].map(|label| container(&scratch, label));
    let started_at = |id: &str| docker(&["inspect", "--format", "{{.State.StartedAt}}", id]);
    let first_start = started_at(&guest);

    docker(&["kill", &container(&scratch, "holder=side")]);
    wait_for("the new start", || (started_at(&guest) != first_start).then_some(()));
    let namespace = |id: &str| shell(id, "getent hosts main > /dev/null && readlink /proc/self/ns/net").exits(0).stdout;
    assert_eq!(namespace(&side), namespace(&guest));
    open_gate(&main);
    runner.wait().exits(0).says("the sidecar side was");
    scratch.assert_whole("task");
    scratch.assert_nothing_left();
}

/// Sends the engine's resolver what it would forward, and then prints how many answers three ordinary queries get.
const QUERIES: &str = r#"
import contextlib, socket, struct
RESOLVER, A, TXT, UDP_SEGMENT = "127.0.0.11", 1, 16, 103

def query(names, kind=A, options=None):
    header = struct.pack("!6H", 1, 0x100, len(names), 0, 0, options is not None)
    questions = b"".join(bytes([len(name)]) + name + struct.pack("!BHH", 0, kind, 1) for name in names)
    edns = b"" if options is None else struct.pack("!BHHIH", 0, 41, 1232, 0, len(options)) + options
    return header + questions + edns

def ask(data, port=53, kind=socket.SOCK_DGRAM, segment=0):
    with contextlib.suppress(OSError), socket.socket(type=kind) as client:
        client.settimeout(5)
        if segment:
            client.setsockopt(socket.SOL_UDP, UDP_SEGMENT, segment)
        client.connect((RESOLVER, port))
        client.send(data)
        return client.recv(512)[7]

side, leak = query([b"side"]), query([b"leak"])
ask(query([b"side"], TXT))
ask(query([b"side", b"leak"]))
ask(side + leak, segment=len(side))
ask(side + b"\0" + query([b"leak"]), segment=len(side) + 1)
ask(struct.pack("!H", len(leak)) + leak, kind=socket.SOCK_STREAM)
ask(leak, port=int(open("/proc/net/udp").read().split(" 0B00007F:")[1][:4], 16))
cookie = struct.pack("!HH", 10, 8) + b"12345678"
print(ask(side), ask(query([b"side"], options=b"")), ask(query([b"side"], options=cookie)))
"#;

#[test]
fn an_offline_phase_resolves_its_sidecars_and_nothing_outside_and_an_online_one_both() {
    let scratch = Scratch::new();
    // Their rules are too many for one message to the kernel.
    let aliases = Vec::from_iter((0..100).map(|number| format!("a-name-of-more-than-16-bytes.{number}.test")));
    let compose = format!(
        "services:
           main: {{networks: [default], links: ['side:linked']}}
           side: {{{SERVICE}, networks: {{default: {{aliases: {aliases:?}}}}}}}
           apart: {{{SERVICE}, networks: {{back: {{aliases: [apart.test]}}}}}}
         \nnetworks: {{back: {{}}}}"
    );
    let leak = "getent hosts leak.test. leak.side. side.leak. apart.test.";
    let by_name = format!("getent ahosts side SIDE linked {} {}", aliases[0], aliases[99]);
    let by_address = "getent hosts $(getent hosts side | cut -d ' ' -f 1)";
    let solution = format!("{leak}; {by_name} && {by_address} && touch /resolved; {GATE}");
    let outside = format!("getent hosts online.test. | grep {ANSWER}");
    let check = format!("[ -e /resolved ] && getent hosts side && {outside}");
    write_task(&scratch, OFFLINE_AGENT, &compose, &solution, &check);
    scratch.task("alone", OFFLINE_AGENT, leak, &outside);
    scratch.run(&["prepare", "-p", "tasks"]).exits(0);

    let engine = PrivateEngine::start();
    let mut runner = Background::start(scratch.job(&[]).env("DOCKER_HOST", engine.host()));
    let main = wait_for("the gate", || {
        runner.running();
        let mains = engine.docker(&["ps", "--quiet", "--filter", "label=lhtb-docker.service=main"]).stdout;
        let is_waiting = |id: &&str| engine.docker(&["exec", id, "test", "-e", "/tmp/waiting"]).status == Some(0);
        mains.lines().find(is_waiting).map(str::to_owned)
    });
    assert_eq!(engine.run_in_network_of(&main, &["python3", "-c", QUERIES]).exits(0).stdout, "1 1 1\n");
    engine.docker(&["exec", &main, "touch", "/tmp/go"]).exits(0);
    runner.wait().exits(0);

    let queries = engine.queries();
    assert!(queries.contains("online") && queries.lines().all(|query| query.contains("online")), "{queries}");
    scratch.assert_whole("task");
    scratch.assert_whole("alone");
}
