//! The short-lived containers that do a chore for us.

use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType};
use futures::StreamExt;

use super::{Engine, Labels, Limits, call, classify, labels, repeat};
use crate::compose::NO_DNS;
use crate::error::{Error, Result};

/// The command of a container that is made only to reach its files.
pub const NEVER_STARTED: &str = "/never-started";

/// A container of our own, with no capability and no network unless it asks for them.
#[derive(Default)]
pub struct ToolContainer {
    pub image: String,
    pub command: Vec<String>,
    pub labels: Labels,
    /// Volume names and where they are mounted: writable, unless the place ends in `:ro`.
    pub volumes: Vec<(String, String)>,
    /// The ID of the one network that it joins. No outside name resolves there.
    pub network: Option<String>,
    /// Joins this container's network namespace, with `NET_ADMIN`.
    pub administer_network_of: Option<String>,
    /// Runs as root with `DAC_OVERRIDE`, and without the image's healthcheck.
    pub reads_every_file: bool,
    /// Sees this container's processes, and may signal them as root. It does not count toward that one's limits.
    pub signals_processes_of: Option<String>,
    /// Has the network of the engine's machine.
    pub on_engines_network: bool,
    /// A path of the engine's machine, and where it is mounted, read-only. It must exist.
    pub bind: Option<(String, String)>,
    pub limits: Limits,
    /// Is for `run_attached`: its streams go to no log, and it is removed when it ends.
    pub is_attached: bool,
}

impl Engine {
    /// Returns the ID. The container is not started.
    pub async fn create_tool_container(&self, tool: &ToolContainer) -> Result<String> {
        let joined = tool.administer_network_of.as_ref();
        let signalled = tool.signals_processes_of.as_ref();
        let capabilities =
            [joined.map(|_| "NET_ADMIN"), signalled.map(|_| "KILL"), tool.reads_every_file.then_some("DAC_OVERRIDE")];
        let network = joined.map(|id| format!("container:{id}")).or(tool.network.clone());
        let host = tool.on_engines_network.then(|| "host".to_owned());
        let bind = tool.bind.clone().map(|(source, target)| Mount {
            typ: Some(MountType::BIND),
            source: Some(source),
            target: Some(target),
            read_only: Some(true),
            ..Default::default()
        });
        // The engine's default may be one that cannot be read back.
        let log =
            |is_off| HostConfigLogConfig { typ: Some(if is_off { "none" } else { "json-file" }.into()), config: None };
        let no_healthcheck = || HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() };
        let body = ContainerCreateBody {
            user: tool.reads_every_file.then(|| "0:0".to_owned()),
            working_dir: tool.reads_every_file.then(|| "/".to_owned()),
            healthcheck: tool.reads_every_file.then(no_healthcheck),
            open_stdin: Some(tool.is_attached),
            stdin_once: Some(tool.is_attached),
            image: Some(tool.image.clone()),
            entrypoint: Some(tool.command.clone()),
            labels: labels::to_api(&tool.labels),
            host_config: Some(HostConfig {
                binds: Some(tool.volumes.iter().map(|(volume, target)| format!("{volume}:{target}")).collect()),
                mounts: Some(bind.into_iter().collect()),
                // An engine that remaps users gives the host's network only with the host's users.
                userns_mode: host.clone(),
                network_mode: Some(network.or(host).unwrap_or_else(|| "none".to_owned())),
                pid_mode: signalled.map(|id| format!("container:{id}")),
                nano_cpus: Some(tool.limits.nano_cpus),
                memory: Some(tool.limits.memory_bytes),
                auto_remove: Some(tool.is_attached),
                log_config: Some(log(tool.is_attached)),
                dns: tool.network.as_ref().map(|_| vec![NO_DNS.to_owned()]),
                cap_drop: Some(vec!["ALL".to_owned()]),
                cap_add: Some(capabilities.into_iter().flatten().map(str::to_owned).collect()),
                ..Default::default()
            }),
            ..Default::default()
        };
        // If only the answer was lost, the twin never starts, and its labels have it removed.
        Ok(call(|| self.docker.create_container(None, body.clone())).await?.id)
    }

    /// Runs a tool's container to its end and removes it. Returns its exit status and the last `lines` of its output.
    pub async fn run_tool_container(&self, id: &str, patience: Duration, lines: u32) -> Result<(i64, String)> {
        let run = async {
            self.start_container(id).await?;
            let status = tokio::time::timeout(patience, self.wait_container(id)).await??;
            Ok((status, self.log_tail(id, lines).await?))
        };
        let outcome = run.await;
        self.remove_container(id).await.and(outcome)
    }

    /// Waits until the container has stopped, and returns its exit status.
    async fn wait_container(&self, id: &str) -> Result<i64> {
        repeat(|| async {
            match self.patient().wait_container(id, None).next().await {
                Some(Ok(response)) => Ok(response.status_code),
                Some(Err(ApiError::DockerContainerWaitError { code, .. })) => Ok(code),
                Some(Err(error)) => Err(classify(error)),
                None => Err(Error::failed("the engine reported no exit status")),
            }
        })
        .await
    }
}
