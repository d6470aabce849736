//! A study in one archive, which a stranger can check and go on with.

mod draft;
mod figures;
mod images;
mod manifest;
mod opened;
mod public;
mod records;

pub use draft::{Packing, pack};
pub use opened::Opened;
