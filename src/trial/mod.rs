//! One trial's life.

mod harbor_files;
pub mod images;

pub use harbor_files::TrialFiles;
