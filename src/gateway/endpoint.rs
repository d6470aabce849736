//! The free check of a provider's address and key. A request with no model and no input cannot be billed.

use std::time::Duration;

use hyper::Method;
use hyper::header::CONTENT_TYPE;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::failure::Failure;
use super::formats::wire_format;
use super::upstream::{Provider, Upstream};
use crate::config::ApiFormat;
use crate::error::{Error, Kind, Result};
use crate::record::ProviderFailure;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const TRIES: usize = 3;
const MAX_LIST_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub key: KeyCheck,
    /// Empty if it lists none.
    pub models: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeyCheck {
    /// The endpoint refuses a request without the key, and takes the same with it.
    Accepted,
    /// With the reason.
    Untested(String),
}

/// Fails if the address or the key is certainly wrong. If only the API is not served there, the kind is `NotFound`.
pub async fn check_endpoint(upstream: &Upstream, api: ApiFormat) -> Result<Endpoint> {
    let provider = Upstream { idle_timeout: CHECK_TIMEOUT, ..upstream.clone() }.provider()?;
    let checker = Checker { upstream, provider, api, path: wire_format(api).paths()[0], address: upstream.address() };
    let empty = checker.provider.request(api, Method::POST, checker.path).json(&json!({}));
    let doubt = checker.judge(checker.send(empty).await?).await?;
    let models = checker.list_models().await;
    let key = match doubt {
        Some(doubt) => KeyCheck::Untested(doubt),
        None if checker.asks_for_key(models.is_some()).await => KeyCheck::Accepted,
        None => KeyCheck::Untested("it does the same without a key".to_owned()),
    };
    Ok(Endpoint { key, models: models.unwrap_or_default() })
}

struct Checker<'a> {
    upstream: &'a Upstream,
    provider: Provider,
    api: ApiFormat,
    /// Of an ordinary request.
    path: &'static str,
    address: String,
}

impl Checker<'_> {
    async fn send(&self, request: RequestBuilder) -> Result<reqwest::Response> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.provider.wait(request.try_clone().expect("the body is in memory").send()).await {
                Ok(response) => return Ok(response),
                Err(_) if tries < TRIES => tokio::time::sleep(Duration::from_millis(500)).await,
                Err(failure) => {
                    return Err(Error::failed(failure.message)
                        .context(format!("cannot reach the model endpoint {}", self.address))
                        .hint(format!(
                            "check {}, and HTTPS_PROXY if this host needs a proxy",
                            self.upstream.url_setting
                        )));
                }
            }
        }
    }

    /// Judges the answer to the empty request. Returns a doubt if it tells nothing of the key.
    async fn judge(&self, response: reqwest::Response) -> Result<Option<String>> {
        let refusal = |cause: &str, what: &str, hint: &str| {
            Err(Error::failed(cause).context(format!("the model endpoint {} {what}", self.address)).hint(hint))
        };
        let wrong_api = |cause: &str| {
            let what = format!("does not serve the {} API at that path", self.api.title());
            let hint =
                format!("{} is what comes before {}, and usually ends in /v1", self.upstream.url_setting, self.path);
            refusal(cause, &what, &hint).map_err(|error: Error| error.with_kind(Kind::NotFound))
        };
        if response.status().is_success() {
            let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            if content_type.is_some_and(|content_type| content_type.contains("html")) {
                return wrong_api("it answers with a web page");
            }
            return Ok(None);
        }
        let (Failure { class, status, message, .. }, _) = self.provider.read_error(response).await;
        match (class, status) {
            (ProviderFailure::Quota, _) => {
                refusal(&message, "says that the key's quota is spent", "raise the quota, or use another key")
            }
            (ProviderFailure::Auth, _) | (_, Some(403)) => {
                refusal(&message, "refuses the key", &format!("check {}", self.upstream.key_setting))
            }
            // Some answer a request without a model as they do one for an unknown model.
            (ProviderFailure::ModelNotFound, _) if message.to_lowercase().contains("model") => Ok(None),
            (ProviderFailure::ModelNotFound, _) if message.to_lowercase().contains("deployment") => Ok(None),
            (ProviderFailure::ModelNotFound, Some(300..400 | 404 | 405)) => wrong_api(&message),
            _ if class.may_pass() => Ok(Some(message)),
            _ => Ok(None),
        }
    }

    async fn list_models(&self) -> Option<Vec<String>> {
        let response = self.provider.wait(self.provider.request(self.api, Method::GET, "/models").send()).await.ok()?;
        let mut response = response.error_for_status().ok()?;
        let mut body = Vec::new();
        while body.len() < MAX_LIST_BYTES
            && let Some(chunk) = self.provider.wait(response.chunk()).await.ok()?
        {
            body.extend_from_slice(&chunk);
        }
        let list: Value = serde_json::from_slice(&body).ok()?;
        Some(list["data"].as_array()?.iter().filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect())
    }

    /// Whether a request that passed with the key is refused without it.
    async fn asks_for_key(&self, lists_models: bool) -> bool {
        let list = lists_models.then(|| self.provider.request_without_key(self.api, Method::GET, "/models"));
        let empty = self.provider.request_without_key(self.api, Method::POST, self.path).json(&json!({}));
        for request in list.into_iter().chain([empty]) {
            let response = self.provider.wait(request.send()).await;
            if response.is_ok_and(|response| [401, 403].contains(&response.status().as_u16())) {
                return true;
            }
        }
        false
    }
}
