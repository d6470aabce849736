//! Grading: a task's tests on a still sandbox, or in a verifier's own, and the reward that they leave.

mod artifacts;
mod grader;
mod reward;

pub use artifacts::Artifacts;
pub use grader::Grader;
pub use reward::Verdict;
