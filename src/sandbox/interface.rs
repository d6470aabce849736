//! The traits through which trials, agents and graders reach containers. `contract.rs` tests each implementation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::{Filter, Halt, Loss, Unpacked};
use crate::config::Secrets;
use crate::engine::Archive;
use crate::error::Result;
use crate::network::RouteWatch;
use crate::record::{Conditions, Hosts, ServiceReadBack, TaskImages, Time};
use crate::runtime::Part;
use crate::syntax::Vars;
use crate::task::{Network, Step, Task};
use crate::warden::{Command, Control, Op, Reply, Spare};

/// By number, because an image need not have a passwd file.
pub(super) const ROOT: &str = "0:0";

/// Stands for the bridge's container where a service is named. No service can have this name.
pub const BRIDGE: &str = "the bridge";

/// Writes a tar. It is called again if the transfer has to be repeated.
pub type Fill = Box<dyn Fn(&mut Archive) -> Result<()> + Send + Sync>;

/// Where one job's sandboxes come from.
#[async_trait]
pub trait Sandboxes: Send + Sync + 'static {
    /// Every image of the task, built or pulled if need be. The first call settles them for the whole job.
    async fn images(&self, task: &Task, build_log: &Path) -> Result<TaskImages>;

    /// Those of the separate verifiers of an earlier version of a task. They settle nothing.
    async fn images_of_earlier_verifiers(&self, task: &Task, build_log: &Path) -> Result<TaskImages> {
        self.images(task, build_log).await
    }

    /// What `images` has settled so far, by the name of the task's folder.
    fn settled_images(&self) -> BTreeMap<String, TaskImages>;

    /// What new sandboxes get their warden from.
    fn warden_volume(&self) -> &str;

    /// The folders of the host that the task's containers can write to.
    fn writable_folders(&self, task: &Task) -> Vec<PathBuf>;

    /// A sandbox that is fenced, and has the task's files in its working directory. A failure may leave containers.
    async fn start(&self, spec: &SandboxSpec<'_>) -> Result<Arc<dyn Sandbox>>;

    /// Takes over the containers that were started earlier. The caller fences them before the agent may run.
    async fn adopt(&self, spec: &SandboxSpec<'_>, recorded: &[ServiceReadBack]) -> Result<Adoption>;

    /// Removes the trial's sandboxes of one role, or all of them, however far they had started.
    async fn remove(&self, trial: &str, role: Option<Role>) -> Result<()>;

    /// Removes what killed runners left of the trials that have their result.
    async fn sweep(&self, finished_trials: &[&str]) -> Result<()>;

    /// As [`Sandbox::save_logs`], for a sandbox that failed to start.
    async fn save_logs(&self, trial: &str, folder: &Path, secrets: &Secrets) -> Result<()>;

    async fn memory_in_use(&self, container: &str) -> Option<u64>;

    /// Fails if the disk on which containers are kept has less room than this.
    async fn check_disk(&self, min_free_mb: u64) -> Result<()>;

    /// What the trial has asked the proxy for since the last call.
    fn take_hosts(&self, _trial: &str) -> Hosts {
        Hosts::default()
    }

    /// Whether the engine answers.
    async fn ping(&self) -> Result<()>;
}

pub struct SandboxSpec<'a> {
    pub trial: &'a str,
    /// The start of its objects' names, which no other sandbox may share.
    pub name: String,
    pub task: &'a Task,
    pub images: &'a TaskImages,
    pub warden_volume: String,
    pub purpose: Purpose<'a>,
    /// What it may reach until it is fenced again.
    pub network: Network,
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Agent {
        staged: &'a [Part],
        calls_model: bool,
    },
    SeparateVerifier(&'a Step),
    /// Like the agent's, for an experiment on its saved work.
    Copy {
        staged: &'a [Part],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Agent,
    Verifier,
}

/// The parts of a sandbox's files that a checkpoint can hold.
#[derive(Default)]
pub struct Areas {
    /// The services whose own files it holds, each with the places of the volumes that are read through it.
    pub services: Vec<(String, Vec<PathBuf>)>,
    /// What is writable and cannot be held, in words.
    pub left_out: Vec<String>,
    pub shared_volumes: Vec<SharedVolume>,
}

/// One that both the main container and a sidecar can write to.
#[derive(Clone)]
pub struct SharedVolume {
    pub place_in_main: PathBuf,
    pub sidecar: String,
    pub place: PathBuf,
}

pub enum Adoption {
    /// `restarted` are the services that had stopped.
    Running {
        sandbox: Arc<dyn Sandbox>,
        restarted: Vec<String>,
    },
    Gone(Loss),
}

/// A task's main container and its sidecars. An error of the kind `Rejected` is the container's own answer.
#[async_trait]
pub trait Sandbox: Send + Sync + 'static {
    /// Where commands run in the main container.
    fn workdir(&self) -> &str;

    /// The variables that the main container gives every command.
    fn env(&self) -> &Vars;

    fn read_back(&self) -> Vec<ServiceReadBack>;

    /// Known only to the runner that started it.
    fn conditions(&self) -> Option<Conditions> {
        None
    }

    /// What leads a program to an allowlist's proxy. Every command gets these while an allowlist holds.
    fn proxy_variables(&self) -> Vars {
        Vars::new()
    }

    /// Does `before` and then starts `command` in the main container, as `user` or else the container's user.
    /// Its `receipt` is a name, which only the runner knows.
    async fn start(&self, user: Option<&str>, before: Vec<Op>, command: Command) -> Result<Box<dyn Process>>;

    /// Starts `command` in a sidecar, in that one's working directory.
    async fn start_in(&self, service: &str, user: Option<&str>, command: Command) -> Result<Box<dyn Process>>;

    /// Does `before` and then starts `command` in a new container of ours, which has `parts` and reaches only the
    /// gateway. It replaces an earlier one, is known as [`BRIDGE`] to transfers and to `attend`, and is removed with
    /// the sandbox.
    async fn start_bridge(&self, parts: &[Part], before: Vec<Op>, command: Command) -> Result<Box<dyn Process>>;

    /// Does `ops` in the main container, and returns their answers. They must do no harm if they are done twice.
    async fn perform(&self, user: Option<&str>, ops: Vec<Op>) -> Result<Vec<Reply>>;

    /// Whether the main container has been at its limit of processes since the agent was last thawed.
    fn was_full(&self) -> bool {
        false
    }

    /// Starts a warden that does nothing until it is dropped, and then freezes the agent.
    async fn start_guard(&self, spare: Spare) -> Result<Box<dyn Process>>;

    /// Unpacks a tar in `directory` of the main container. A folder that the tar only implies keeps its owner and mode.
    async fn upload(&self, directory: &str, fill: Fill) -> Result<()>;

    /// Copies the file or folder at `source` of `service` (else of `main`) to `target`. A missing one is `NotFound`.
    async fn download(&self, service: Option<&str>, source: &str, target: &Path, filter: Filter) -> Result<Unpacked>;

    fn areas(&self) -> Areas;

    /// Starts a warden with `Op::Browse`, `Op::Watch`, `Op::Sentinel` or `Op::Desk` in a service.
    /// `None` if that is a sidecar which does not run.
    async fn attend(&self, service: &str, op: Op) -> Result<Option<Box<dyn Process>>>;

    /// Starts one with `Op::Browse` in a new container of the service's image, which stays until `close_images`.
    async fn browse_image(&self, service: &str) -> Result<Box<dyn Process>>;

    async fn close_images(&self) -> Result<()>;

    /// Ends a service's processes at once. [`Sandboxes::adopt`] starts it again.
    async fn stop(&self, service: &str) -> Result<()>;

    /// Unpacks a tar in the root of a service, which need not run.
    async fn upload_to_root(&self, service: &str, fill: Fill) -> Result<()>;

    async fn image_has_tests(&self) -> Result<bool>;

    /// Puts what the image keeps in `/tests` back there.
    async fn restore_image_tests(&self) -> Result<()>;

    /// Puts the fence for `network` in place, unless it is there. Returns the main container's rules, in words.
    async fn fence(&self, network: &Network) -> Result<Vec<String>>;

    /// Proves, from inside the fence, that the gateway answers, if the agent needs one.
    async fn reach_gateway(&self) -> Result<(), Halt>;

    /// Tells whether the route to the gateway stays whole from now on.
    async fn watch_route(&self) -> Result<RouteWatch> {
        Ok(RouteWatch::default())
    }

    /// A removal, if there is one, or else the main container's loss, or else any other.
    async fn loss(&self) -> Result<Option<Loss>>;

    /// For the moment after a failure, which may be the first sign of a loss that the engine does not show yet.
    async fn settled_loss(&self) -> Result<Option<Loss>>;

    /// How a sidecar has failed by itself since it was `recorded`. One that the engine had started again by `since`
    /// has only been slow to start.
    async fn crashed_sidecar(&self, _recorded: &[ServiceReadBack], _since: Time) -> Result<Option<String>> {
        Ok(None)
    }

    /// Writes `SERVICE.log` for each sidecar, and for the main container if it printed anything.
    async fn save_logs(&self, folder: &Path, secrets: &Secrets) -> Result<()>;

    async fn remove(&self) -> Result<()>;
}

/// A command under its warden. Dropping it early ends the command, unless that is lasting, and freezes the agent.
#[async_trait]
pub trait Process: Send {
    /// A process that no longer reads shows in its replies, so this does not fail.
    async fn send(&mut self, control: Control);

    /// The next reply. A warden that was killed or stopped reads as an `Ended` that says so, and a stream that was
    /// lost in any other way is an error. Cancel safe.
    async fn next(&mut self) -> Result<Reply>;

    /// Returns once the command has started or failed to, so that freezing the agent cannot miss it.
    async fn wait_for_start(&mut self) {}
}

impl Purpose<'_> {
    pub fn role(self) -> Role {
        match self {
            Self::Agent { .. } => Role::Agent,
            Self::SeparateVerifier(_) | Self::Copy { .. } => Role::Verifier,
        }
    }
}

impl Role {
    /// As labels store it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Verifier => "verifier",
        }
    }
}
