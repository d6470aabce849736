//! What a trial can reach. Every probe is aimed at a listener or a container of the test's own.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::engine::{Owned, socket};
use crate::support::provider::{KEY, Provider};
use crate::support::trial::{GATE, open_gate, shell};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish, unique, wait_for};

const PYTHON: &str = "/opt/lhtb/env/bin/python3";
/// Writes down each query, and answers that the name does not exist.
const RESOLVER: &str = r#"
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", 53))
while True:
    query, client = server.recvfrom(512)
    print(query, file=open("/tmp/queries", "a"), flush=True)
    server.sendto(query[:2] + b"\x81\x83" + query[4:], client)
"#;

/// On the engine's own machine, which need not be ours. Returns its address, and what serves it.
fn listen_on_host(address: &str, runtime: &str) -> (String, Owned) {
    let serve = [PYTHON, "-u", "-m", "http.server", "--bind", address, "0"];
    let server = Owned::container(&[&["--network", "host", "-v", runtime, BASE_IMAGE][..], &serve].concat());
    let port = wait_for("the server", || {
        Some(docker(&["logs", &server.id]).split_once(" port ")?.1.split(' ').next()?.to_owned())
    });
    (format!("{address}:{port}"), server)
}

fn listen_in(container: &str, network: &str) -> String {
    docker(&["exec", "--detach", container, PYTHON, "-m", "http.server", "8000"]);
    wait_for("the server", || reaches(container, "", "127.0.0.1:8000").then_some(()));
    format!("{}:8000", attachments(container)[network]["IPAddress"].as_str().unwrap())
}

fn attachments(container: &str) -> Value {
    serde_json::from_str(&docker(&["inspect", "--format", "{{json .NetworkSettings.Networks}}", container])).unwrap()
}

fn reaches(container: &str, flags: &str, address: &str) -> bool {
    shell(container, &format!("curl -fso /dev/null --noproxy '*' --max-time 5 {flags} {address}")).status == Some(0)
}

#[test]
fn a_trial_reaches_the_gateway_and_nothing_else_on_the_model_only_network() {
    probe_the_fence("auto");
}

#[test]
fn on_the_engines_own_machine_the_fence_is_as_tight_through_a_relay() {
    probe_the_fence("relay");
}

