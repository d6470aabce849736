//! One trial's life.

mod harbor_files;

pub use harbor_files::TrialFiles;
