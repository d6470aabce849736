//! What an audit's records say about its tasks, and a task that passes one.

mod advice;
mod findings;
mod read;
mod template;
mod waivers;

pub use read::{Audit, Finding, Status, TaskAudit};
pub use template::write_task;
pub use waivers::waivers;
