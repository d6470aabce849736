//! The programs that an agent can have staged. Each has a volume of its own.

use crate::config::OwnFiles;
use crate::fetch::short_hash;

/// Where the runtime must be mounted: its files name this path.
pub const MOUNT: &str = "/opt/lhtb";
/// The places in the runtime of the user's files, and of the user's packages.
pub(super) const OWN_FOLDERS: [&str; 2] = ["stage", "packages"];

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Codex,
    Python,
    Node,
    Loopx,
    /// With a Python of its own, which no setting replaces.
    Harbor,
    Tmux,
    ClaudeCode,
    /// It runs on Harbor's Python.
    MiniSweAgent,
    Files(OwnFiles),
    /// What pip is asked for, beside Harbor.
    Packages(Vec<String>),
}

impl Part {
    pub const OF_LOOPX: [Self; 4] = [Self::Codex, Self::Python, Self::Node, Self::Loopx];
    /// Those that are the same for every user.
    pub(super) const PROGRAMS: [Self; 8] = [
        Self::Codex,
        Self::Python,
        Self::Node,
        Self::Loopx,
        Self::Harbor,
        Self::Tmux,
        Self::ClaudeCode,
        Self::MiniSweAgent,
    ];

    /// As plans and reports store it.
    pub fn name(&self) -> String {
        match self {
            Self::Python => "python".to_owned(),
            Self::Files(files) => format!("files-{:.12}", files.digest),
            Self::Packages(requirements) => format!("packages-{:.12}", short_hash(requirements)),
            _ => self.folder().to_owned(),
        }
    }

    pub fn title(&self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Python => "Python",
            Self::Node => "Node",
            Self::Loopx => "LoopX",
            Self::Harbor => "Harbor",
            Self::Tmux => "tmux",
            Self::ClaudeCode => "Claude Code",
            Self::MiniSweAgent => "mini-swe-agent",
            Self::Files(_) => "the agent's own files",
            Self::Packages(_) => "the agent's own packages",
        }
    }

    /// Its place in a container.
    pub fn path(&self) -> String {
        format!("{MOUNT}/{}", self.folder())
    }

    /// Its place in the runtime.
    pub(super) fn folder(&self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Python => "env",
            Self::Node => "node",
            Self::Loopx => "loopx",
            Self::Harbor => "harbor",
            Self::Tmux => "tmux",
            Self::ClaudeCode => "claude-code",
            Self::MiniSweAgent => "mini-swe-agent",
            Self::Files(_) => OWN_FOLDERS[0],
            Self::Packages(_) => OWN_FOLDERS[1],
        }
    }
}
