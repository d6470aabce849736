//! List entries that tasks and job files share: artifacts, collect hooks and MCP servers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::syntax::Field;

/// Environment variables as written: a value may still be a `${NAME}` template.
pub type EnvTable = std::collections::BTreeMap<String, String>;

/// The Compose service in which the agent works.
pub const MAIN_SERVICE: &str = "main";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Artifact {
    /// In the container; a relative path starts at its working directory.
    pub source: String,
    /// Relative to the trial's `artifacts/`.
    pub destination: Option<String>,
    /// Patterns as tar reads them.
    pub exclude: Vec<String>,
    /// A sidecar; `None` is `main`.
    pub service: Option<String>,
    pub regular_file_only: bool,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CollectHook {
    pub command: String,
    pub service: String,
    pub timeout: Duration,
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct McpServer {
    pub name: String,
    #[serde(flatten)]
    pub transport: McpTransport,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "transport", rename_all = "kebab-case")]
pub enum McpTransport {
    Sse { url: String, headers: EnvTable },
    StreamableHttp { url: String, headers: EnvTable },
    Stdio { command: String, args: Vec<String> },
}

impl Artifact {
    /// A path, or a table.
    pub fn read(field: &Field) -> Result<Self> {
        if field.value.is_string() {
            return Ok(Self { source: contained_path(field)?, ..Self::default() });
        }
        let table = field.table(&["source", "destination", "exclude", "service", "regular_file_only", "max_bytes"])?;
        let artifact = Self {
            source: table.require("source", contained_path)?,
            destination: table.get("destination", destination)?,
            exclude: table.list("exclude", Field::word)?,
            service: table.get("service", Field::word)?.filter(|service| service != MAIN_SERVICE),
            regular_file_only: table.get("regular_file_only", Field::boolean)?.unwrap_or(false),
            max_bytes: table.get("max_bytes", |field| field.whole(0..=1 << 50))?,
        };
        if artifact.service.is_some() && !artifact.source.starts_with('/') {
            return Err(field.error("comes from a sidecar, so its `source` must be an absolute path"));
        }
        Ok(artifact)
    }
}

fn contained_path(field: &Field) -> Result<String> {
    let path = Some(field.word()?).filter(|path| !path.split('/').any(|part| part == ".."));
    path.ok_or_else(|| field.expected("a path without `..`"))
}

fn destination(field: &Field) -> Result<String> {
    let path = contained_path(field)?;
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.starts_with('/') || parts.first().is_none_or(|first| *first == "manifest.json") {
        return Err(field.expected("a relative path other than `.` and `manifest.json`"));
    }
    Ok(parts.join("/"))
}

impl CollectHook {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let table = field.table(&["command", "service", "timeout_sec", "user"])?;
        Ok(Self {
            command: table.require("command", Field::word)?,
            service: table.get("service", Field::word)?.unwrap_or_else(|| MAIN_SERVICE.to_owned()),
            timeout: table.get("timeout_sec", Field::timeout)?.unwrap_or(Duration::from_secs(60)),
            user: table.get("user", Field::word)?,
        })
    }
}

/// Settings are stored and shared, so a credential has to come from a variable.
fn headers(field: &Field) -> Result<EnvTable> {
    let headers = field.env()?;
    for (name, value) in &headers {
        let is_credential =
            ["auth", "key", "token", "secret", "cookie"].iter().any(|w| name.to_lowercase().contains(w));
        if is_credential && !value.is_empty() && (!value.contains("${") || value.contains(":-")) {
            return Err(field
                .error(format!("holds the credential {name}"))
                .hint("write `Bearer ${NAME}`, and set NAME"));
        }
    }
    Ok(headers)
}

impl McpServer {
    pub fn read(field: &Field) -> Result<Self> {
        #[derive(Clone, Copy)]
        enum Kind {
            Sse,
            Http,
            Stdio,
        }
        let kinds = [("sse", Kind::Sse), ("streamable-http", Kind::Http), ("http", Kind::Http), ("stdio", Kind::Stdio)];
        let table = field.table(&["name", "transport", "url", "headers", "command", "args"])?;
        let url = || table.require("url", Field::word);
        let headers = table.get("headers", headers)?.unwrap_or_default();
        let transport = match table.get("transport", |field| field.choice(&kinds))?.unwrap_or(Kind::Sse) {
            Kind::Sse => McpTransport::Sse { url: url()?, headers },
            Kind::Http => McpTransport::StreamableHttp { url: url()?, headers },
            Kind::Stdio => McpTransport::Stdio {
                command: table.require("command", Field::word)?,
                args: table.list("args", Field::text)?,
            },
        };
        Ok(Self { name: table.require("name", Field::word)?, transport })
    }

    pub fn headers(&self) -> Option<&EnvTable> {
        match &self.transport {
            McpTransport::Sse { headers, .. } | McpTransport::StreamableHttp { headers, .. } => Some(headers),
            McpTransport::Stdio { .. } => None,
        }
    }

    pub fn headers_mut(&mut self) -> Option<&mut EnvTable> {
        match &mut self.transport {
            McpTransport::Sse { headers, .. } | McpTransport::StreamableHttp { headers, .. } => Some(headers),
            McpTransport::Stdio { .. } => None,
        }
    }
}
