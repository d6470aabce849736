//! The connection to a model provider.

use std::time::Duration;

use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, Url};

use super::failure::Failure;
use super::redact::redact;
use crate::config::{ApiFormat, Secret};
use crate::error::{Context, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// For a request that names none, as our own do.
const ANTHROPIC_VERSION: &str = "2023-06-01";

#[derive(Clone, PartialEq)]
pub struct Upstream {
    /// What comes before `/responses`, `/chat/completions` and `/messages`.
    pub base_url: String,
    pub key: Secret,
    /// Where the user sets those two, for messages.
    pub url_setting: String,
    pub key_setting: String,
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

    /// Whichever settings named the two.
    pub fn is_same_account(&self, other: &Self) -> bool {
        self.base_url == other.base_url && self.key == other.key
    }

    pub(super) fn provider(&self) -> Result<Provider> {
        let base = Url::parse(&self.base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::input(format!("{} is not an http or https URL", self.url_setting))
                .hint("write it as https://HOST/v1")
        })?;
        let header = |value: &str| {
            let mut value = HeaderValue::from_str(value).map_err(|_| {
                Error::input(format!("{} holds a line break or a control character", self.key_setting))
                    .hint("copy the key again")
            })?;
            value.set_sensitive(true);
            Ok::<_, Error>(value)
        };
        let bare_key = header(self.key.expose())?;
        let bearer = header(&format!("Bearer {}", self.key.expose()))?;
        // A redirect would carry the request to a place that the user did not name.
        let mut client =
            crate::fetch::http_client().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        if base.scheme() == "http" {
            // Plain HTTP means a nearby server.
            client = client.no_proxy();
        }
        let client = client.build().context(|| "cannot set up the connection to the model provider")?;
        Ok(Provider { client, base, bare_key, bearer, key: self.key.clone(), idle_timeout: self.idle_timeout })
    }
}

pub(super) struct Provider {
    client: Client,
    base: Url,
    bare_key: HeaderValue,
    bearer: HeaderValue,
    pub key: Secret,
    pub idle_timeout: Duration,
}

impl Provider {
    /// `path` may end in a query.
    pub fn request(&self, api: ApiFormat, method: Method, path: &str) -> RequestBuilder {
        let mut headers = HeaderMap::new();
        if api == ApiFormat::Messages {
            headers.insert("x-api-key", self.bare_key.clone());
        }
        // Anthropic takes a bearer for another kind of credential. Others who serve its API may know only that header.
        if api != ApiFormat::Messages || !self.key.expose().starts_with("sk-ant-") {
            headers.insert(AUTHORIZATION, self.bearer.clone());
        }
        self.request_without_key(api, method, path).headers(headers)
    }

    /// Keeps the base's query, in which some providers want an API version.
    pub fn request_without_key(&self, api: ApiFormat, method: Method, path: &str) -> RequestBuilder {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        let queries = Vec::from_iter(self.base.query().into_iter().chain(query));
        url.set_query(Some(queries.join("&").as_str()).filter(|query| !query.is_empty()));
        let request = self.client.request(method, url);
        if api == ApiFormat::Messages { request.header("anthropic-version", ANTHROPIC_VERSION) } else { request }
    }

    /// Waits for the provider's next step. Silence and a broken connection are both outages.
    pub async fn wait<T>(&self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
        self.wait_for(self.idle_timeout, step).await
    }

    pub async fn wait_for<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let outcome = tokio::time::timeout(limit, step).await.map_err(|_| Failure::silence(limit))?;
        outcome.map_err(|error| Failure::outage(&Error::from(error.without_url()).to_string()))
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
