//! Engine objects of a test's own.

use std::process::Command;

use super::{docker, unique};

/// Removed when the test ends.
pub struct Owned {
    kind: &'static str,
    pub id: String,
}

impl Owned {
    pub fn new(kind: &'static str, id: String) -> Self {
        Self { kind, id }
    }

    /// Its `id` is its name.
    pub fn network(flags: &[&str]) -> Self {
        let name = unique("lhtb-test");
        docker(&[&["network", "create"], flags, &[&name]].concat());
        Self::new("network", name)
    }

    pub fn container(args: &[&str]) -> Self {
        Self::new("container", docker(&[&["run", "--detach"], args].concat()))
    }

    pub fn inspect(&self, template: &str) -> String {
        docker(&[self.kind, "inspect", "--format", template, &self.id])
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let force = (self.kind != "network").then_some("--force");
        let _ = Command::new("docker").args([self.kind, "rm"]).args(force).arg(&self.id).output();
    }
}

pub fn socket() -> String {
    docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).replace("unix://", "")
}
