//! Tests of what becomes of a task's Compose file.

use super::*;
use crate::config::{Host, Limits, Overrides, Templates};
use crate::syntax::Vars;
use crate::task::Network as Phase;

#[derive(Clone, Copy)]
struct Setting {
    offline: bool,
    allow_host_access: bool,
    gpus: u32,
    allocated_gpus: &'static [&'static str],
}

const ONLINE: Setting = Setting { offline: false, allow_host_access: false, gpus: 0, allocated_gpus: &[] };
const OFFLINE: Setting = Setting { offline: true, ..ONLINE };
const ALLOWED: Setting = Setting { allow_host_access: true, ..ONLINE };
const OFFLINE_ALLOWED: Setting = Setting { offline: true, ..ALLOWED };

/// `keys` are those of `main`, beside the sidecars `db` and `web`. The error is in words, with its hint.
fn assemble(keys: &str, setting: Setting) -> Result<CheckedProject, String> {
    assemble_services(&format!("db: {{image: db}}, web: {{image: web}}, main: {{{keys}}}"), setting)
}

fn assemble_services(services: &str, setting: Setting) -> Result<CheckedProject, String> {
    let task = tempfile::tempdir().unwrap();
    let dir = task.path().join("environment");
    fs_err::create_dir_all(dir.join("files")).unwrap();
    fs_err::write(dir.join("Dockerfile"), "FROM a").unwrap();
    fs_err::write(dir.join(FILE_NAME), format!("services: {{{services}}}\nvolumes: {{data: {{}}}}")).unwrap();
    let host = Host {
        gpu_ids: setting.allocated_gpus.iter().map(|id| id.to_string()).collect(),
        ..Overrides::default().host().unwrap()
    };
    let request = Request {
        task_dir: task.path(),
        dir,
        image: None,
        limits: Limits { cpus: None, memory_mb: None, gpus: setting.gpus },
        env: Vars::new(),
        extra_files: &[],
        mounts: &[],
        phases: vec![if setting.offline { Phase::Offline } else { Phase::Public }],
        calls_model: true,
        allow_host_access: setting.allow_host_access,
        host: &host,
        templates: Templates::Strict(&Vars::new()),
    };
    CheckedProject::assemble(&request).map_err(|error| format!("{error} {}", error.hint.as_deref().unwrap_or_default()))
}

fn main_of(keys: &str, setting: Setting) -> Service {
    assemble(keys, setting).unwrap().definition().services[MAIN].clone()
}

#[track_caller]
fn assert_refused(keys: &str, setting: Setting, expected: &str) {
    let message = assemble(keys, setting).unwrap_err();
    assert!(message.contains(expected) && message.contains(FILE_NAME), "{keys}: {message}");
}

#[test]
fn ports_in_every_spelling_are_published_only_with_leave_and_online() {
    for port in [
        "80",
        "'3000-3005'",
        "22:22",
        "'9090-9091:8080-8081'",
        "'8000-9000:80'",
        "'10000-20000:10000-20000/udp'",
        "'127.0.0.1::7012'",
        "'127.0.0.1:53:53/UDP'",
        "'[::1]:6001:6001'",
        "'::1:6000:6000'",
        "'${UNSET}:80'",
        "{target: 80}",
        "{name: web, target: '80', host_ip: 127.0.0.1, published: 8080, protocol: tcp, app_protocol: http, mode: host}",
        "{target: 80, published: '${UNSET:-}'}",
    ] {
        let keys = format!("ports: [{port}]");
        for setting in [ONLINE, OFFLINE, OFFLINE_ALLOWED] {
            let project = assemble(&keys, setting).unwrap();
            assert_eq!(project.definition().services[MAIN].ports, [], "{port}");
            assert!(project.host_reach().is_empty());
            assert!(project.warnings()[0].starts_with("`services.main.ports` are not published"), "{port}");
        }
        let project = assemble(&keys, ALLOWED).unwrap();
        assert_eq!(project.definition().services[MAIN].ports.len(), 1, "{port}");
        assert_eq!(project.host_reach(), ["`services.main.ports` publishes ports on the host"]);
    }
    for port in ["http", "70000", "'90-80'", "'1-2:3-5'", "'80/icmp'", "{published: 80}", "{target: 70000}"] {
        assert_refused(&format!("ports: [{port}]"), ONLINE, "`services.main.ports[0]");
    }
}

