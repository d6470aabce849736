//! What ordinary public tasks have in their Compose files and Dockerfiles.

use serde_json::{Value, json};

use crate::support::images::{Images, ensure_base, task_with};
use crate::support::trial::{GATE, open_gate};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish};

fn engine_is_older_than(major: u32, minor: u32) -> bool {
    let version = docker(&["version", "--format", "{{.Server.Version}}"]);
    let numbers = Vec::from_iter(version.split('.').take(2).map(|number| number.parse::<u32>().unwrap()));
    numbers < vec![major, minor]
}

fn inspect(container: &str) -> Value {
    serde_json::from_str(&docker(&["inspect", "--format", "{{json .}}", container])).unwrap()
}

#[test]
fn an_offline_project_with_ports_links_logging_and_labels_runs_and_publishes_nothing() {
    let scratch = Scratch::new();
    let compose = format!(
        "services:
  main:
    links: ['db:database']
    volumes: ['./files:/files:ro,Z']
    runtime: runc
    logging: {{options: {{max-size: 1234k}}}}
  db:
    image: {BASE_IMAGE}
    command: [bash, -c, 'echo from the sidecar; sleep infinity']
    ports: ['127.0.0.1::7012', {{target: 80, host_ip: 127.0.0.1, mode: host}}]
    logging: {{driver: none}}
"
    );
    let address = |name| format!("$(getent hosts {name} | sed 's/ .*//')");
    let check = format!(
        "[ -n \"{0}\" ] && [ \"{0}\" = \"{1}\" ] && grep -q bound /files/note",
        address("db"),
        address("database")
    );
    scratch.task("task", "[environment]\nallow_internet = false", GATE, &check);
    scratch.write("tasks/task/environment/docker-compose.yaml", compose);
    scratch.write("tasks/task/environment/files/note", "bound");

    let mut runner = Background::start(&mut scratch.job(&[]));
    let main_id = scratch.at_gate("task", &mut runner);
    let main = inspect(&main_id);
    let mut containers = scratch.objects("container").into_iter().map(|id| inspect(&id));
    let db = containers.find(|it| it["Config"]["Labels"]["lhtb-docker.service"] == "db").unwrap();
    assert_eq!(db["HostConfig"]["PortBindings"], json!({}));
    assert_eq!(main["HostConfig"]["LogConfig"]["Config"]["max-size"], "1234k");
    assert!(main["HostConfig"]["Binds"][0].as_str().unwrap().ends_with("/files:/files:ro,z"));
    open_gate(&main_id);

    runner.wait().exits(0).says("task: `services.db.ports` are not published");
    scratch.assert_reward("task", 1.0);
    let mut files = walkdir::WalkDir::new(scratch.trial("task")).into_iter().flatten();
    let log = files.find(|file| file.file_name() == "db.log").unwrap();
    assert_eq!(scratch.read(log.path()), "from the sidecar\n");
    scratch.assert_nothing_left();
}

#[test]
fn a_build_with_no_network_has_none_and_is_another_image() {
    let scratch = Scratch::new();
    for network in ["none", "default"] {
        task_with(&scratch, network, "", "true");
        let dir = format!("tasks/{network}/environment");
        scratch.write(format!("{dir}/Dockerfile"), format!("FROM {BASE_IMAGE}\nRUN cat /proc/net/dev > /interfaces"));
        scratch.write(
            format!("{dir}/docker-compose.yaml"),
            format!("services: {{main: {{build: {{network: {network}}}}}}}"),
        );
    }
    let images = Images::default();
    for (network, has_interface) in [("default", true), ("none", false)] {
        let report = images.build(&scratch, &["-p", "tasks", "-i", network]);
        let image = report["images"][0]["id"].as_str().unwrap();
        let interfaces = docker(&["run", "--rm", "--network", "none", image, "cat", "/interfaces"]);
        assert_eq!(interfaces.contains("eth0"), has_interface, "{interfaces}");
    }
}

#[test]
fn what_the_engine_lacks_is_found_before_a_trial_starts() {
    ensure_base();
    let scratch = Scratch::new();
    for (task, steps) in [
        ("heredoc", "RUN <<END\ntrue\nEND"),
        ("spaced", "RUN cat << END\ntext\nEND"),
        ("shift", "RUN echo $((1 << 4))"),
    ] {
        task_with(&scratch, task, "", "true");
        scratch.write(format!("tasks/{task}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\n{steps}"));
    }
    for (task, keys) in [("runtime", "runtime: no-such-runtime"), ("cdi", "devices: [vendor.test/gpu=all]")] {
        scratch.task(task, "", "true", "true");
        scratch
            .write(format!("tasks/{task}/environment/docker-compose.yaml"), format!("services: {{main: {{{keys}}}}}"));
    }
    let dry_run = |task| scratch.job(&["-i", task, "--allow-host-access", "--dry-run"]);
    let has_cdi = docker(&["info", "--format", "{{json .}}"]).contains("\"CDISpecDirs\":[\"");
    for (task, is_refused, reason) in [
        ("heredoc", engine_is_older_than(23, 0), "need Docker 23 or later"),
        ("spaced", engine_is_older_than(28, 2), "need Docker 28.2 or later"),
        ("shift", false, ""),
        ("runtime", true, "`services.main.runtime` is no-such-runtime, and the engine has only"),
        ("cdi", !has_cdi, "`services.main.devices` names vendor.test/gpu=all, and the engine has no CDI"),
    ] {
        let outcome = finish(&mut dry_run(task));
        if is_refused {
            outcome.exits(2).says(reason).says(&format!("tasks/{task}"));
        } else {
            outcome.exits(0);
        }
    }
    let no_engine = format!("unix://{}", scratch.path("no-engine").display());
    finish(dry_run("heredoc").env("DOCKER_HOST", &no_engine)).exits(0).says("are not checked");
    assert_eq!(finish(dry_run("shift").env("DOCKER_HOST", &no_engine)).exits(0).stderr, "");
    assert!(!scratch.path("jobs").exists());

    finish(&mut scratch.job(&["-i", "runtime", "--allow-host-access"])).exits(2).says("is no-such-runtime");
    assert!(scratch.trials("runtime").is_empty());
}

#[test]
fn a_datasets_warnings_take_one_line_for_each_key() {
    let scratch = Scratch::new();
    for task in ["a", "b", "c", "d", "e"] {
        scratch.task(task, "[[sources]]\ntitle = 'a credit'", "true", "true");
        let compose = format!("services: {{side-{task}: {{image: any, ports: [80]}}}}");
        scratch.write(format!("tasks/{task}/environment/docker-compose.yaml"), compose);
    }
    let outcome = finish(&mut scratch.job(&["--dry-run"])).exits(0);
    let outcome = outcome.says("5 tasks, such as a, b, c: task.toml: `sources` is").says("`services.*.ports` are not");
    assert_eq!(outcome.stderr.lines().count(), 2, "{outcome:?}");
}
