//! What an agent can use of a task. One that would work without the task's tools gets no reward for that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Arm;
use crate::error::{Error, Result};
use crate::task::{McpServer, McpTransport, Task};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Profile {
    pub uses_skills: bool,
    pub uses_mcp_servers: bool,
    pub sends_mcp_headers: bool,
    /// What its set-up may take, unless the arm says otherwise.
    pub setup_timeout_sec: Option<f64>,
}

impl Profile {
    pub const USES_EVERYTHING: Self =
        Self { uses_skills: true, uses_mcp_servers: true, sends_mcp_headers: true, setup_timeout_sec: None };

    pub fn setup_timeout(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.setup_timeout_sec?).ok()
    }

    /// The error is of the kind `Rejected`.
    pub fn check(&self, arm: &Arm, task: &Task) -> Result<()> {
        let refusal = |lack: String, capability: &str| {
            let message = format!("the arm `{}` cannot run the task {}: its agent {lack}", arm.name, task.dir_name);
            Err(Error::rejected(message).hint(format!(
                "leave the task out with -x, or use an agent that can; a class of your own says so with \
                 `capabilities = AgentCapabilities({capability}=True)`"
            )))
        };
        let servers = arm.mcp_servers_in(task);
        if task.environment.skills_dir.is_some() && !self.uses_skills {
            return refusal("cannot use the skills of `environment.skills_dir`".to_owned(), "skills");
        }
        if arm.skills.is_some() && !self.uses_skills {
            return refusal("cannot use the arm's `skills`".to_owned(), "skills");
        }
        if let Some(server) = servers.first()
            && !self.uses_mcp_servers
        {
            return refusal(format!("cannot use the MCP server `{}`", server.name), "mcp_servers");
        }
        match servers.iter().find(|server| has_headers(server) && !self.sends_mcp_headers) {
            Some(server) => {
                refusal(format!("cannot send the `headers` of the MCP server `{}`", server.name), "mcp_http_headers")
            }
            None => Ok(()),
        }
    }
}

fn has_headers(server: &McpServer) -> bool {
    match &server.transport {
        McpTransport::Sse { headers, .. } | McpTransport::StreamableHttp { headers, .. } => !headers.is_empty(),
        McpTransport::Stdio { .. } => false,
    }
}
