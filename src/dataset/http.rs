//! Requests that are tried again when the connection or the server fails.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

use crate::error::{Error, Kind, Result};
use crate::fetch::http_client;
use crate::record::head;

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_JSON_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Http {
    /// Most commands make no request.
    client: OnceLock<Client>,
    pub received_bytes: AtomicU64,
}

impl Http {
    pub fn client(&self) -> &Client {
        let build = || http_client().connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build();
        self.client.get_or_init(|| build().expect("its settings are fixed"))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let bytes = self.receive(request, || Ok(Vec::new()), MAX_JSON_BYTES).await?;
        serde_json::from_slice(&bytes).map_err(|error| Error::from(error).context("the answer has another form"))
    }

    /// Each try writes to a new `sink`.
    pub async fn receive<W: Write>(
        &self,
        request: RequestBuilder,
        sink: impl Fn() -> Result<W>,
        max_bytes: u64,
    ) -> Result<W> {
        let mut tries = 0;
        loop {
            tries += 1;
            let again = request.try_clone().ok_or_else(|| Error::input("that is not the address of a server"))?;
            match self.receive_once(again, sink()?, max_bytes).await {
                Err(error) if error.kind == Kind::Failed && tries < TRIES => tokio::time::sleep(PAUSE * tries).await,
                outcome => return outcome,
            }
        }
    }

    async fn receive_once<W: Write>(&self, request: RequestBuilder, mut sink: W, max_bytes: u64) -> Result<W> {
        // An address may hold a token.
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        if !status.is_success() {
            let said = response.chunk().await.ok().flatten().unwrap_or_default();
            let said = head(&String::from_utf8_lossy(&said), 300);
            let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
            let kind = if may_pass { Kind::Failed } else { Kind::Input };
            return Err(Error::new(kind, format!("the server answered {status}: {said:?}")));
        }
        let too_large = || Error::input(format!("it is larger than the limit of {} MiB", max_bytes >> 20));
        if response.content_length() > Some(max_bytes) {
            return Err(too_large());
        }
        let mut length = 0;
        let cut = |error: reqwest::Error| Error::from(error.without_url()).context("the download was cut short");
        while let Some(chunk) = response.chunk().await.map_err(cut)? {
            length += chunk.len() as u64;
            if length > max_bytes {
                return Err(too_large());
            }
            self.received_bytes.fetch_add(chunk.len() as u64, Ordering::Relaxed);
            sink.write_all(&chunk)?;
        }
        Ok(sink)
    }
}
