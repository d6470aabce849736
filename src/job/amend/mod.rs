//! Changes the plan of a job that has begun. `draft.rs` works out the change, and `folder.rs` makes it whole or not at all.

mod draft;
mod folder;
mod grow;

pub use draft::{Amending, Wishes};
pub(super) use folder::finish_amendment;
