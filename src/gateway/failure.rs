//! Classes a provider's failure by its status, code and message, with the table in `failures.toml`.

use std::sync::LazyLock;
use std::time::Duration;

use hyper::header::{HeaderMap, RETRY_AFTER};
use serde::Deserialize;
use serde_json::Value;

use super::json::{items, parse};
use super::patterns::Patterns;
use crate::record::ProviderFailure;

/// Only this much of a message is kept and matched. Further on it may quote the agent.
const MAX_MESSAGE_CHARS: usize = 300;
/// A provider that names no longer a wait expects us back, whatever else it says.
const SHORT_WAIT: Duration = Duration::from_secs(120);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const UNEXPLAINED: &str = "the response failed";

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub class: ProviderFailure,
    /// `None` when no response arrived, or when the failure came inside a stream.
    pub status: Option<u16>,
    /// One short line, without the key.
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The provider had the request and said nothing, so it may have been working on it.
    pub is_silence: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    class: ProviderFailure,
    #[serde(default)]
    codes: Patterns,
    #[serde(default)]
    says: Vec<String>,
    #[serde(default)]
    statuses: Vec<u16>,
    #[serde(rename = "source")]
    _source: String,
}

static TABLE: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let mut file: toml::Table = toml::from_str(include_str!("failures.toml")).expect("the table is TOML");
    file.remove("row").and_then(|rows| rows.try_into().ok()).expect("the table has rows")
});

impl Failure {
    pub(super) fn outage(message: &str) -> Self {
        let class = ProviderFailure::Outage;
        let message = one_line(message);
        Self { class, status: None, message, retry_after: None, is_silence: false }
    }

    /// The provider says that the response failed, and no more.
    pub(super) fn unexplained() -> Self {
        Self::outage(UNEXPLAINED)
    }

    pub(super) fn no_output() -> Self {
        Self::outage("the response holds no output")
    }

    pub(super) fn silence(length: Duration) -> Self {
        Self { is_silence: true, ..Self::outage(&format!("the provider was silent for {length:?}")) }
    }

    /// An answer that a filter or a limit ended early. It was billed, and the same conversation would meet it again.
    pub(super) fn cut_short(reason: &str) -> Self {
        Self { class: ProviderFailure::Refused, ..Self::outage(&format!("the answer was cut short: {reason}")) }
    }

    pub(super) fn of_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let json = parse(body);
        let error = error_in(&json);
        let text = String::from_utf8_lossy(body);
        let said = message_of(error).unwrap_or(&text);
        let message = one_line(&format!("HTTP {status} {said} {}", passed_on(error)));
        let named_wait = retry_after(headers);
        let class = match class_of(Some(status), error, &message) {
            ProviderFailure::Quota if named_wait.is_some_and(|wait| wait <= SHORT_WAIT) => ProviderFailure::RateLimited,
            class => class,
        };
        let retry_after = named_wait.or_else(|| wait_in(error, said));
        Self { class, status: Some(status), message, retry_after, is_silence: false }
    }

    /// An error that came after a status of 200.
    pub(super) fn of_event(event: &Value) -> Self {
        let error = error_in(event);
        let outage = Self::outage(message_of(error).or(error["code"].as_str()).unwrap_or(UNEXPLAINED));
        let code = &error["code"];
        let status = code.as_u64().and_then(|code| code.try_into().ok()).or_else(|| code.as_str()?.parse().ok());
        Self { class: class_of(status, error, &outage.message), ..outage }
    }
}

/// Providers wrap their error in one or two objects, in a list, or in nothing.
fn error_in(document: &Value) -> &Value {
    let inner = [&document["error"], &document["detail"], &document[0]].into_iter().find(|inner| inner.is_object());
    inner.map_or(document, error_in)
}

fn message_of(error: &Value) -> Option<&str> {
    ["message", "Message", "error", "detail"].iter().find_map(|key| error[key].as_str()).or(error.as_str())
}

/// What a router's own provider said.
fn passed_on(error: &Value) -> &str {
    error["metadata"]["raw"].as_str().unwrap_or_default()
}

fn codes_of(error: &Value) -> Vec<&str> {
    let places = ["/code", "/type", "/status", "/innererror/code", "/details/error_code", "/metadata/reason"];
    let violations = items(&error["details"]).iter().flat_map(|detail| items(&detail["violations"]));
    let quotas = violations.map(|violation| &violation["quotaId"]);
    places.iter().filter_map(|place| error.pointer(place)).chain(quotas).filter_map(Value::as_str).collect()
}

