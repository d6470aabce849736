//! The life of a container, and the short-lived ones that do a chore for us.

use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{LogsOptions, RemoveContainerOptions, StatsOptions};
use futures::{StreamExt, TryStreamExt};

use super::{Engine, Labels, classify, found, labels};
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct ContainerState {
    pub running: bool,
    pub being_removed: bool,
    pub oom_killed: bool,
    pub exit_code: i64,
    pub workdir: String,
}

/// A container of our own, with no capability and no network unless it asks for them.
#[derive(Default)]
pub struct ToolContainer {
    pub image: String,
    pub command: Vec<String>,
    pub labels: Labels,
    /// Volume names and where they are mounted, writable.
    pub volumes: Vec<(String, String)>,
    /// Joins this container's network namespace, with `NET_ADMIN`.
    pub administer_network_of: Option<String>,
}

impl Engine {
    /// Returns the ID. The container is not started.
    pub async fn create_tool_container(&self, tool: &ToolContainer) -> Result<String> {
        let joined = tool.administer_network_of.as_ref();
        let body = ContainerCreateBody {
            image: Some(tool.image.clone()),
            entrypoint: Some(tool.command.clone()),
            labels: labels::to_api(&tool.labels),
            host_config: Some(HostConfig {
                binds: Some(tool.volumes.iter().map(|(volume, target)| format!("{volume}:{target}")).collect()),
                network_mode: Some(joined.map_or("none".to_owned(), |id| format!("container:{id}"))),
                cap_drop: Some(vec!["ALL".to_owned()]),
                cap_add: joined.map(|_| vec!["NET_ADMIN".to_owned()]),
                ..Default::default()
            }),
            ..Default::default()
        };
        Ok(self.docker.create_container(None, body).await.map_err(classify)?.id)
    }

    pub async fn start_container(&self, id: &str) -> Result<()> {
        self.docker.start_container(id, None).await.map_err(classify)
    }

    /// Waits until the container has stopped, and returns its exit status.
    pub async fn wait_container(&self, id: &str) -> Result<i64> {
        match self.patient().wait_container(id, None).next().await {
            Some(Ok(response)) => Ok(response.status_code),
            Some(Err(ApiError::DockerContainerWaitError { code, .. })) => Ok(code),
            Some(Err(error)) => Err(classify(error)),
            None => Err(Error::failed("the engine reported no exit status")),
        }
    }

    /// `None` when the container does not exist.
    pub async fn container_state(&self, id: &str) -> Result<Option<ContainerState>> {
        Ok(found(self.docker.inspect_container(id, None).await)?.map(|container| {
            let state = container.state.unwrap_or_default();
            let workdir = container.config.and_then(|config| config.working_dir).filter(|dir| !dir.is_empty());
            ContainerState {
                running: state.running.unwrap_or_default(),
                being_removed: state.dead == Some(true) || state.status.is_some_and(|it| it.as_ref() == "removing"),
                oom_killed: state.oom_killed.unwrap_or_default(),
                exit_code: state.exit_code.unwrap_or_default(),
                workdir: workdir.unwrap_or_else(|| "/".to_owned()),
            }
        }))
    }

    /// The last `lines` of both streams.
    pub async fn log_tail(&self, id: &str, lines: u32) -> Result<String> {
        let options = LogsOptions { stdout: true, stderr: true, tail: lines.to_string(), ..Default::default() };
        let chunks = self.docker.logs(id, Some(options)).map_ok(|chunk| chunk.into_bytes().to_vec());
        Ok(String::from_utf8_lossy(&chunks.try_concat().await.map_err(classify)?).into_owned())
    }

    /// Memory in use, without the cache that the kernel can drop.
    pub async fn memory_in_use(&self, id: &str) -> Option<u64> {
        let options = StatsOptions { stream: false, one_shot: true };
        let memory = self.docker.stats(id, Some(options)).next().await?.ok()?.memory_stats?;
        let details = memory.stats.unwrap_or_default();
        let cache = details.get("total_inactive_file").or(details.get("inactive_file"));
        Some(memory.usage?.saturating_sub(cache.copied().unwrap_or_default()))
    }

    /// Kills and removes the container with its anonymous volumes. It is gone when this returns.
    pub async fn remove_container(&self, id: &str) -> Result<()> {
        let mut tries_left = 100;
        loop {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            match self.patient().remove_container(id, Some(options)).await {
                // Another removal is under way, perhaps that of a runner which has since died.
                Err(ApiError::DockerResponseServerError { status_code: 409, .. }) if tries_left > 0 => tries_left -= 1,
                outcome => return found(outcome).map(drop),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
