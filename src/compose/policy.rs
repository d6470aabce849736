//! Finds what a merged project does beyond its own containers.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::cdi;
use super::gpus::NVIDIA_RUNTIME;
use super::paths::{is_within, real};
use super::request::NO_HOST_LOGS;
use super::wiring::NO_DNS;
use super::{Definition, MAIN, MODEL_NETWORK, Mount, MountKind, Network, Request, Service, capability, joined_service};
use crate::syntax::Vars;

/// Docker's default set without NET_RAW, and those that reach nothing outside the container.
const HARMLESS_CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "IPC_LOCK",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
    "SYS_NICE",
];
const COMPUTE_DEVICES: &[&str] = &["/dev/kvm", "/dev/fuse", "/dev/kfd", "/dev/dri", "/dev/nvidia"];
/// Under these a container's packets pass the host's kernel as its own, which is where the fence is.
const FENCED_RUNTIMES: &[&str] = &["runc", "io.containerd.runc.v2", "crun", NVIDIA_RUNTIME];
/// Whoever holds one of these can have the engine or the kernel act for them.
const HOST_CONTROLS: &[&str] = &["/run", "/var/run", "/var/lib/docker", "/proc", "/sys", "/dev"];
const RUNNER_MOUNTS: &[&str] = &["/.lhtb-warden", "/opt/lhtb"];
/// Emptied around each grading.
const GRADING_FOLDERS: &[&str] = &["/tests", "/logs/verifier"];
const LABEL_PREFIX: &str = "lhtb-docker.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Warning,
    /// Gives the agent the answers, or another trial's work. A new job needs `--allow-host-access` for it.
    Exposure,
    /// Stops a run, but not a preview.
    Obstacle,
    /// Needs `--allow-host-access`.
    HostReach,
    /// Host reach that no flag allows in a project with an offline phase.
    WayOut,
    Refused,
}

pub struct Finding {
    pub verdict: Verdict,
    pub text: String,
}

struct Inspector<'a> {
    request: &'a Request<'a>,
    definition: &'a Definition,
    /// The service, network or volume in hand, as the start of a key.
    subject: String,
    findings: Vec<Finding>,
}

pub fn inspect(definition: &Definition, env_files: &[PathBuf], request: &Request) -> Vec<Finding> {
    let mut inspector = Inspector { request, definition, subject: String::new(), findings: Vec::new() };
    for path in env_files {
        inspector.host_file("env_file", path);
    }
    for (name, service) in &definition.services {
        inspector.subject = format!("services.{name}.");
        inspector.image(service);
        inspector.networking(service);
        inspector.privileges(name, service);
        inspector.devices(service);
        inspector.mounts(name, service);
        inspector.labels(&service.labels);
    }
    for (name, network) in definition.networks.iter().filter(|(name, _)| *name != MODEL_NETWORK) {
        inspector.subject = format!("networks.{name}.");
        inspector.network(network);
    }
    for (name, volume) in &definition.volumes {
        inspector.subject = format!("volumes.{name}.");
        inspector.labels(&volume.labels);
        inspector.ways_out(&[
            ("external", volume.external, "uses a volume that outlives the trial"),
            ("name", volume.name.is_some() && !volume.external, "shares the volume with other trials"),
            ("driver", volume.driver.as_ref().is_some_and(|driver| driver != "local"), "can reach remote storage"),
            ("driver_opts", !volume.driver_opts.is_empty(), "can mount the host's or remote files"),
        ]);
    }
    inspector.findings
}