fn class_of(status: Option<u16>, error: &Value, message: &str) -> ProviderFailure {
    let codes = codes_of(error);
    let message = message.to_lowercase();
    let fits = |row: &&Row| {
        codes.iter().any(|code| row.codes.fit(code))
            || row.says.iter().any(|words| message.contains(words))
            || status.is_some_and(|status| row.statuses.contains(&status))
    };
    let is_about_the_request = match status {
        Some(status) => (400..500).contains(&status),
        None => codes.iter().any(|code| code.starts_with("invalid_")),
    };
    let otherwise = if is_about_the_request { ProviderFailure::BadRequest } else { ProviderFailure::Outage };
    TABLE.iter().find(fits).map_or(otherwise, |row| row.class)
}

/// Gemini names the wait among its details, and others in their message.
fn wait_in(error: &Value, message: &str) -> Option<Duration> {
    let of_details = items(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str());
    let of_message = || ["retry in ", "try again in "].iter().find_map(|words| Some(message.split_once(words)?.1));
    let (seconds, _) = of_details.or_else(of_message)?.split_once('s')?;
    Some(Duration::try_from_secs_f64(seconds.trim().parse().ok()?).ok()?.min(MAX_RETRY_AFTER))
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

    /// What each provider sends, shortened.
    fn samples() -> Vec<(u16, Value, ProviderFailure)> {
        let coded = |code: &str| json!({"error": {"message": "No.", "type": "invalid_request_error", "code": code}});
        let worded = |message: &str| json!({"error": {"message": message, "type": null}});
        let gemini = |quota: &str| {
            let details = json!([{"violations": [{"quotaId": quota}]}, {"retryDelay": "2s"}]);
            json!({"error": {"message": "You exceeded your current quota.", "details": details}})
        };
        vec![
            (429, json!({"error": {"type": "insufficient_quota", "code": null}}), Quota),
            (429, coded("credit_balance_exhausted"), Quota),
            (429, coded("project_spend_limit_exceeded"), Quota),
            (429, coded("organization_usage_limit_exceeded"), Quota),
            (429, json!({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}), Quota),
            (400, worded("Budget has been exceeded! Current cost: 51, Max budget: 50"), Quota),
            (401, json!({"error": {"message": "ExceededBudget: User=a over budget.", "type": "auth_error"}}), Quota),
            (403, worded("Key limit exceeded (total limit)."), Quota),
            (402, worded("Pay first."), Quota),
            (402, worded("Insufficient Balance"), Quota),
            (429, worded("Your team has either used all available credits or reached its monthly limit."), Quota),
            (429, gemini("GenerateRequestsPerDayPerProjectPerModel"), Quota),
            (429, gemini("InputTokensPerModelPerMinute"), RateLimited),
            (429, json!([gemini("InputTokensPerModelPerMinute")]), RateLimited),
            (
                429,
                json!({"error": {"code": "insufficient_quota", "message": "See error-code#token-limit"}}),
                RateLimited,
            ),
            (402, json!({"error": {"metadata": {"reason": "in_flight_budget_exhausted"}}}), RateLimited),
            (429, json!({"message": "Too many tokens, please wait before trying again."}), RateLimited),
            (413, worded("Request too large on tokens per minute (TPM): Limit 6000, Requested 6294"), RateLimited),
            (
                400,
                json!({"code": "Invalid argument", "error": "This model's maximum prompt length is 8"}),
                ContextWindow,
            ),
            (400, json!({"Message": "Input is too long for requested model."}), ContextWindow),
            (400, worded("Please reduce the length of the messages or completion."), ContextWindow),
            (404, worded("No endpoints found that support image input"), Refused),
            (400, worded("API key not valid. Please pass a valid API key."), Auth),
            (400, coded("context_length_exceeded"), ContextWindow),
            (400, json!({"error": {"type": "exceed_context_size_error", "n_ctx": 8192}}), ContextWindow),
            (500, worded("Context size has been exceeded."), ContextWindow),
            (400, json!({"object": "error", "message": "This model's Maximum Context Length is 8"}), ContextWindow),
            (400, worded("The engine prompt length 9 exceeds the max_model_len 8."), ContextWindow),
            (400, worded("litellm.ContextWindowExceededError: too many"), ContextWindow),
            (400, coded("content_filter"), Refused),
            (400, json!({"error": {"innererror": {"code": "ResponsibleAIPolicyViolation"}}}), Refused),
            (400, worded("litellm.ContentPolicyViolationError: AzureException"), Refused),
            (400, coded("misalignment_policy_violation"), Refused),
            (400, coded("invalid_encrypted_content"), Refused),
            (403, worded("That model requires moderation. Your input was flagged."), Refused),
            (401, worded("Who are you?"), Auth),
            (400, json!({"error": {"type": "expired_key"}}), Auth),
            (404, coded("DeploymentNotFound"), ModelNotFound),
            (400, json!({"detail": {"error": "/responses: Invalid model name passed in model=x."}}), ModelNotFound),
            (400, worded("x/y is not a valid model ID"), ModelNotFound),
            (429, worded("Slow down, or ask for a quota increase."), RateLimited),
            (400, coded("unsupported_parameter"), BadRequest),
            (403, json!({"message": "Forbidden"}), BadRequest),
            (400, worded(&format!("Invalid input: {} budget has been exceeded", "x".repeat(300))), BadRequest),
            (408, worded("Too slow."), Outage),
            (503, json!({"error": "busy"}), Outage),
        ]
    }

    #[test]
    fn a_failure_has_one_class_whether_it_comes_with_its_status_or_after_a_200() {
        for (status, mut body, class) in samples() {
            let failure = Failure::of_response(status, &HeaderMap::new(), body.to_string().as_bytes());
            assert_eq!(failure.class, class, "{status} {body}");
            if body["error"].is_object() && body["error"]["code"].is_null() {
                for code in [json!(status), json!(status.to_string())] {
                    body["error"]["code"] = code;
                    assert_eq!(Failure::of_event(&body).class, class, "{body}");
                }
            }
        }
        for (code, class) in [("server_error", Outage), ("invalid_prompt", Refused), ("invalid_value", BadRequest)] {
            assert_eq!(Failure::of_event(&json!({"code": code})).class, class, "{code}");
        }
    }

    #[test]
    fn a_page_is_classed_by_its_status_alone() {
        let class = |status| Failure::of_response(status, &HeaderMap::new(), b"<html>No.</html>").class;
        assert_eq!(
            [307, 403, 404, 413, 429].map(class),
            [ModelNotFound, BadRequest, ModelNotFound, ContextWindow, RateLimited]
        );
        assert!((500..600).all(|status| class(status) == Outage));
    }

    #[test]
    fn every_entry_of_the_table_can_decide() {
        for row in TABLE.iter() {
            let class = |status, error: Value| class_of(status, &error, message_of(&error).unwrap_or_default());
            let by_code = row.codes.0.iter().map(|code| class(Some(400), json!({"code": code.replace('*', "any")})));
            let by_words = row.says.iter().map(|words| class(Some(400), json!({"message": words.to_uppercase()})));
            let by_status = row.statuses.iter().map(|&status| class(Some(status), json!({})));
            assert!(by_code.chain(by_words).chain(by_status).all(|class| class == row.class), "{}", row._source);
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
    fn a_wait_is_read_wherever_it_is_named_and_a_short_one_shows_that_the_money_is_not_spent() {
        let failure = |header: &str, error: Value| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, header.parse().unwrap())]);
            let failure = Failure::of_response(402, &headers, json!({"error": error}).to_string().as_bytes());
            (failure.class, failure.retry_after.map(|wait| wait.as_secs_f64()))
        };
        assert_eq!(failure("7", json!({})), (RateLimited, Some(7.0)));
        assert_eq!(failure("7000", json!({})), (Quota, Some(7000.0)));
        assert_eq!(failure("", json!({"details": [{"retryDelay": "2s"}]})).1, Some(2.0));
        assert_eq!(failure("", json!({"message": "Please try again in 4.5s. Or pay."})).1, Some(4.5));
        assert_eq!(failure("", json!({"message": "Please try again in 250ms."})).1, None);
    }

    #[test]
    fn a_routers_failure_is_classed_by_what_its_provider_said() {
        let error = json!({"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}});
        let body = json!({"error": error}).to_string();
        assert_eq!(Failure::of_response(400, &HeaderMap::new(), body.as_bytes()).class, ContextWindow);
    }

    #[test]
    fn a_message_is_one_short_printable_line() {
        let message = Failure::outage(&"a\r\n\x1bb ".repeat(500)).message;
        assert!(message.starts_with("a b a b") && message.len() == MAX_MESSAGE_CHARS, "{message}");
    }
}
