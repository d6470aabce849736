//! What a model charges, and what one request comes to at that price.

use std::collections::BTreeMap;

use chrono::{Datelike, Timelike};
use serde::{Deserialize, Serialize};

use crate::record::ModelRequest;

/// What Anthropic and OpenAI ask for a write to the cache, over other input.
const CACHE_WRITE_FACTOR: f64 = 1.25;
const LONG_CACHE_WRITE_FACTOR: f64 = 2.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    #[serde(flatten)]
    pub rates: Rates,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<Tier>,
    /// By a speed or a region.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub multipliers: BTreeMap<String, f64>,
}

/// US dollars per million tokens. The built-in table lists them in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: f64,
    pub cached_input: f64,
    pub output: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_cache_write: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explicit_cached_input: Option<f64>,
}

/// Other rates, for all the tokens of a request that meets every condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    #[serde(default)]
    pub above_input_tokens: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_tier: Option<String>,
    /// The start and the end of each span, in hours from Monday 00:00 UTC. With none, it holds at all times.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hours_of_week: Vec<[u32; 2]>,
    #[serde(flatten)]
    pub rates: Rates,
}

impl Price {
    pub fn of(&self, request: &ModelRequest) -> f64 {
        let tiers = self.tiers.iter().filter(|tier| tier.applies_to(request));
        let narrowest =
            tiers.max_by_key(|it| (!it.hours_of_week.is_empty(), it.service_tier.is_some(), it.above_input_tokens));
        let metering = &request.metering;
        let region = metering.region.as_deref().or(region_of(&request.host));
        let names = [metering.speed.as_deref(), region].into_iter().flatten();
        let multiplier: f64 = names.filter_map(|name| self.multipliers.get(name)).product();
        narrowest.map_or(&self.rates, |tier| &tier.rates).of(request) * multiplier
    }

    /// Without the tiers, which depend on what each request was like.
    pub fn flat(&self) -> Self {
        self.rates.into()
    }

    /// The most that a million tokens can cost.
    pub fn highest_rate(&self) -> f64 {
        let of_tiers = self.tiers.iter().map(|tier| tier.rates.highest());
        let multiplier: f64 = self.multipliers.values().map(|it| it.max(1.0)).product();
        of_tiers.fold(self.rates.highest(), f64::max) * multiplier
    }
}

impl From<Rates> for Price {
    fn from(rates: Rates) -> Self {
        Self { rates, ..Self::default() }
    }
}

impl Rates {
    /// Each token has one rate: the cache's are part of the input, and reasoning is part of the output.
    fn of(&self, request: &ModelRequest) -> f64 {
        let metering = &request.metering;
        let usage = metering.usage;
        let long_writes = metering.long_cache_write_tokens.min(usage.cache_write_tokens);
        let reasoning = usage.reasoning_tokens.min(usage.output_tokens);
        let plain = usage.input_tokens.saturating_sub(usage.cached_tokens).saturating_sub(usage.cache_write_tokens);
        let cached_input = self.explicit_cached_input.filter(|_| metering.explicit_cache).unwrap_or(self.cached_input);
        let parts = [
            (plain, self.input),
            (usage.cached_tokens, cached_input),
            (usage.cache_write_tokens - long_writes, self.short_write()),
            (long_writes, self.long_write()),
            (usage.output_tokens - reasoning, self.output),
            (reasoning, self.reasoning.unwrap_or(self.output)),
        ];
        parts.iter().map(|&(tokens, per_million)| tokens as f64 * per_million).sum::<f64>() / 1e6
    }

    fn short_write(&self) -> f64 {
        self.cache_write.unwrap_or(self.input * CACHE_WRITE_FACTOR)
    }

    fn long_write(&self) -> f64 {
        self.long_cache_write.unwrap_or(self.short_write().max(self.input * LONG_CACHE_WRITE_FACTOR))
    }

    fn highest(&self) -> f64 {
        let optional = self.reasoning.into_iter().chain(self.explicit_cached_input);
        optional
            .chain([self.cached_input, self.short_write(), self.long_write(), self.output])
            .fold(self.input, f64::max)
    }
}

impl Tier {
    fn applies_to(&self, request: &ModelRequest) -> bool {
        let served = request.metering.service_tier.as_deref();
        // OpenAI has two names for one tier.
        let is_served = |name: &str| served == Some(name) || (served == Some("fast") && name == "priority");
        let hour = request.at.weekday().num_days_from_monday() * 24 + request.at.hour();
        let is_within = |&[start, end]: &[u32; 2]| (start..end).contains(&hour);
        request.metering.usage.input_tokens > self.above_input_tokens
            && self.service_tier.as_deref().is_none_or(is_served)
            && (self.hours_of_week.is_empty() || self.hours_of_week.iter().any(is_within))
    }
}

/// OpenAI's answers do not name their region.
fn region_of(host: &str) -> Option<&str> {
    let region = host.strip_suffix(".api.openai.com")?;
    Some(if region == "gov" { "fedramp" } else { region })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::{Metering, Usage};

    fn request(metering: Metering) -> ModelRequest {
        ModelRequest { metering, ..ModelRequest::default() }
    }

    #[test]
    fn each_token_has_one_rate_and_a_write_to_the_cache_costs_more_than_input_by_default() {
        let usage = Usage {
            input_tokens: 1111,
            cached_tokens: 10,
            cache_write_tokens: 1100,
            output_tokens: 3,
            reasoning_tokens: 1,
        };
        let request = request(Metering { usage, long_cache_write_tokens: 1000, ..Metering::default() });
        let rates = Rates { input: 4e6, cached_input: 1e6, output: 1e11, ..Rates::default() };
        assert_eq!(rates.of(&request), 4.0 + 10.0 + 500.0 + 8000.0 + 300_000.0);
        let stated = Rates { cache_write: Some(6e6), long_cache_write: Some(7e6), reasoning: Some(5e11), ..rates };
        assert_eq!(stated.of(&request), 4.0 + 10.0 + 600.0 + 7000.0 + 700_000.0);
    }

    #[test]
    fn the_narrowest_tier_holds_in_whatever_order_they_are_listed() {
        let tier = |above: u64, service_tier: Option<&str>, input: f64| {
            json!({
                "above_input_tokens": above, "service_tier": service_tier,
                "input": input * 1e6, "cached_input": 0, "output": 0,
            })
        };
        let mut tiers = [
            tier(10, None, 2.0),
            tier(100, None, 3.0),
            tier(0, Some("priority"), 4.0),
            tier(10, Some("priority"), 5.0),
        ];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..20 {
            random.shuffle(&mut tiers);
            let price = json!({"input": 1e6, "cached_input": 0, "output": 0, "tiers": tiers});
            let price: Price = serde_json::from_value(price).unwrap();
            for (input_tokens, served, rate) in [
                (10, "default", 1.0),
                (11, "default", 2.0),
                (101, "flex", 3.0),
                (10, "priority", 4.0),
                (101, "fast", 5.0),
            ] {
                let usage = Usage { input_tokens, ..Usage::default() };
                let request = request(Metering { usage, service_tier: Some(served.into()), ..Metering::default() });
                assert_eq!(price.of(&request), rate * input_tokens as f64, "{input_tokens} {served}");
            }
            assert_eq!(price.highest_rate(), 10e6);
        }
    }
}
