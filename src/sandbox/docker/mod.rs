//! Sandboxes as Compose projects on a Docker engine.

mod binds;
mod blueprint;
mod bridge;
pub mod conditions;
mod containers;
mod crash;
mod engine_setup;
mod fence;
mod firewall;
mod headroom;
mod image_tests;
pub mod images;
mod pinned;
mod project;
mod quick_copy;
mod residents;
mod sandbox;
mod sandboxes;
mod session;
mod stream;

pub use binds::check_binds;
pub use blueprint::Blueprint;
pub use engine_setup::EngineSetup;
pub use fence::GatewayAccess;
pub use images::is_image_of_verifier;
pub use sandboxes::DockerSandboxes;
