//! Checkpoints: what differs from a sandbox's images, kept in the trial's folder and put back into new containers.
//!
//! An agent wrote what they hold, so whatever reads one trusts no path and no size.

mod browser;
mod capture;
mod changes;
mod content;
mod due;
mod extract;
mod listing;
mod manifest;
mod masks;
mod restore;
mod restore_point;
mod rewind;
mod scan;
mod snapshot;
mod store;
mod taker;
#[cfg(test)]
mod tests;
mod undo;
mod undo_plan;

pub use changes::{Difference, Verb, differences};
pub use due::{due_at_rest, due_by_time, due_for_step};
pub use extract::extract;
pub use listing::ImageListings;
pub use masks::Masks;
pub use restore::restore;
pub use restore_point::{RestorePoint, RestorePoints, WorkFile};
pub use rewind::{find, rewind};
pub use snapshot::{Snapshot, is_stored, remove_all, share};
pub use taker::{Checkpoints, PAUSE_LIMIT, Point, Policy};
pub use undo_plan::KeptWrites;
