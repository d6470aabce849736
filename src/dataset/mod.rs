//! Datasets by name: the Hub, JSON registries and git repositories, and the cache that their tasks are checked into.

mod archive;
mod converted;
mod downloader;
mod git;
mod http;
mod hub;
mod plain;
mod registry;
mod repository;
mod store;
mod version;

pub use archive::unpack;
pub use downloader::Downloader;
pub use plain::Allowance;
