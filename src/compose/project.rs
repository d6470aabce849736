//! Holds a merged project to the policy, and is the proof that it passed.

use std::collections::BTreeSet;

use super::layers::{self, Merged};
use super::order::start_order;
use super::policy::{self, Finding, Verdict};
use super::{Definition, ImageSource, Request, emit};
use crate::error::{Error, Result};

/// A merged project that the policy has accepted.
#[derive(Clone, Debug)]
pub struct CheckedProject {
    definition: Definition,
    order: Vec<String>,
    offline: bool,
    host_reach: Vec<String>,
    exposures: Vec<String>,
    host_variables: BTreeSet<String>,
    looked_up: BTreeSet<String>,
    placeholders: BTreeSet<String>,
    warnings: Vec<String>,
}

impl CheckedProject {
    /// Merges the layers, and holds the result to the policy.
    pub fn assemble(request: &Request) -> Result<Self> {
        Self::check(request).map_err(|error| {
            let files = Vec::from_iter(request.files().iter().map(|path| path.display().to_string()));
            if files.iter().any(|file| error.message.contains(file)) {
                return error;
            }
            let origin = if files.is_empty() { request.task_dir.display().to_string() } else { files.join(" with ") };
            error.context(format!("{origin} is refused"))
        })
    }

    fn check(request: &Request) -> Result<Self> {
        let Merged { definition, host_variables, looked_up, placeholders, env_files, mut warnings } =
            layers::stack(request)?;
        let order = start_order(&definition)?;
        let findings = policy::inspect(&definition, &env_files, request);
        let found = |verdicts: &[Verdict]| {
            let matching = findings.iter().filter(|finding| verdicts.contains(&finding.verdict));
            Vec::from_iter(matching.map(|Finding { text, .. }| text.clone()))
        };
        let refuse = |causes: Vec<String>, message: &str, hint: &str| {
            if causes.is_empty() { Ok(()) } else { Err(Error { causes, ..Error::input(message).hint(hint) }) }
        };
        if request.has_offline_phase() {
            let hint = "remove these keys, or make every phase of the task public; no flag allows this";
            refuse(found(&[Verdict::WayOut]), "it gives an offline task a way out", hint)?;
        }
        refuse(found(&[Verdict::Refused]), "it gets in the runner's way", "remove these keys")?;
        let host_reach = found(&[Verdict::HostReach, Verdict::WayOut]);
        if !request.is_preview() {
            if !request.allow_host_access {
                refuse(host_reach.clone(), "it reaches the host", "pass --allow-host-access if that is intended")?;
            }
            refuse(found(&[Verdict::Obstacle]), "it cannot start here", "`lhtb-docker render` shows the project")?;
        }
        warnings.extend(found(&[Verdict::Warning, Verdict::Exposure, Verdict::Obstacle]));
        Ok(Self {
            definition,
            order,
            offline: request.is_offline(),
            host_reach,
            exposures: found(&[Verdict::Exposure]),
            host_variables,
            looked_up,
            placeholders,
            warnings,
        })
    }

    /// The project as a Compose file, without the keys that have their defaults.
    pub fn to_yaml(&self) -> Result<String> {
        Ok(emit::document(&serde_yaml::to_value(&self.definition)?, &self.placeholders))
    }

    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// Every service, each after its prerequisites.
    pub fn start_order(&self) -> Vec<&str> {
        self.order.iter().map(String::as_str).collect()
    }

    /// `service` is one of the model's, and each of those has either an image or a build.
    pub fn image_source(&self, service: &str) -> ImageSource<'_> {
        let service = &self.definition.services[service];
        // One service may build the image that another only names.
        let mut namesakes = self.definition.services.values().filter(|other| other.image == service.image);
        match service.build.as_ref().or_else(|| namesakes.find_map(|other| other.build.as_ref())) {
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

    /// The binds through which the agent could get the answers, or another trial's work, in words.
    pub fn exposures(&self) -> &[String] {
        &self.exposures
    }

    /// The host's variables that the task's own Compose files read.
    pub fn host_variables(&self) -> &BTreeSet<String> {
        &self.host_variables
    }

    /// Every variable that any of its files would take from the host, set or not.
    pub fn looked_up_variables(&self) -> &BTreeSet<String> {
        &self.looked_up
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
