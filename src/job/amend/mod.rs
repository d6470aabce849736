//! Changes the plan of a job that has begun. `draft.rs` or `ruling.rs` works out the change, and `folder.rs` makes it
//! whole or not at all.

mod before;
mod draft;
mod fate;
mod folder;
mod grow;
mod held;
mod ruling;

pub use draft::{Amending, Wishes};
pub(super) use folder::finish_amendment;
pub use ruling::{Overruling, RulingRequest};
