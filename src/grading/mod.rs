//! Grading: a task's tests on a still sandbox, or in a verifier's own, the reward that they leave, and whether they gave it.

mod artifacts;
mod authorship;
mod causes;
mod grader;
mod inquiry;
mod language;
mod must_fail;
mod reward;
mod trace;

pub use artifacts::Artifacts;
pub use causes::Work;
pub use grader::{Grader, Run, Setting, Variation};
pub use inquiry::{Inquiry, Lab};
pub use reward::Verdict;