fn probe_the_fence(route: &str) {
    // Made without `enable_icc=false`, so that only the fence stands between neighbours.
    let network = Owned::network(&["--internal"]);
    let scratch = Scratch::new();
    let provider = Provider::start(&format!("key: {KEY}"));
    for (task, online) in [("offline", false), ("neighbour", false), ("online", true)] {
        scratch.task(task, &format!("[environment]\nallow_internet = {online}"), &format!("env; {GATE}"), "true");
    }
    let mut runner = Background::start(
        provider.job(&scratch, &[]).env("LHTB_MODELONLY_NETWORK", &network.id).env("LHTB_GATEWAY_ROUTE", route),
    );
    let [offline, neighbour, online] =
        ["offline", "neighbour", "online"].map(|task| scratch.at_gate(task, &mut runner));

    let names = |container| Vec::from_iter(attachments(container).as_object().unwrap().keys().cloned());
    assert_eq!(names(&offline), [network.id.as_str()]);
    assert_eq!(names(&online), ["lhtb-online", &network.id]);
    assert_eq!(attachments(&offline)[&network.id]["NetworkID"], network.inspect("{{.Id}}"));

    let plan = scratch.json("jobs/job/plan.json");
    let runtime = format!("{}:/opt/lhtb/env:ro", plan["provenance"]["runtime_parts"]["python"].as_str().unwrap());
    let unfenced = |flags: &[&str]| {
        Owned::container(&[&["--network", &network.id, "-v", &runtime], flags, &[BASE_IMAGE, "sleep", "3000"]].concat())
    };
    let bystander = unfenced(&[]);
    let of_bystander = listen_in(&bystander.id, &network.id);
    let resolver = of_bystander.trim_end_matches(":8000");
    docker(&["exec", "--detach", &bystander.id, PYTHON, "-c", RESOLVER]);
    let control = unfenced(&["--dns", resolver]);
    let (of_host, _server) = listen_on_host(&network.inspect("{{(index .IPAM.Config 0).Gateway}}"), &runtime);
    let of_neighbour = listen_in(&neighbour, &network.id);

    let config = shell(&offline, "cat /lhtb/codex-home/config.toml").stdout.parse::<toml::Table>().unwrap();
    let gateway = config["model_providers"]["lhtb"]["base_url"].as_str().unwrap().replace("/v1", "/health");
    for flags in ["", "--interface eth0"] {
        assert!(reaches(&offline, flags, &gateway));
        assert!(!reaches(&offline, flags, &of_neighbour));
        for address in [&of_host, &of_bystander] {
            assert!(reaches(&control.id, flags, address), "{flags} {address}");
            assert!(!reaches(&offline, flags, address), "{flags} {address}");
        }
    }
    assert!(reaches(&online, "", &gateway) && !reaches(&online, "", &of_host) && !reaches(&online, "", &of_bystander));

    let look_up = |container: &str, name: &str| {
        let direct = format!("echo 'nameserver {resolver}' > /etc/resolv.conf; getent hosts direct-{name}.test.");
        shell(
            container,
            &format!("export RES_OPTIONS='timeout:1 attempts:1'; getent hosts docker-{name}.test.; {direct}"),
        );
    };
    look_up(&offline, "fenced");
    let queries = wait_for("the control's query", || {
        look_up(&control.id, "control");
        Some(shell(&bystander.id, "cat /tmp/queries").stdout).filter(|queries| queries.contains("direct-control"))
    });
    assert!(!queries.contains("fenced"), "{queries}");
    assert_eq!(docker(&["inspect", "--format", "{{.HostConfig.Dns}}", &offline]), "[127.0.0.1]");
    shell(&offline, &format!("{PYTHON} -c 'import socket as s; s.socket(s.AF_PACKET, s.SOCK_RAW)'")).exits(1);
    shell(&control.id, &format!("{PYTHON} -c 'import socket as s; s.socket(s.AF_PACKET, s.SOCK_RAW)'")).exits(0);

    let everything =
        shell(&offline, "cat /proc/[0-9]*/{environ,cmdline}; grep -rah '' /lhtb /tmp /root /logs /etc").stdout;
    assert!(everything.contains("LHTB_WAKE_TOKEN=") && !everything.contains(KEY));
    assert!(!docker(&["inspect", &offline]).contains(KEY));
    [offline, neighbour, online].iter().for_each(|container| open_gate(container));
    let outcome = runner.wait().exits(0);
    assert!(!format!("{outcome:?}").contains(KEY));
    scratch.assert_job_lacks(KEY);
    assert_eq!(provider.requests()[0]["authorization"], format!("Bearer {KEY}"));
    let read_back = &scratch.result("offline")["lhtb_docker"]["services"][0]["networks"];
    assert_eq!(read_back, &json!({&network.id: network.inspect("{{.Id}}")}));
}

