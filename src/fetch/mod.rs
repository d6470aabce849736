//! Pinned conda-forge packages and wheels, fetched with no package manager on the host.

mod cache;
pub mod conda;
mod prefix;
pub mod wheel;

pub use cache::Cache;

use sha2::{Digest, Sha256};

use crate::error::Result;

/// Receives one line for each slow step.
pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// Every HTTP client begins here, so that all share the cryptography that the engine's client brings.
#[allow(deprecated, reason = "the other provider adds post-quantum key exchange, and a minute of C to every install")]
pub fn http_client() -> reqwest::ClientBuilder {
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}

/// Runs file work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// A short name for a list of inputs. Each is prefixed by its length, so no two lists run together.
pub fn short_hash<T: AsRef<[u8]>>(inputs: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for input in inputs {
        hasher.update((input.as_ref().len() as u64).to_le_bytes());
        hasher.update(input);
    }
    hex::encode(&hasher.finalize()[..10])
}
