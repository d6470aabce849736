//! What a project is made from.

use std::path::{Path, PathBuf};

use crate::config::{Host, Limits, Templates};
use crate::syntax::Vars;
use crate::task::{COMPOSE_FILE, Network};

pub const FILE_NAME: &str = COMPOSE_FILE;

/// Harbor's variables for its log mounts, which older tasks repeat in their files.
const LOG_MOUNTS: [(&str, &str); 3] =
    [("AGENT_LOGS", "/logs/agent"), ("VERIFIER_LOGS", "/logs/verifier"), ("ARTIFACTS", "/logs/artifacts")];
/// Stands for the host's end of those mounts. There is none, because logs are downloaded.
pub(super) const NO_HOST_LOGS: &str = "/no-log-folder-on-the-host";

/// Everything that shapes one project.
pub struct Request<'a> {
    pub task_dir: &'a Path,
    /// Holds the Compose file, `.env` and the Dockerfile of `main`. Relative paths start here.
    pub dir: PathBuf,
    /// Without one, `main` is built from `dir`.
    pub image: Option<&'a str>,
    pub limits: Limits,
    /// Of `main`, with its templates filled in.
    pub env: Vars,
    pub extra_files: &'a [PathBuf],
    pub mounts: &'a [serde_json::Value],
    /// The policy of each phase that runs in the project.
    pub phases: Vec<Network>,
    pub calls_model: bool,
    pub allow_host_access: bool,
    pub host: &'a Host,
    pub templates: Templates<'a>,
}

impl Request<'_> {
    pub(super) fn is_offline(&self) -> bool {
        !self.phases.contains(&Network::Public)
    }

    pub(super) fn has_offline_phase(&self) -> bool {
        self.phases.iter().any(|network| *network != Network::Public)
    }

    pub(super) fn uses_gateway(&self) -> bool {
        self.calls_model || self.phases.iter().any(Network::is_allowlist)
    }

    pub(super) fn is_preview(&self) -> bool {
        matches!(self.templates, Templates::Placeholders(_))
    }

    /// The Compose files that are not ours, in their order.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let own = Some(self.dir.join(FILE_NAME)).filter(|path| path.symlink_metadata().is_ok());
        own.into_iter().chain(self.extra_files.iter().cloned()).collect()
    }

    pub(super) fn variables(&self) -> Vars {
        let named = [
            ("CONTEXT_DIR", Some(self.dir.to_string_lossy().into_owned())),
            ("MAIN_IMAGE_NAME", Some("hb__main".to_owned())),
            ("PREBUILT_IMAGE_NAME", self.image.map(str::to_owned)),
            ("CPUS", self.limits.cpus.map(|cpus| cpus.to_string())),
            ("MEMORY", self.limits.memory_mb.map(|mib| format!("{mib}M"))),
        ];
        let mut variables = self.env.clone();
        variables.extend(named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        for (name, path) in LOG_MOUNTS {
            variables.insert(format!("HOST_{name}_PATH"), format!("{NO_HOST_LOGS}{path}"));
            variables.insert(format!("ENV_{name}_PATH"), path.to_owned());
        }
        variables
    }
}
