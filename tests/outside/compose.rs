//! `render` on other people's tasks, and our merge against Compose's own.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::located;
use crate::support::{Scratch, finish};

/// Keys of a service, each with several spellings and values.
const FRAGMENTS: &[(&str, &[&str])] = &[
    ("command", &["echo 'a b' c", "[sleep, '1']", "[]"]),
    ("entrypoint", &["/bin/sh -c", "[env]"]),
    ("environment", &["[A=1, 'B=x=y']", "{A: 2, C: 'no'}", "['D=${SET}-${UNSET:-fallback}', 'E=$$5']", "[SET]"]),
    ("labels", &["[a=1]", "{a: '2', b: c}"]),
    ("volumes", &["['data:/data']", "['./files:/data:ro,z', /cache]", "[{type: tmpfs, target: /cache}]"]),
    ("tmpfs", &["/run/a", "[/run/b, /run/a]"]),
    ("expose", &["[80]", "['80', 443/udp]"]),
    ("ports", &["['8080:80']", "['127.0.0.1:53:53/udp', '8080:80']", "['90-91:80-81', '[::1]::7-8']"]),
    ("logging", &["{driver: local, options: {max-size: 1m}}", "{driver: local, options: {max-file: '2'}}"]),
    ("runtime", &["runc", "nvidia"]),
    ("dns_search", &["a.test", "[b.test, a.test]"]),
    ("extra_hosts", &["['a:10.0.0.1']", "{b: 10.0.0.2}"]),
    ("cap_add", &["[SYS_NICE]", "[IPC_LOCK, SYS_NICE]"]),
    ("healthcheck", &["{test: 'true', interval: 1m30s}", "{test: [CMD, ls], retries: 3}", "{timeout: 500ms}"]),
    ("ulimits", &["{nofile: 1024}", "{nofile: {soft: 10, hard: 20}, nproc: 5}"]),
    ("shm_size", &["64m", "1gb", "1048576"]),
    ("deploy", &["{resources: {limits: {cpus: '0.5'}}}", "{resources: {limits: {memory: 1G}}}"]),
    ("depends_on", &["[db]", "{db: {condition: service_completed_successfully}}"]),
    ("networks", &["[back]", "{back: {aliases: [one]}, default: {}}", "{back: {aliases: [two]}}"]),
];

const EMPTY_MEANS_ABSENT: [&str; 2] = ["environment", "volume"];

fn manifests() -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(located("LHTB_TEST_MANIFESTS")).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_name() == "task.toml").map(|it| it.path().parent().unwrap().into()).collect()
}

/// What Compose makes of `files`, with one spelling for what its output has two for.
fn compose_config(folder: &Path, files: &[PathBuf], variables: &Value) -> Value {
    fn normalise(value: &mut Value) {
        value.as_array_mut().into_iter().flatten().for_each(normalise);
        let Value::Object(entries) = value else { return };
        // An attachment counts even when it has no settings.
        let attachments = entries.get_mut("networks").and_then(Value::as_object_mut).into_iter().flatten();
        attachments.filter(|(_, it)| it.is_null()).for_each(|(_, attachment)| *attachment = json!({}));
        let limits = entries.get_mut("ulimits").and_then(Value::as_object_mut).into_iter().flatten();
        limits.filter(|(_, it)| it.is_number()).for_each(|(_, limit)| *limit = json!({"soft": limit, "hard": limit}));
        entries.values_mut().for_each(normalise);
        entries.retain(|key, value| {
            !value.is_null() && value != "" && (*value != json!({}) || !EMPTY_MEANS_ABSENT.contains(&&**key))
        });
    }
    let mut command = Command::new(located("LHTB_TEST_COMPOSE"));
    command.env_clear().env("SET", "value").args(["-p", "project", "--project-directory"]).arg(folder);
    let variables = variables.as_object().into_iter().flatten().map(|(name, value)| (name, value.as_str().unwrap()));
    command.envs(variables.filter(|(_, value)| !value.contains("${")));
    files.iter().for_each(|file| _ = command.arg("-f").arg(file));
    let mut config = finish(command.args(["config", "--format", "json"])).exits(0).json();
    normalise(&mut config);
    config
}

/// An agent that calls no model has no overlay in an online task, which leaves the merge alone to compare.
/// With leave to reach the host, `ports` stay.
fn render(scratch: &Scratch, task: &Path, flags: &[&str]) -> String {
    let args = [&["render", task.to_str().unwrap(), "-a", "oracle", "--allow-host-access"], flags].concat();
    finish(scratch.command(&args).env_clear().env("SET", "value")).exits(0).stdout
}

