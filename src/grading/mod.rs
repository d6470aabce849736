//! Grading: a task's tests on a still sandbox, or in a verifier's own, the reward that they leave, and whether they gave it.

mod answers;
mod artifacts;
mod authorship;
mod by_products;
mod causes;
mod downloads;
mod git_objects;
mod grader;
mod hidden;
mod inquiry;
mod language;
mod leak;
mod must_fail;
#[cfg(test)]
mod parity;
mod parsers;
mod reward;
mod trace;
mod wrong_work;

pub use answers::{AnswerSearch, Sought};
pub use artifacts::Artifacts;
pub use by_products::is_by_product;
pub use causes::Work;
pub use downloads::downloads;
pub use grader::{Grader, Run, SeparateGrade, Setting, Variation};
pub use hidden::Hidden;
pub use inquiry::{Inquiry, Lab};
pub use leak::Sightings;
pub use parsers::Report;
pub use reward::{Verdict, judges_report, read_rewards};
pub use wrong_work::{Replacement, WRONG_WORK, wrong_work};
