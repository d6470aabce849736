//! The proof that a project passed the policy.

use std::collections::BTreeSet;

use super::{ImageSource, Model};

/// A merged project that the policy has accepted.
#[derive(Clone, Debug)]
pub struct CheckedProject {
    pub(super) model: Model,
    pub(super) order: Vec<String>,
    pub(super) offline: bool,
    pub(super) host_reach: Vec<String>,
    pub(super) host_variables: BTreeSet<String>,
    pub(super) warnings: Vec<String>,
}

impl CheckedProject {
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Every service, each after its prerequisites.
    pub fn start_order(&self) -> Vec<&str> {
        self.order.iter().map(String::as_str).collect()
    }

    /// `service` is one of the model's, and each of those has either an image or a build.
    pub fn image_source(&self, service: &str) -> ImageSource<'_> {
        let service = &self.model.services[service];
        match &service.build {
            Some(build) => ImageSource::Build(build),
            None => ImageSource::Name(service.image.as_deref().unwrap_or_default()),
        }
    }

    /// Whether no phase may reach the internet.
    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// The ways in which the project reaches the host, in words.
    pub fn host_reach(&self) -> &[String] {
        &self.host_reach
    }

    /// The host's variables that the task's own Compose files read.
    pub fn host_variables(&self) -> &BTreeSet<String> {
        &self.host_variables
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
