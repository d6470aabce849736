//! Reads what providers say of a request's tokens, tier and cost.

use hyper::header::HeaderMap;
use serde_json::Value;

use crate::record::{Metering, Usage};

/// xAI's unit.
const TICKS_PER_DOLLAR: f64 = 1e10;

/// How an answer names its model and its tier. A stream may say so in any of its events.
#[derive(Default)]
pub struct Heading {
    pub model: Option<String>,
    service_tier: Option<String>,
}

/// The words by which one of OpenAI's formats names the counts.
pub struct Names {
    pub input: &'static str,
    pub input_details: &'static str,
    pub output: &'static str,
    pub output_details: &'static str,
}

impl Heading {
    pub fn note(&mut self, answer: &Value) {
        let model = answer["model"].as_str().filter(|name| !name.is_empty());
        self.model = model.map(|name| format!("{name:.200}")).or(self.model.take());
        self.service_tier = word(&answer["service_tier"]).or(self.service_tier.take());
    }

    /// `counts` is the answer's `usage`, which `usage` was read from.
    pub fn metering(&self, counts: &Value, usage: Usage) -> Metering {
        Metering {
            model: self.model.clone(),
            service_tier: word(&counts["service_tier"]).or(self.service_tier.clone()),
            speed: word(&counts["speed"]),
            region: word(&counts["inference_geo"]),
            reported_cost_usd: reported_cost(counts),
            ..usage.into()
        }
    }

    /// For Chat Completions and Responses. No request is free of input, so a count of 0 was not reported.
    pub fn openai_metering(&self, counts: &Value, names: &Names) -> Option<Metering> {
        let details = &counts[names.input_details];
        let total = counts["total_tokens"].as_u64();
        let mut usage = Usage {
            input_tokens: counts[names.input].as_u64().filter(|&tokens| tokens > 0)?,
            cached_tokens: first_count(&[
                &details["cached_tokens"],
                &counts["prompt_cache_hit_tokens"],
                &counts["cache_read_input_tokens"],
                &counts["cached_tokens"],
            ]),
            cache_write_tokens: first_count(&[
                &details["cache_write_tokens"],
                &details["cache_creation_tokens"],
                &details["cache_creation_input_tokens"],
                &counts["cache_creation_input_tokens"],
            ]),
            // Gemini leaves it out when all the output was reasoning.
            output_tokens: counts[names.output].as_u64().or(total.and(Some(0)))?,
            reasoning_tokens: first_count(&[
                &counts[names.output_details]["reasoning_tokens"],
                &counts["reasoning_tokens"],
            ]),
        };
        add_what_was_counted_apart(&mut usage, total);
        let long_cache_write_tokens = first_count(&[
            &details["cache_write_tokens_details"]["ttl_12h_tokens"],
            &details["cache_creation_token_details"]["ephemeral_12h_input_tokens"],
            &details["cache_creation_token_details"]["ephemeral_1h_input_tokens"],
            &details["cache_creation"]["ephemeral_1h_input_tokens"],
            &counts["cache_creation"]["ephemeral_1h_input_tokens"],
        ]);
        let explicit_cache = details["cache_type"] == "ephemeral";
        Some(Metering { long_cache_write_tokens, explicit_cache, ..self.metering(counts, usage) })
    }
}

/// xAI and Gemini leave reasoning out of the output, and some proxies the cache out of the input. The total has all.
fn add_what_was_counted_apart(usage: &mut Usage, total: Option<u64>) {
    let reasoning = usage.reasoning_tokens;
    let of_cache = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
    let mut apart = match total {
        Some(total) => total.saturating_sub(usage.total()),
        None if reasoning > usage.output_tokens => reasoning,
        None => 0,
    };
    let total_has_cache = apart != reasoning && [of_cache, of_cache.saturating_add(reasoning)].contains(&apart);
    if total_has_cache || of_cache > usage.input_tokens {
        usage.input_tokens = usage.input_tokens.saturating_add(of_cache);
        apart = apart.saturating_sub(of_cache);
    }
    usage.output_tokens = usage.output_tokens.saturating_add(apart);
    usage.reasoning_tokens = reasoning.max(apart);
}

fn reported_cost(counts: &Value) -> Option<f64> {
    let dollars = |figure: &Value| figure.as_f64().filter(|usd| *usd >= 0.0);
    if let Some(ticks) = dollars(&counts["cost_in_usd_ticks"]) {
        return Some(ticks / TICKS_PER_DOLLAR);
    }
    let cost = dollars(&counts["cost"]).or(dollars(&counts["cost"]["total_cost"]))?;
    // With the user's own key behind it, OpenRouter's cost is only its fee.
    let upstream =
        if counts["is_byok"] == true { dollars(&counts["cost_details"]["upstream_inference_cost"]) } else { None };
    Some(cost + upstream.unwrap_or_default())
}

/// LiteLLM's proxy says 0 where it knows no price, and before a stream.
pub fn cost_in_headers(headers: &HeaderMap) -> Option<f64> {
    let usd: f64 = headers.get("x-litellm-response-cost")?.to_str().ok()?.parse().ok()?;
    Some(usd).filter(|usd| usd.is_finite() && *usd > 0.0)
}

fn first_count(places: &[&Value]) -> u64 {
    places.iter().filter_map(|place| place.as_u64()).find(|&tokens| tokens > 0).unwrap_or(0)
}

fn word(value: &Value) -> Option<String> {
    value.as_str().map(|word| format!("{word:.40}").to_lowercase())
}
