//! The execution modes. Each runs one phase, and differs from the others only in what drives Codex.

pub mod heartbeat;
pub mod loopx_goal;
pub mod native_goal;
pub mod plain;
pub mod turn;