#[test]
fn on_the_engines_own_machine_an_unfit_network_fails_preflight_by_name() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true");
    let failure = |name: &str, subnet: &str| {
        let mut preflight = scratch.command(&["preflight", "--json", "-p", "tasks", "-a", "codex", "--scripted-model"]);
        let report = finish(preflight.env("LHTB_MODELONLY_NETWORK", name).env("LHTB_MODELONLY_SUBNET", subnet));
        let report = report.exits(1).json();
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["check"] == "network").unwrap();
        assert!(check["status"] == "failed" && check["fix"].is_string(), "{check}");
        assert!(check["message"].as_str().unwrap().contains(name), "{check}");
        check["message"].to_string()
    };
    let open = Owned::network(&[]);
    let internal = Owned::network(&["--internal"]);
    let taken = open.inspect("{{(index .IPAM.Config 0).Subnet}}");
    assert!(failure(&internal.id[..internal.id.len() - 1], "").contains("does not exist"));
    assert!(failure(&open.id, "").contains("is not internal"));
    assert!(failure(&unique("lhtb-test"), &taken).contains("overlaps the host's route"));
    assert!(failure(&internal.id, &taken).contains("but LHTB_MODELONLY_SUBNET is"));

    // The CLI never makes a second network of one name. Engines before 25 do when they are asked directly.
    let request = json!({"Name": internal.id, "Internal": true}).to_string();
    let curl = ["-s", "--unix-socket", &socket(), "-H", "Content-Type: application/json", "-d", &request];
    let answer = finish(Command::new("curl").args(curl).arg("http://engine/networks/create")).exits(0).json();
    match answer["Id"].as_str().map(|id| Owned::new("network", id.to_owned())) {
        Some(_twin) => assert!(failure(&internal.id, "").contains("2 networks are named")),
        None => assert!(answer["message"].as_str().unwrap().contains("already exists"), "{answer}"),
    }
}

#[test]
fn two_runners_that_prepare_at_once_make_one_network() {
    let scratch = Scratch::new();
    let network = Owned::new("network", unique("lhtb-test"));
    scratch.task("task", "", "true", "true").write(".env", format!("LHTB_MODELONLY_NETWORK={}", network.id));
    let job = ["-p", "tasks", "-a", "codex", "--scripted-model"];
    let runners = [(); 2].map(|()| Background::start(&mut scratch.command(&[&["prepare"][..], &job].concat())));
    let [first, second] = runners.map(|runner| runner.wait().exits(0).stdout);
    assert_eq!(first, second);
    assert_eq!(docker(&["network", "ls", "-q", "--filter", &format!("name={}", network.id)]).lines().count(), 1);
    assert_eq!(network.inspect("{{.Internal}}"), "true");
    let attached = format!("{} ({:.12})", network.id, network.inspect("{{.Id}}"));
    scratch.run(&[&["preflight", "--deep"][..], &job].concat()).exits(0).says("task: main on").says(&attached);
    assert_eq!(network.inspect("{{len .Containers}}"), "0");
}

#[test]
fn a_way_out_of_an_offline_task_is_refused_by_key_whatever_the_flags() {
    let side = format!("side: {{image: '{BASE_IMAGE}'");
    for (compose, key) in [
        ("services: {main: {network_mode: host}}".to_owned(), "services.main.network_mode"),
        ("services: {main: {networks: [out]}}\nnetworks: {out: {internal: false}}".to_owned(), "networks.out.internal"),
        ("services: {main: {networks: [out]}}\nnetworks: {out: {external: true}}".to_owned(), "networks.out.external"),
        ("services: {main: {cap_add: [net_admin]}}".to_owned(), "services.main.cap_add"),
        ("services: {main: {dns: 10.0.0.1}}".to_owned(), "services.main.dns"),
        ("services: {main: {volumes: ['/var/run/docker.sock:/d']}}".to_owned(), "services.main.volumes"),
        (format!("services: {{{side}, network_mode: bridge}}}}"), "services.side.network_mode"),
        (format!("services: {{{side}, privileged: true}}}}"), "services.side.privileged"),
        (format!("services: {{{side}, runtime: runsc}}}}"), "services.side.runtime"),
    ] {
        let scratch = Scratch::new();
        scratch.task("task", "[environment]\nallow_internet = false", "true", "true");
        scratch.write("tasks/task/environment/docker-compose.yaml", compose);
        finish(&mut scratch.job(&["--allow-host-access"])).exits(2).says(key);
        assert!(!scratch.path("jobs").exists());
    }
}