impl Inspector<'_> {
    fn note(&mut self, verdict: Verdict, key: &str, what: impl AsRef<str>) {
        self.findings.push(Finding { verdict, text: format!("`{}{key}` {}", self.subject, what.as_ref()) });
    }

    fn ways_out(&mut self, rules: &[(&str, bool, &str)]) {
        for &(key, applies, what) in rules {
            if applies {
                self.note(Verdict::WayOut, key, what);
            }
        }
    }

    fn host_file(&mut self, key: &str, path: &Path) {
        if !is_within(path, self.request.task_dir) {
            self.note(Verdict::HostReach, key, format!("reads {}, outside the task", path.display()));
        }
    }

    fn labels(&mut self, labels: &Vars) {
        if labels.keys().any(|label| label.starts_with(LABEL_PREFIX)) {
            self.note(Verdict::Refused, "labels", format!("uses the runner's prefix {LABEL_PREFIX}"));
        }
    }

    fn image(&mut self, service: &Service) {
        if let Some(build) = &service.build {
            let dockerfile = build.context.join(build.dockerfile.as_deref().unwrap_or(Path::new("Dockerfile")));
            self.host_file("build.context", &build.context);
            if dockerfile.exists() && is_within(&build.context, self.request.task_dir) {
                self.host_file("build.dockerfile", &dockerfile);
            }
            if !dockerfile.is_file() {
                self.note(Verdict::Obstacle, "build", format!("needs {}, which is missing", dockerfile.display()));
            }
            if build.network.as_deref() == Some("host") {
                self.note(Verdict::HostReach, "build.network", "builds on the host's network");
            }
        }
        for file in &service.env_file {
            self.note(Verdict::Obstacle, "env_file", format!("needs {}, which is missing", file.path.display()));
        }
        let ours = &self.request.host.platform;
        let architecture = |platform: &str| platform.split('/').nth(1).unwrap_or(platform).replace("x86_64", "amd64");
        if let Some(platform) = service.platform.as_ref().filter(|it| architecture(it) != architecture(ours)) {
            self.note(Verdict::Obstacle, "platform", format!("is {platform}, but DOCKER_DEFAULT_PLATFORM is {ours}"));
        }
        let built_for = service.build.as_ref().map_or(&[][..], |build| &build.platforms);
        if !built_for.is_empty() && built_for.iter().all(|platform| architecture(platform) != architecture(ours)) {
            self.note(Verdict::Obstacle, "build.platforms", format!("lacks {ours}, the DOCKER_DEFAULT_PLATFORM"));
        }
        if service.pull_policy.as_deref() == Some("always") {
            self.note(Verdict::Warning, "pull_policy", "is always, but a job uses one image for all its trials");
        }
    }

    fn networking(&mut self, service: &Service) {
        let mode = service.network_mode.as_deref();
        let names_host = service.extra_hosts.iter().any(|entry| entry.ends_with(":host-gateway"));
        self.ways_out(&[
            ("network_mode", mode == Some("host"), "joins the host's network"),
            ("network_mode", mode == Some("bridge"), "joins the engine's shared bridge"),
            ("ports", !service.ports.is_empty(), "publishes ports on the host"),
            ("extra_hosts", names_host, "names the host"),
        ]);
        let attachments = || self.definition.services.values().flat_map(|service| service.networks.values());
        let is_inside =
            |server: &String| server == NO_DNS || attachments().any(|it| it.ipv4_address.as_ref() == Some(server));
        if self.request.is_offline()
            && let Some(server) = service.dns.iter().find(|server| !is_inside(server))
        {
            self.note(Verdict::WayOut, "dns", format!("asks {server}, which is no service's `ipv4_address`"));
        }
    }

    fn privileges(&mut self, name: &str, service: &Service) {
        let is_host = |mode: &Option<String>| mode.as_deref() == Some("host");
        self.ways_out(&[
            ("privileged", service.privileged, "gives every power over the host"),
            ("pid", is_host(&service.pid), "joins the host's processes"),
            ("ipc", is_host(&service.ipc), "shares the host's memory segments"),
        ]);
        if name == MAIN && self.holder(name, |service| &service.pid).is_none() {
            self.note(Verdict::Refused, "pid", "would show other trials' agents as this one's, to be stopped with it");
        }
        for (key, mode) in [("uts", &service.uts), ("userns_mode", &service.userns_mode)] {
            if is_host(mode) {
                self.note(Verdict::HostReach, key, "joins a namespace of the host");
            }
        }
        if service.ulimits.contains_key("locks") {
            self.note(Verdict::Refused, "ulimits.locks", "is the limit that marks the agent's processes");
        }
        let with_main = |mode: Mode| self.holder(name, mode) == self.holder(MAIN, mode);
        let shares_network = with_main(|it| &it.network_mode);
        let shares_processes = with_main(|it| &it.pid);
        let closed = self.request.has_offline_phase();
        let on_host = self.holder(name, |service| &service.network_mode).is_none();
        for added in service.cap_add.iter().map(|name| capability(name)) {
            let (verdict, effect) = match added.as_str() {
                "NET_RAW" if closed => (Verdict::WayOut, "can send frames past the fence"),
                "NET_ADMIN" if closed || shares_network || on_host => (Verdict::WayOut, "can undo the fence"),
                "SYS_RESOURCE" | "SYS_PTRACE" if shares_processes => (Verdict::HostReach, "can shed the agent's mark"),
                "NET_RAW" | "NET_ADMIN" | "SYS_RESOURCE" | "SYS_PTRACE" => continue,
                other if HARMLESS_CAPABILITIES.contains(&other) => continue,
                _ => (Verdict::WayOut, "reaches beyond the container"),
            };
            self.note(verdict, "cap_add", format!("adds {added}, which {effect}"));
        }
        for option in &service.security_opt {
            let (verdict, effect) = match option.split_once([':', '=']).unwrap_or((option, "")) {
                ("no-new-privileges", _) => continue,
                ("seccomp", "unconfined") | ("apparmor" | "label", _) => {
                    (Verdict::HostReach, "weakens the confinement")
                }
                _ => (Verdict::Refused, "is not supported"),
            };
            self.note(verdict, "security_opt", format!("has {option}, which {effect}"));
        }
        if let Some(runtime) = service.runtime.as_deref().filter(|runtime| !FENCED_RUNTIMES.contains(runtime)) {
            self.note(Verdict::WayOut, "runtime", format!("is {runtime}, under which the fence may not hold"));
        }
    }

    fn devices(&mut self, service: &Service) {
        // A GPU is what `gpus` gives too. Another class can be anything, a network card included.
        for (key, name) in service.cdi_devices().filter(|(_, name)| !cdi::is_gpu(name)) {
            self.note(Verdict::WayOut, key, format!("opens the host's {name}"));
        }
        for device in service.devices.iter().filter(|device| !cdi::is_name(&device.source)) {
            let source = real(Path::new(&device.source));
            let computes = COMPUTE_DEVICES.iter().any(|prefix| source.to_string_lossy().starts_with(prefix));
            let verdict = if computes { Verdict::HostReach } else { Verdict::WayOut };
            self.note(verdict, "devices", format!("opens the host's {}", device.source));
        }
    }

    /// The service whose namespace `name` ends up in, or `None` for the host's. Cycles have been refused by now.
    fn holder<'m>(&'m self, name: &'m str, mode: Mode) -> Option<&'m str> {
        match mode(&self.definition.services[name]).as_deref() {
            Some("host") => None,
            other => other.and_then(joined_service).map_or(Some(name), |joined| self.holder(joined, mode)),
        }
    }

    fn mounts(&mut self, name: &str, service: &Service) {
        let in_tmpfs = service.tmpfs.iter().map(|entry| ("tmpfs", entry.split(':').next().unwrap_or(entry)));
        let of_volumes = service.volumes.iter().map(|mount| ("volumes", mount.target.as_str()));
        for (key, target) in of_volumes.chain(in_tmpfs) {
            let path = super::paths::clean(Path::new(target));
            if path.parent().is_none() || RUNNER_MOUNTS.iter().any(|ours| path.starts_with(ours)) {
                self.note(Verdict::Refused, key, format!("mounts over {target}, where the runner keeps its programs"));
            }
        }
        for mount in service.volumes.iter().filter(|mount| mount.kind == MountKind::Bind) {
            if name == MAIN && GRADING_FOLDERS.iter().any(|folder| nested(Path::new(&mount.target), folder)) {
                self.note(Verdict::Refused, "volumes", format!("binds {}, which grading empties", mount.target));
            }
            self.bind(name, mount);
        }
    }

    fn bind(&mut self, service: &str, mount: &Mount) {
        let written = Path::new(mount.source.as_deref().unwrap_or_default());
        let source = real(written);
        let Request { task_dir, dir, .. } = self.request;
        let is_special =
            source.metadata().is_ok_and(|it| it.file_type().is_socket() || it.file_type().is_block_device());
        let is_control = is_special
            || source.extension().is_some_and(|extension| extension == "sock")
            || (HOST_CONTROLS.iter().any(|control| nested(&source, control)) && !is_within(&source, task_dir));
        let is_agents = service == MAIN && *dir == task_dir.join("environment");
        let exposure = if is_agents { Verdict::Exposure } else { Verdict::Warning };
        let (verdict, why) = if written.starts_with(NO_HOST_LOGS) {
            (Verdict::Refused, "but logs are downloaded from `main`, and are not on the host while it runs")
        } else if is_control {
            (Verdict::WayOut, "through which the host can be controlled")
        } else if !is_within(&source, task_dir) {
            (Verdict::HostReach, "outside the task")
        } else if !mount.read_only && !is_within(&source, dir) {
            (Verdict::HostReach, "and can rewrite the task with it (add `:ro`)")
        } else if !mount.read_only {
            (exposure, "so what one trial writes there, the others see (add `:ro`)")
        } else if ["tests", "solution"].iter().any(|part| nested(&source, real(&task_dir.join(part))))
            && !is_within(&source, dir)
        {
            (exposure, "which shows the task's tests or solution")
        } else {
            return;
        };
        self.note(verdict, "volumes", format!("binds {}, {why}", written.display()));
    }

    fn network(&mut self, network: &Network) {
        self.labels(&network.labels);
        if network.name.as_ref() == Some(&self.request.host.network_name) {
            self.note(Verdict::Refused, "name", "is the model-only network, which only the agent joins");
        }
        let other_than = |driver: &Option<String>, usual| driver.as_deref().is_some_and(|driver| driver != usual);
        self.ways_out(&[
            ("external", network.external, "joins a network that is not the trial's"),
            ("name", network.name.is_some() && !network.external, "shares the network with other trials"),
            ("internal", self.request.is_offline() && network.internal != Some(true), "is false"),
            ("driver", other_than(&network.driver, "bridge"), "can attach to the host's interfaces"),
            ("driver_opts", !network.driver_opts.is_empty(), "can attach to the host's interfaces"),
            ("ipam.driver", other_than(&network.ipam.driver, "default"), "runs a plug-in on the host"),
        ]);
    }
}

/// Picks one of a service's namespace keys.
type Mode = fn(&Service) -> &Option<String>;

/// Whether either path lies in the other.
fn nested(one: &Path, other: impl AsRef<Path>) -> bool {
    one.starts_with(&other) || other.as_ref().starts_with(one)
}