#[test]
fn a_range_of_ports_is_written_in_the_form_that_compose_reads() {
    for range in ["80-81/tcp", "90-91:80-81/udp", "127.0.0.1::80-81/tcp", "[::1]:90-91:80-81/tcp"] {
        let written = assemble(&format!("ports: ['{range}', 22]"), ALLOWED).unwrap().to_yaml().unwrap();
        let written: serde_yaml::Value = serde_yaml::from_str(&written).unwrap();
        assert_eq!(written["services"][MAIN]["ports"][0], range);
        assert_eq!(written["services"][MAIN]["ports"][1]["target"], "22");
    }
}

#[test]
fn a_link_names_a_service_and_perhaps_an_alias() {
    let main = main_of("links: [db, 'web:site']", OFFLINE);
    assert_eq!(Vec::from_iter(main.linked_services()), [("db", "db"), ("web", "site")]);
    assert_refused("links: ['cache:db']", ONLINE, "`services.main.links` names \"cache\"");
    assert_refused("links: ['db:a:b']", ONLINE, "must be SERVICE[:ALIAS]");
    assert_refused("links: ['db:']", ONLINE, "must be SERVICE[:ALIAS]");
    assert_refused("links: [main]", ONLINE, "forms a cycle");
    assert_refused("links: ['db:a'], network_mode: none", ONLINE, "needs a network");
    assert_refused("external_links: [db]", ONLINE, "is not a supported key");
}

#[test]
fn a_linked_service_starts_first() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..40 {
        let mut names = ["a", "b", "c", "d", MAIN];
        random.shuffle(&mut names);
        let mut services = Vec::new();
        let mut links = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let linked = Vec::from_iter(names[..index].iter().filter(|_| random.bool()));
            let written = Vec::from_iter(linked.iter().map(|other| format!("'{other}:to-{other}'"))).join(", ");
            services.push(format!("{name}: {{image: any, links: [{written}]}}"));
            links.extend(linked.into_iter().map(|other| (name, other)));
        }
        let project = assemble_services(&services.join(", "), ONLINE).unwrap();
        let place = |name: &str| project.start_order().iter().position(|it| *it == name).unwrap();
        assert!(links.iter().all(|(name, other)| place(other) < place(name)), "{services:?}");
    }
}

#[test]
fn logs_are_rotated_and_never_sent_away() {
    let rotated = assemble("logging: {options: {max-size: 1m, max-file: 2}}", OFFLINE).unwrap();
    let Logging { driver, options } = &rotated.definition().services[MAIN].logging;
    assert_eq!(driver.as_deref(), Some("json-file"));
    assert_eq!(options["max-file"], "2");
    assert!(rotated.warnings().is_empty());
    for (logging, key) in [
        ("{driver: none}", "driver"),
        ("{driver: syslog, options: {syslog-address: 'udp://logs.test:514', max-size: 1m}}", "driver"),
        ("{options: {syslog-address: 'udp://logs.test:514'}}", "options"),
    ] {
        let project = assemble(&format!("logging: {logging}"), ALLOWED).unwrap();
        assert_eq!(project.definition().services[MAIN].logging, Logging::default());
        assert!(project.warnings()[0].starts_with(&format!("`services.main.logging.{key}`")));
    }
}

