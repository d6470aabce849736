//! Sandboxes as Compose projects on a Docker engine.

mod blueprint;
mod bridge;
mod containers;
mod fence;
mod image_tests;
pub mod images;
mod pinned;
mod project;
mod sandbox;
mod sandboxes;
mod session;

pub use blueprint::Blueprint;
pub use fence::ModelRoute;
pub use images::is_image_of_verifier;
pub use sandboxes::{DockerSandboxes, Site};
