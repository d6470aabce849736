//! The connection to the model provider.

use std::time::Duration;

use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Client, RequestBuilder, Url};

use super::failure::Failure;
use super::redact::redact;
use crate::config::Secret;
use crate::error::{Context, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Upstream {
    /// What comes before `/responses`.
    pub base_url: String,
    pub key: Secret,
    /// Longer silence is an outage. Keep it below Codex's own limit, or Codex hangs up before it is recorded.
    pub idle_timeout: Duration,
}

impl Upstream {
    /// The base URL without what may be secret: its user, password and query, and the key if its path holds that.
    pub fn address(&self) -> String {
        let Ok(url) = Url::parse(&self.base_url) else { return String::new() };
        let path = redact(self.key.expose(), url.path().trim_end_matches('/').as_bytes());
        format!("{}{}", url.origin().ascii_serialization(), String::from_utf8_lossy(&path))
    }

    pub(super) fn provider(&self) -> Result<Provider> {
        let base = Url::parse(&self.base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::input("OPENAI_BASE_URL is not an http or https URL").hint("write it as https://HOST/v1")
        })?;
        let mut authorization = HeaderValue::from_str(&format!("Bearer {}", self.key.expose())).map_err(|_| {
            Error::input("OPENAI_API_KEY holds a line break or a control character").hint("copy the key again")
        })?;
        authorization.set_sensitive(true);
        // A redirect would carry the request to a place that the user did not name.
        let mut client = Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        if base.scheme() == "http" {
            // Plain HTTP means a nearby server, and needs no certificates on the host.
            client = client.no_proxy().tls_certs_only([]);
        }
        let client = client.build().context(|| "cannot set up the connection to the model provider")?;
        Ok(Provider { client, base, authorization, key: self.key.clone(), idle_timeout: self.idle_timeout })
    }
}

pub(super) struct Provider {
    client: Client,
    base: Url,
    authorization: HeaderValue,
    pub key: Secret,
    pub idle_timeout: Duration,
}

impl Provider {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_without_key(method, path).header(AUTHORIZATION, self.authorization.clone())
    }

    /// Keeps the base's query, in which some providers want an API version.
    pub fn request_without_key(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        self.client.request(method, url)
    }

    /// Waits for the provider's next step. Silence and a broken connection are both outages.
    pub async fn wait<T>(&self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
        match tokio::time::timeout(self.idle_timeout, step).await {
            Ok(outcome) => outcome.map_err(|error| Failure::outage(&Error::from(error.without_url()).to_string())),
            Err(_) => {
                let outage = Failure::outage(&format!("the provider was silent for {:?}", self.idle_timeout));
                Err(Failure { is_silence: true, ..outage })
            }
        }
    }

    /// The class of an error response, and the start of its body without the key.
    pub async fn read_error(&self, mut response: reqwest::Response) -> (Failure, Vec<u8>) {
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BYTES + self.key.expose().len()
            && let Ok(Some(chunk)) = self.wait(response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        let classify = |body| Failure::of_response(response.status().as_u16(), response.headers(), body);
        let mut clean = redact(self.key.expose(), &body);
        clean.truncate(MAX_ERROR_BYTES);
        // Masking a placeholder key may damage the error's code, so the class comes from the original.
        (Failure { class: classify(&body).class, ..classify(&clean) }, clean)
    }
}