#[test]
fn a_build_gets_the_hosts_network_only_with_leave() {
    let network = |name, setting| main_of(&format!("build: {{network: {name}}}"), setting).build.unwrap().network;
    assert_eq!(network("none", ONLINE).as_deref(), Some("none"));
    assert_eq!(network("default", ONLINE), None);
    assert_eq!(network("host", ONLINE), None);
    assert_eq!(network("host", ALLOWED).as_deref(), Some("host"));
    assert!(assemble("build: {network: host}", OFFLINE).unwrap().warnings()[0].contains("--allow-host-access"));
    assert_refused("build: {network: 'container:other'}", ALLOWED, "`services.main.build.network` must be one of");
    assemble("build: {platforms: [linux/arm64, linux/amd64]}", ONLINE).unwrap();
    assert_refused("build: {platforms: [linux/s390x]}", ONLINE, "`services.main.build.platforms` lacks");
}

#[test]
fn a_bind_is_relabelled_in_either_form_and_under_the_same_policy() {
    for (mount, label) in [
        ("'./files:/f:ro,z'", Some("z")),
        ("'./files:/f:Z,ro'", Some("Z")),
        ("{type: bind, source: ./files, target: /f, bind: {selinux: Z}}", Some("Z")),
        ("'data:/f:z'", None),
    ] {
        assert_eq!(main_of(&format!("volumes: [{mount}]"), OFFLINE).volumes[0].bind.selinux.as_deref(), label);
    }
    assert_refused("volumes: ['/usr:/f:ro,z']", ONLINE, "outside the task");
    assert_refused("volumes: [{type: bind, source: ., target: /f, bind: {selinux: y}}]", ONLINE, "must be z or Z");
    assert_refused("volumes: [{type: bind, source: ., target: '/f:rw', bind: {selinux: z}}]", ONLINE, "relabelled");
}

#[test]
fn a_runtime_or_a_cdi_device_that_could_pass_the_fence_is_a_way_out() {
    let reserved = |id| format!("deploy: {{resources: {{reservations: {{devices: [{{driver: cdi, {id}}}]}}}}}}");
    for harmless in [
        "runtime: nvidia",
        "runtime: '${UNSET:-}'",
        "devices: ['nvidia.com/gpu=0:1', {source: amd.com/gpu=all, target: amd.com/gpu=all}]",
        &reserved("device_ids: [nvidia.com/gpu=all], capabilities: [gpu]"),
    ] {
        assert!(assemble(harmless, OFFLINE).unwrap().host_reach().is_empty(), "{harmless}");
    }
    for way_out in ["runtime: runsc", "devices: [a.test/nic=0]", &reserved("device_ids: [a.test/nic=gpu]")] {
        assert_refused(way_out, OFFLINE_ALLOWED, "a way out");
        assert_refused(way_out, ONLINE, "--allow-host-access");
        assemble(way_out, ALLOWED).unwrap();
    }
    assert_refused("devices: ['/dev/gpu=0']", OFFLINE_ALLOWED, "a way out");
    assert_refused("devices: [nvidia.com/gpu]", ALLOWED, "or a CDI name such as");
    assert_refused("devices: [{source: a.test/gpu=0, target: /dev/a}]", ALLOWED, "takes no `target`");
    assert_refused(&reserved("count: 1"), ALLOWED, "needs `device_ids`");
    assert_refused(&reserved("device_ids: ['0']"), ALLOWED, "needs `device_ids`");
}

#[test]
fn gpus_are_asked_for_once_and_are_those_of_the_allocation() {
    let on_slurm = Setting { gpus: 1, allocated_gpus: &["2", "5"], ..ONLINE };
    assert_eq!(main_of("", on_slurm).gpus[0].device_ids, ["2"]);
    assert_eq!(main_of("runtime: nvidia", on_slurm).environment["NVIDIA_VISIBLE_DEVICES"], "2,5");
    for (keys, expected) in [
        ("devices: [a.test/gpu=all]", &["a.test/gpu=2", "a.test/gpu=5"][..]),
        ("gpus: [{driver: cdi, device_ids: [a.test/gpu=0]}]", &["a.test/gpu=2"]),
    ] {
        let main = main_of(keys, on_slurm);
        assert_eq!(Vec::from_iter(main.cdi_devices().map(|(_, name)| name)), expected);
        assert!(main.device_requests().all(|(_, request)| request.is_cdi()));
    }
}
