//! Classes a provider's failure by its status and error code.

use std::time::Duration;

use hyper::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

use crate::record::ProviderFailure;

const MAX_MESSAGE_CHARS: usize = 300;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub class: ProviderFailure,
    /// `None` when no response arrived, or when the failure came inside a stream.
    pub status: Option<u16>,
    /// One short line, without the key.
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub(super) fn outage(message: &str) -> Self {
        Self { class: ProviderFailure::Outage, status: None, message: one_line(message), retry_after: None }
    }

    pub(super) fn of_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = json.get("error").unwrap_or(&json);
        let text = String::from_utf8_lossy(body);
        let message = message_of(error).unwrap_or(&text);
        Self {
            class: class_of_error(error).unwrap_or_else(|| class_of_status(status)),
            status: Some(status),
            message: one_line(&format!("HTTP {status} {message}")),
            retry_after: retry_after(headers),
        }
    }

    /// The provider had accepted the request, so an unknown code counts as its own fault.
    pub(super) fn of_event(error: &Value) -> Self {
        let outage = Self::outage(message_of(error).unwrap_or("the response failed"));
        let class = match error["code"].as_str() {
            Some(code) if code.starts_with("invalid_") || code.ends_with("_policy") => ProviderFailure::BadRequest,
            _ => outage.class,
        };
        Self { class: class_of_error(error).unwrap_or(class), ..outage }
    }
}

fn message_of(error: &Value) -> Option<&str> {
    error["message"].as_str().or(error.as_str())
}

fn class_of_error(error: &Value) -> Option<ProviderFailure> {
    ["code", "type"].iter().filter_map(|field| error[field].as_str()).find_map(|code| match code {
        "insufficient_quota"
        | "usage_limit_reached"
        | "usage_not_included"
        | "billing_hard_limit_reached"
        | "billing_not_active"
        | "budget_exceeded" => Some(ProviderFailure::Quota),
        "rate_limit_exceeded" | "slow_down" => Some(ProviderFailure::RateLimited),
        "invalid_api_key" | "authentication_error" | "account_deactivated" => Some(ProviderFailure::Auth),
        "model_not_found" | "DeploymentNotFound" => Some(ProviderFailure::ModelNotFound),
        "context_length_exceeded" => Some(ProviderFailure::ContextWindow),
        _ => None,
    })
}

fn class_of_status(status: u16) -> ProviderFailure {
    match status {
        401 | 403 | 407 => ProviderFailure::Auth,
        402 => ProviderFailure::Quota,
        // Like a missing model, a redirect or a missing route means that the settings point at the wrong place.
        300..=399 | 404 | 405 => ProviderFailure::ModelNotFound,
        413 => ProviderFailure::ContextWindow,
        429 => ProviderFailure::RateLimited,
        408 | 409 | 499.. => ProviderFailure::Outage,
        _ => ProviderFailure::BadRequest,
    }
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now()).to_std().ok()?,
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").chars().take(MAX_MESSAGE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use ProviderFailure::*;

    #[test]
    fn the_code_decides_before_the_status_and_the_message_never_does() {
        for (status, body, class) in [
            (429, r#"{"error":{"type":"usage_limit_reached"}}"#, Quota),
            (429, r#"{"error":{"message":"insufficient_quota"}}"#, RateLimited),
            (400, r#"{"error":{"code":"context_length_exceeded"}}"#, ContextWindow),
            (400, r#"{"error":{"code":"model_not_found"}}"#, ModelNotFound),
            (400, r#"{"error":{"code":400,"message":"429"}}"#, BadRequest),
            (402, "", Quota),
            (403, "[]", Auth),
            (404, "<html>", ModelNotFound),
            (408, "", Outage),
            (503, r#"{"error":"busy"}"#, Outage),
        ] {
            assert_eq!(Failure::of_response(status, &HeaderMap::new(), body.as_bytes()).class, class, "{body}");
        }
        for (code, class) in [("server_error", Outage), ("invalid_prompt", BadRequest), ("invalid_api_key", Auth)] {
            assert_eq!(Failure::of_event(&json!({"code": code})).class, class, "{code}");
        }
    }

    #[test]
    fn retry_after_takes_seconds_or_a_date_and_is_bounded() {
        for (text, wait) in [
            ("1.5", Some(Duration::from_millis(1500))),
            ("Fri, 31 Dec 2100 23:59:59 GMT", Some(MAX_RETRY_AFTER)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", None),
            ("-1", None),
            ("NaN", None),
        ] {
            assert_eq!(retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())])), wait, "{text}");
        }
    }

    #[test]
    fn a_message_is_one_short_printable_line() {
        let message = Failure::outage(&"a\r\n\x1bb ".repeat(500)).message;
        assert!(message.starts_with("a b a b") && message.len() == MAX_MESSAGE_CHARS, "{message}");
    }
}
