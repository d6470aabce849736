//! Making stand-ins for images and runtime parts, and removing the images and volumes that a test made.

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{Scratch, docker, finish};

/// Names of images, removed when the test ends.
#[derive(Default)]
pub struct Images(RefCell<Vec<String>>);

impl Images {
    pub fn adopt(&self, name: &str) {
        self.0.borrow_mut().push(name.to_owned());
    }

    /// Makes `name` from the demo's base image, or from another, by running a shell script in it.
    pub fn derive(&self, name: &str, base: &str, volumes: &[&str], script: &str) -> String {
        let container = super::unique("stand-in");
        let mounts = volumes.iter().flat_map(|volume| ["--volume", volume]);
        let run = ["run", "--name", &container, "--network", "none"].into_iter().chain(mounts);
        docker(&Vec::from_iter(run.chain([base, "bash", "-ec", script])));
        let id = docker(&["commit", &container, name]);
        docker(&["rm", &container]);
        self.adopt(&id);
        id
    }

    /// Runs `images build` with `args`, and returns its report. What it built is removed later.
    #[track_caller]
    pub fn build(&self, scratch: &Scratch, args: &[&str]) -> Value {
        let report = scratch.run(&[&["images", "build", "--json"], args].concat()).exits(0).json();
        self.adopt_built(&report);
        report
    }

    pub fn adopt_built(&self, report: &Value) {
        for image in report["images"].as_array().unwrap().iter().filter(|image| image["name"] != image["source"]) {
            if let Some(name) = image["name"].as_str() {
                self.adopt(name);
            }
        }
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        for name in self.0.borrow().iter().rev() {
            let _ = Command::new("docker").args(["rmi", "--force", name]).output();
        }
    }
}

/// The name of a volume, removed when the test ends.
pub struct Volume(pub String);

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["volume", "rm", &self.0]).output();
    }
}

/// Makes a git checkout of `folder`, and returns its commit.
pub fn commit_all(folder: &Path) -> String {
    let git = |args: &[&str]| {
        let settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"];
        finish(Command::new("git").args(settings).args(args).current_dir(folder)).exits(0).stdout
    };
    git(&["init"]);
    git(&["add", "."]);
    git(&["commit", "--message", "Start"]);
    git(&["rev-parse", "HEAD"]).trim().to_owned()
}

/// Has the program make the demo's base image, which stand-ins start from.
pub fn ensure_base() {
    Scratch::new().task("base", "", "", "true").run(&["images", "build", "-p", "tasks"]).exits(0);
}

/// The entry of an `images --json` report whose source contains `text`.
#[track_caller]
pub fn entry<'a>(report: &'a Value, text: &str) -> &'a Value {
    let mut images = report["images"].as_array().unwrap().iter();
    images
        .find(|image| image["source"].as_str().unwrap().contains(text))
        .unwrap_or_else(|| panic!("no {text} in {report:#}"))
}

/// Writes `tasks/NAME` with this manifest. Its reward is 1 if the shell condition `check` holds.
pub fn task_with(scratch: &Scratch, name: &str, toml: &str, check: &str) {
    scratch.task(name, "", "true", check).write(format!("tasks/{name}/task.toml"), toml);
}
