//! The places in a container that Harbor's tasks expect, and two of ours.

pub use crate::warden::{TESTS, VERIFIER_LOGS};

pub const AGENT_LOGS: &str = "/logs/agent";
/// In `AGENT_LOGS`. The runner has its own copy.
pub const SOLUTION_LOG: &str = "oracle.txt";
/// What the runner itself writes in a step's `agent` folder, so that no copy of `AGENT_LOGS` may.
pub const OUR_AGENT_FILES: [&str; 4] = ["wakes", "trajectory.json", "exit-code.txt", SOLUTION_LOG];
pub const ARTIFACT_LOGS: &str = "/logs/artifacts";
/// Where wardens keep the reports of commands that must run only once.
pub const RECEIPTS: &str = "/logs/.receipts";
/// The latest word on the time, until the agent has heard it. No checkpoint holds that folder.
pub const TIME_NOTE: &str = "/logs/.receipts/time-note.txt";
