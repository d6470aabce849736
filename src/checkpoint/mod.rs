//! Checkpoints: what differs from a sandbox's images, kept in the trial's folder and put back into new containers.
//!
//! An agent wrote what they hold, so whatever reads one trusts no path and no size.

mod browser;
mod capture;
mod changes;
mod content;
mod due;
mod extract;
mod folder;
mod hosts;
mod listing;
mod manifest;
mod masks;
mod originals;
mod patch;
mod put_back;
mod restore;
mod restore_point;
mod rewind;
mod sample;
mod scan;
mod seeds;
mod settling;
mod snapshot;
mod store;
mod taker;
#[cfg(test)]
mod tests;
mod undo;
mod undo_plan;

pub use browser::{Browser, PATHS_IN_A_REQUEST, Piece};
pub use changes::{Difference, Verb, differences};
pub use due::{due_at_rest, due_by_time, due_for_step};
pub use extract::extract;
pub use folder::{any_chunk, is_stored, remove_all, share};
pub use listing::ImageListings;
pub use manifest::Bytes;
pub use masks::Masks;
pub use patch::Patches;
pub use restore::Restore;
pub use restore_point::{RestorePoint, RestorePoints, WorkFile, WrittenFile};
pub use rewind::{find, rewind};
pub use sample::{store_sample, unpack_sample};
pub use snapshot::Snapshot;
pub use taker::{Checkpoints, PAUSE_LIMIT, Point, Policy};
pub use undo_plan::KeptWrites;
