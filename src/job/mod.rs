//! A job: planning its trials, taking it up again, and running them.

mod admission;
mod clean;
mod dispatch;
mod harbor_files;
mod open;
mod plan;
mod request;

pub use admission::check_disk;
pub use clean::{Holdings, Standing};
pub use dispatch::Ending;
pub use open::Job;
pub use request::{Request, Review};
