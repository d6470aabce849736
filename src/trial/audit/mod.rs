//! An audit's experiments on the work that the solution has left. `next.rs` says which is due.

mod auditor;
mod image;
mod next;

pub use auditor::{Auditor, scope_for};
