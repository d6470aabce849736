//! Pinned conda-forge packages and wheels, fetched with no package manager on the host.

mod cache;
pub mod conda;
mod condarc;
mod pip_settings;
mod prefix;
mod tls;
pub mod wheel;

pub use cache::{Cache, Workshop};

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::syntax::Vars;

/// Receives one line for each slow step.
pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// Every HTTP client begins here, so that all trust the same servers.
pub fn http_client() -> reqwest::ClientBuilder {
    http_client_trusting(std::env::var_os("SSL_CERT_FILE").map(PathBuf::from))
}

fn http_client_trusting(certificates: Option<PathBuf>) -> reqwest::ClientBuilder {
    let _ = cryptography().install_default();
    reqwest::Client::builder().tls_backend_preconfigured(tls::config(cryptography().into(), certificates))
}

/// The one that the engine's client brings.
#[allow(deprecated, reason = "the other provider adds post-quantum key exchange, and a minute of C to every install")]
fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Other programs' settings are read as those programs would: not from `.env`.
fn environment() -> Vars {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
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
