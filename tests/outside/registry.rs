//! Pulls and pins against a real registry on loopback: Debian's `docker-registry`.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::images::{Images, ensure_base, entry, task_with};
use crate::support::trial::{GATE, open_gate};
use crate::support::{BASE_IMAGE, Background, Outcome, Scratch, docker, finish, unique, wait_for};

/// The user `reader` with the password `secret`, for the registry and for Docker's config.json.
const HTPASSWD: &str = "reader:$2b$04$ZOy3z2okgGY6KmNNf9CqseknabIxQDjHto0S6PPff7Zak1x4Mdrku";
const AUTH: &str = "cmVhZGVyOnNlY3JldA==";

struct Registry {
    host: String,
    server: Background,
    folder: Scratch,
}

impl Registry {
    fn start(private: bool) -> Self {
        let folder = Scratch::new();
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder.path("data")}},
            "http": {"addr": host},
        });
        if private {
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": folder.path("htpasswd")}});
        }
        folder
            .write("config.yml", config.to_string())
            .write("htpasswd", HTPASSWD)
            .write("login/config.json", json!({"auths": {&host: {"auth": AUTH}}}).to_string());
        let server = Background::start(Command::new("docker-registry").arg("serve").arg(folder.path("config.yml")));
        wait_for("the registry", || TcpStream::connect(&host).ok());
        Self { host, server, folder }
    }

    /// Pushes a new image as `app:1` and returns its digest. The engine's own `app:1` stays as it was.
    fn publish(&self, images: &Images) -> String {
        let name = self.image();
        let before = finish(Command::new("docker").args(["inspect", "--format", "{{.Id}}", &name])).stdout;
        let id = images.derive(&name, BASE_IMAGE, &[], &format!("echo {} > /generation", unique("image")));
        let pushed =
            finish(Command::new("docker").args(["push", &name]).env("DOCKER_CONFIG", self.folder.path("login")));
        let digest =
            pushed.exits(0).stdout.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap().to_owned();
        if !before.trim().is_empty() {
            docker(&["tag", before.trim(), &name]);
        }
        docker(&["rmi", "--force", &id]);
        images.adopt(&format!("{}/app@{digest}", self.host));
        images.adopt(&name);
        digest
    }

    /// What Docker Hub counts as pulls.
    fn manifests_served(&mut self) -> usize {
        let is_counted = |line: &&str| line.contains("\"GET /v2/app/manifests/");
        self.server.running().stdout.lines().filter(is_counted).count()
    }

    fn image(&self) -> String {
        format!("{}/app:1", self.host)
    }
}

fn images(scratch: &Scratch, command: &str) -> Outcome {
    let json = (command != "pin").then_some("--json");
    finish(scratch.command(&["images", command, "-p", "tasks"]).args(json).env("DOCKER_CONFIG", scratch.path("docker")))
}

#[test]
fn a_pinned_tag_is_pulled_by_digest_and_may_not_move() {
    ensure_base();
    let scratch = Scratch::new();
    let made = Images::default();
    let registry = Registry::start(false);
    let name = registry.image();
    task_with(&scratch, "a", &format!("[environment]\ndocker_image = '{name}'"), "true");
    let digest_of = |outcome: Outcome| entry(&outcome.exits(0).json(), &name)["digest"].clone();
    images(&scratch, "list").exits(1).says("cannot be pulled");

    let first = registry.publish(&made);
    images(&scratch, "pin").exits(0).says(&first);
    assert_eq!(entry(&images(&scratch, "list").exits(0).json(), &name)["status"], "will_pull");
    assert_eq!(digest_of(images(&scratch, "build")), first);

    let preflight = || scratch.run(&["preflight", "-p", "tasks", "-a", "oracle"]);
    preflight().exits(0);

    let second = registry.publish(&made);
    preflight().exits(1).says("has moved").says(&first).says(&second);
    images(&scratch, "list").exits(1).says("has moved").says(&first).says(&second);
    assert_eq!(digest_of(images(&scratch, "build")), first);
    let old_lock = scratch.read("lhtb-docker.lock");
    images(&scratch, "pin").exits(0).says(&second);
    assert_eq!(digest_of(images(&scratch, "build")), second);

    drop(registry);
    assert_eq!(digest_of(images(&scratch, "list").says("warning: cannot ask the registry")), second);
    assert_eq!(digest_of(images(&scratch, "build")), second);
    scratch.write("lhtb-docker.lock", old_lock);
    for command in ["list", "build"] {
        images(&scratch, command).exits(1).says("has moved").says(&first).says(&second);
    }
}