#[track_caller]
fn assert_merges_as_compose_does(scratch: &Scratch, task: &Path, later: &[PathBuf]) {
    let folder = task.join("environment");
    // What task.toml alone asks for stands in for Harbor's base files.
    let mut first: Value = serde_yaml::from_str(&{
        scratch.write("bare/task.toml", scratch.read(task.join("task.toml")));
        render(scratch, &scratch.path("bare"), &[])
    })
    .unwrap();
    let main = first["services"]["main"].as_object_mut().unwrap();
    main.remove("networks");
    main.entry("build").and_modify(|build| build["context"] = json!(folder));
    let flags = Vec::from_iter(later.iter().flat_map(|file| ["--extra-docker-compose", file.to_str().unwrap()]));
    scratch.write("first.json", json!({"services": first["services"]}).to_string());
    scratch.write("ours.yaml", render(scratch, task, &flags));

    let files = [&[scratch.path("first.json"), folder.join("docker-compose.yaml")], later].concat();
    // As in Harbor, Compose can read the task's own variables.
    let variables = &first["services"]["main"]["environment"];
    let [ours, theirs] = [&[scratch.path("ours.yaml")][..], &files].map(|it| compose_config(&folder, it, variables));
    let sources = String::from_iter(files.iter().map(|file| format!("{}\n---\n", scratch.read(file))));
    assert!(ours == theirs, "{}\nours:   {ours}\ntheirs: {theirs}\n{sources}", task.display());
}

#[test]
fn every_manifest_renders_unless_it_needs_windows() {
    let scratch = Scratch::new();
    let tasks = manifests();
    assert!(tasks.len() > 50);
    for task in tasks {
        let outcome = scratch.run(&["render", task.to_str().unwrap()]);
        if outcome.status == Some(0) {
            let plan: Value = serde_yaml::from_str(&outcome.stdout).unwrap();
            assert_eq!(plan["networks"]["modelonly"]["name"], "lhtb-modelonly", "{}", task.display());
        } else {
            let said = outcome.exits(2).stderr.replace(task.to_str().unwrap(), "").to_lowercase();
            assert!(said.contains("windows"), "{}: {said}", task.display());
        }
    }
}

#[test]
fn the_manifests_compose_files_merge_as_compose_merges_them() {
    let scratch = Scratch::new();
    let renders = |task: &PathBuf| scratch.run(&["render", task.to_str().unwrap()]).status == Some(0);
    let tasks = manifests().into_iter().filter(|task| task.join("environment/docker-compose.yaml").exists());
    let tasks = Vec::from_iter(tasks.filter(renders));
    assert!(tasks.len() >= 10);
    tasks.iter().for_each(|task| assert_merges_as_compose_does(&scratch, task, &[]));
}

#[test]
fn random_layers_merge_as_compose_merges_them() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..60 {
        let scratch = Scratch::new();
        let mut layer = |tags: &[&str]| {
            let mut text = "services:\n  db: {image: db}\n  main:\n    tty: true\n".to_owned();
            for (key, values) in FRAGMENTS {
                let tag = random.choice(tags).unwrap();
                let value = random.choice(*values).unwrap();
                if random.bool() {
                    text.push_str(&format!("    {key}: {tag} {value}\n"));
                }
            }
            text + "networks: {back: {}}\nvolumes: {data: {}}\n"
        };
        scratch.task("task", "", "", "true").write("tasks/task/environment/docker-compose.yaml", layer(&[""]));
        let later = ["second.yaml", "third.yaml"].map(|name| scratch.path(name));
        later.iter().for_each(|file| _ = scratch.write(file, layer(&["", "", "", "!reset", "!override"])));
        assert_merges_as_compose_does(&scratch, &scratch.path("tasks/task"), &later);
    }
}

#[test]
fn the_overlays_give_the_networks_that_compose_reads_in_them() {
    for (overlay, online) in [("online", true), ("offline", false)] {
        let scratch = Scratch::new();
        scratch.task("task", &format!("[environment]\nallow_internet = {online}"), "", "true");
        let ours = finish(scratch.command(&["render", "tasks/task"]).env("LHTB_MODELONLY_NETWORK", "other")).exits(0);
        scratch.write("ours.yaml", ours.stdout).write("image.yaml", "services: {main: {image: any}}");
        scratch.write("name.yaml", "networks: {modelonly: {name: other}}");
        let shipped = |name| Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("compose/{name}.yaml"));
        let layers = [shipped("base"), scratch.path("image.yaml"), shipped(overlay), scratch.path("name.yaml")];
        let [ours, theirs] =
            [&[scratch.path("ours.yaml")][..], &layers].map(|it| compose_config(&scratch.path(""), it, &Value::Null));
        for pointer in ["/networks", "/services/main/networks", "/services/main/command"] {
            assert_eq!(ours.pointer(pointer).unwrap(), theirs.pointer(pointer).unwrap(), "{overlay} {pointer}");
        }
    }
}
