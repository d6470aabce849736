//! Starts, stops and removes a container, and asks how it is doing.

use std::collections::HashMap;
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::models::{ContainerStatsResponse, ContainerUpdateBody, EventMessage};
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, EventsOptions, LogsOptions, RemoveContainerOptions, StatsOptions,
    StopContainerOptions, TopOptions,
};
use futures::{StreamExt, TryStreamExt};

use super::{Engine, call, found};
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct ContainerState {
    pub running: bool,
    /// It has ended, and its restart policy is about to start it again. It counts as running.
    pub restarting: bool,
    pub being_removed: bool,
    pub oom_killed: bool,
    pub exit_code: i64,
    /// Changes at every restart.
    pub started_at: String,
}

impl Engine {
    /// The size of what is at `path` in a container, and its last change in seconds since 1970.
    pub async fn size_and_time(&self, id: &str, path: &str) -> Result<(u64, Option<i64>)> {
        let options = ContainerArchiveInfoOptions { path: path.to_owned() };
        let stat = call(|| self.docker.get_container_archive_info(id, Some(options.clone()))).await?;
        let changed = stat.modification_time.and_then(|time| chrono::DateTime::parse_from_rfc3339(&time).ok());
        Ok((stat.size.unsigned_abs(), changed.map(|time| time.timestamp())))
    }

    pub async fn start_container(&self, id: &str) -> Result<()> {
        call(|| self.docker.start_container(id, None)).await
    }

    /// Gives its processes no time to end by themselves.
    pub async fn stop_container(&self, id: &str) -> Result<()> {
        let at_once = || StopContainerOptions { t: Some(0), ..Default::default() };
        call(|| self.docker.stop_container(id, Some(at_once()))).await
    }

    /// Whether someone has had the engine signal the container since `started_at`, as `docker stop` does. The engine
    /// remembers only its latest events, and none from before its own restart.
    pub async fn was_signalled(&self, id: &str, started_at: &str) -> Result<bool> {
        Ok(!self.events_since(id, "kill", started_at).await?.is_empty())
    }

    /// With which the container has ended since `started_at`, as far as the engine remembers.
    pub async fn exit_statuses(&self, id: &str, started_at: &str) -> Result<Vec<i64>> {
        let status = |event: EventMessage| event.actor?.attributes?.get("exitCode")?.parse().ok();
        Ok(self.events_since(id, "die", started_at).await?.into_iter().filter_map(status).collect())
    }

    async fn events_since(&self, id: &str, event: &str, started_at: &str) -> Result<Vec<EventMessage>> {
        let since = chrono::DateTime::parse_from_rfc3339(started_at).unwrap_or_default();
        let filters = [("container", id), ("event", event)].map(|(key, value)| (key.into(), vec![value.into()]));
        let options = EventsOptions {
            since: Some(since.format("%s%.9f").to_string()),
            until: Some(self.now().format("%s%.9f").to_string()),
            filters: Some(HashMap::from(filters)),
        };
        call(|| self.docker.events(Some(options.clone())).try_collect()).await
    }

    /// The command lines of the container's processes that a signal has stopped, as seen from outside it.
    pub async fn stopped_processes(&self, id: &str) -> Result<Vec<String>> {
        let options = TopOptions { ps_args: "-eo pid,stat,args".to_owned() };
        let rows = call(|| self.docker.top_processes(id, Some(options.clone()))).await?.processes;
        let stopped = rows.into_iter().flatten().filter(|row| row.get(1).is_some_and(|state| state.starts_with('T')));
        Ok(stopped.filter_map(|mut row| row.pop()).collect())
    }

    /// `None` when the container does not exist.
    pub async fn container_state(&self, id: &str) -> Result<Option<ContainerState>> {
        Ok(found(call(|| self.docker.inspect_container(id, None)).await)?.map(|container| {
            let state = container.state.unwrap_or_default();
            ContainerState {
                running: state.running.unwrap_or_default(),
                restarting: state.restarting.unwrap_or_default(),
                being_removed: state.dead == Some(true) || state.status.is_some_and(|it| it.as_ref() == "removing"),
                oom_killed: state.oom_killed.unwrap_or_default(),
                exit_code: state.exit_code.unwrap_or_default(),
                started_at: state.started_at.unwrap_or_default(),
            }
        }))
    }

    /// The last `lines` of both streams.
    pub async fn log_tail(&self, id: &str, lines: u32) -> Result<String> {
        let options = LogsOptions { stdout: true, stderr: true, tail: lines.to_string(), ..Default::default() };
        let chunks = || self.docker.logs(id, Some(options.clone())).map_ok(|chunk| chunk.into_bytes().to_vec());
        Ok(String::from_utf8_lossy(&call(|| chunks().try_concat()).await?).into_owned())
    }

    /// Memory in use, without the cache that the kernel can drop.
    pub async fn memory_in_use(&self, id: &str) -> Option<u64> {
        let memory = self.stats(id).await?.memory_stats?;
        let details = memory.stats.unwrap_or_default();
        let cache = details.get("total_inactive_file").or(details.get("inactive_file"));
        Some(memory.usage?.saturating_sub(cache.copied().unwrap_or_default()))
    }

    /// How many more processes and threads its limit allows, if it has one.
    pub async fn free_processes(&self, id: &str) -> Option<u64> {
        let processes = self.stats(id).await?.pids_stats?;
        Some(processes.limit.filter(|&limit| limit > 0)?.saturating_sub(processes.current?))
    }

    async fn stats(&self, id: &str) -> Option<ContainerStatsResponse> {
        let options = StatsOptions { stream: false, one_shot: true };
        self.docker.stats(id, Some(options)).next().await?.ok()
    }

    pub async fn limit_processes(&self, id: &str, limit: i64) -> Result<()> {
        let update = ContainerUpdateBody { pids_limit: Some(limit), ..Default::default() };
        call(|| self.docker.update_container(id, update.clone())).await
    }

    /// Kills and removes the container with its anonymous volumes. It is gone when this returns.
    pub async fn remove_container(&self, id: &str) -> Result<()> {
        found(call(|| self.remove_container_once(id)).await).map(drop)
    }

    async fn remove_container_once(&self, id: &str) -> Result<(), ApiError> {
        let mut tries_left = 400;
        loop {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            match self.patient().remove_container(id, Some(options)).await {
                // Another removal is under way, perhaps that of a runner which has since died.
                Err(ApiError::DockerResponseServerError { status_code: 409, .. }) if tries_left > 0 => tries_left -= 1,
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