#[test]
fn a_missing_image_costs_one_pull_however_many_want_it_and_one_that_is_there_costs_none() {
    ensure_base();
    let scratch = Scratch::new();
    let made = Images::default();
    let mut registry = Registry::start(false);
    let name = registry.image();
    task_with(&scratch, "a", &format!("[environment]\ndocker_image = '{name}'"), "true");
    let digest = registry.publish(&made);
    images(&scratch, "pin").exits(0);
    let lock = scratch.read("lhtb-docker.lock");
    scratch.write("lhtb-docker.lock", lock.replace(&digest, &format!("sha256:{}", "0".repeat(64))));
    images(&scratch, "build").exits(1).says("has moved").says(&digest);

    scratch.write("lhtb-docker.lock", lock);
    let before = registry.manifests_served();
    let runners = [(); 3].map(|()| Background::start(&mut scratch.command(&["prepare", "-p", "tasks"])));
    for runner in runners {
        runner.wait().exits(0);
    }
    assert_eq!(registry.manifests_served(), before + 1);
    finish(&mut scratch.job(&[])).exits(0);
    scratch.assert_reward("a", 1.0);
    scratch.run(&["smoke", "a", "-p", "tasks", "-a", "oracle", "-o", "jobs", "-y"]).exits(0);
    assert_eq!(registry.manifests_served(), before + 1);
}

#[test]
fn the_first_trial_of_a_full_run_waits_for_no_later_image_and_those_are_pulled_beside_it() {
    ensure_base();
    let scratch = Scratch::new();
    let made = Images::default();
    let [quick, stalled] = [(); 2].map(|()| Registry::start(false));
    for (task, registry, solution) in [("a", &quick, GATE), ("b", &stalled, "true")] {
        task_with(&scratch, task, &format!("[environment]\ndocker_image = '{}'", registry.image()), "true");
        scratch.write(format!("tasks/{task}/solution/solve.sh"), format!("#!/bin/bash\n{solution}\n"));
    }
    quick.publish(&made);
    let later = format!("{}/app@{}", stalled.host, stalled.publish(&made));
    images(&scratch, "pin").exits(0);
    let is_pulled = || Command::new("docker").args(["image", "inspect", &later]).output().unwrap().status.success();

    stalled.server.signal(Signal::STOP);
    let full = ["full", "-p", "tasks", "-a", "oracle", "-n", "1", "-o", "jobs", "--job-name", "job", "-y"];
    let mut runner = Background::start(&mut scratch.command(&full));
    let container = scratch.at_gate("a", &mut runner);
    assert!(!is_pulled());
    stalled.server.signal(Signal::CONT);
    wait_for("the later image", || is_pulled().then_some(()));
    open_gate(&container);
    runner.wait().exits(0);
    scratch.assert_reward("b", 1.0);
}

#[test]
fn two_builds_share_a_base_that_needs_the_users_credentials() {
    ensure_base();
    let scratch = Scratch::new();
    let made = Images::default();
    let registry = Registry::start(true);
    registry.publish(&made);
    for task in ["first", "second"] {
        task_with(&scratch, task, "", "true");
        let dockerfile =
            format!("FROM {}\nRUN --mount=type=tmpfs,target=/scratch echo {task} > /name", registry.image());
        scratch.write(format!("tasks/{task}/environment/Dockerfile"), dockerfile);
    }
    for command in ["list", "build"] {
        images(&scratch, command).exits(1).says("docker login");
    }

    scratch.write("docker/config.json", registry.folder.read("login/config.json"));
    assert_eq!(entry(&images(&scratch, "list").exits(0).json(), "first")["status"], "will_build");

    let helper = "#!/bin/sh\nread -r _\necho '{\"Username\": \"reader\", \"Secret\": \"secret\"}'\n";
    scratch.write("bin/docker-credential-test", helper).write("docker/config.json", r#"{"credsStore": "test"}"#);
    let mut build = scratch.command(&["images", "build", "--json", "-p", "tasks"]);
    let report =
        finish(build.env("DOCKER_CONFIG", scratch.path("docker")).env("PATH", scratch.path("bin"))).exits(0).json();
    made.adopt_built(&report);
    for task in ["first", "second"] {
        let id = entry(&report, task)["id"].as_str().unwrap();
        assert_eq!(docker(&["run", "--rm", "--network", "none", id, "cat", "/name"]), task);
    }
}
