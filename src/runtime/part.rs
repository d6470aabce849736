//! The programs that an agent can have staged. Each has a volume of its own.

/// Where the runtime must be mounted: its files name this path.
pub const MOUNT: &str = "/opt/lhtb";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Codex,
    Python,
    Node,
    Loopx,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Codex, Self::Python, Self::Node, Self::Loopx];

    /// As plans and reports store it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Python => "python",
            Self::Node => "node",
            Self::Loopx => "loopx",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Python => "Python",
            Self::Node => "Node",
            Self::Loopx => "LoopX",
        }
    }

    /// Its place in the runtime.
    pub(super) fn folder(self) -> &'static str {
        if self == Self::Python { "env" } else { self.name() }
    }
}
