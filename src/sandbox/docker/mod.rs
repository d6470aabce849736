//! Sandboxes as Compose projects on a Docker engine.

mod blueprint;
mod bridge;
pub mod conditions;
mod containers;
mod fence;
mod firewall;
mod image_tests;
pub mod images;
mod parcel;
mod pinned;
mod project;
mod residents;
mod sandbox;
mod sandboxes;
mod session;
mod site;
mod stream;

pub use blueprint::Blueprint;
pub use fence::GatewayAccess;
pub use images::is_image_of_verifier;
pub use sandboxes::DockerSandboxes;
pub use site::{Site, check_binds};
