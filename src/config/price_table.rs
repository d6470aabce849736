//! The built-in prices in `price_table.txt`, and which of them a model's name means.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;

use super::price::{Price, Rates, Tier};

const TEXT: &str = include_str!("price_table.txt");

/// The end of a host's name, and its provider.
const HOSTS: [(&str, &str); 17] = [
    ("api.openai.com", "openai"),
    ("api.anthropic.com", "anthropic"),
    ("openai.azure.com", "azure"),
    ("cognitiveservices.azure.com", "azure"),
    ("services.ai.azure.com", "azure_ai"),
    ("openrouter.ai", "openrouter"),
    ("generativelanguage.googleapis.com", "gemini"),
    ("api.x.ai", "xai"),
    ("api.deepseek.com", "deepseek"),
    ("api.groq.com", "groq"),
    ("api.cerebras.ai", "cerebras"),
    ("api.moonshot.ai", "moonshot"),
    ("api.minimax.io", "minimax"),
    ("dashscope.aliyuncs.com", "dashscope"),
    ("dashscope-intl.aliyuncs.com", "dashscope"),
    ("amazonaws.com", "bedrock"),
    ("api.aws", "bedrock_mantle"),
];

/// Nobody else serves models under their names, so the name is enough behind a proxy. Open weights could run anywhere.
const KNOWN_BY_NAME: [&str; 5] = ["openai", "anthropic", "gemini", "xai", "bedrock"];
/// The routes to a user's own server.
const OWN_SERVERS: [&str; 5] = ["hosted_vllm", "ollama", "ollama_chat", "lm_studio", "llamafile"];
/// Their answers say what was billed.
const REPORT_COSTS: [&str; 2] = ["openrouter", "xai"];

#[derive(Deserialize)]
struct StoredPrice(Rates, Vec<StoredTier>, BTreeMap<String, f64>);

#[derive(Deserialize)]
struct StoredTier(u64, Option<String>, Vec<[u32; 2]>, Rates);

pub struct Row {
    /// With its provider.
    pub name: &'static str,
    text: &'static str,
    price: OnceLock<Price>,
}

/// By the provider, then by the model in lower case.
static ROWS: LazyLock<HashMap<&str, HashMap<String, Row>>> = LazyLock::new(|| {
    let mut rows = HashMap::<_, HashMap<_, _>>::new();
    for (text, names) in lines().filter_map(|line| line.split_once('\t')) {
        for name in names.split(' ') {
            let (provider, model) = name.split_once('/').expect("a name has its provider");
            rows.entry(provider).or_default().insert(model.to_lowercase(), Row { name, text, price: OnceLock::new() });
        }
    }
    rows
});

fn lines() -> impl Iterator<Item = &'static str> {
    TEXT.lines().filter(|line| !line.starts_with('#'))
}

/// Such as `LiteLLM 1.2.3 of 2026-01-31`.
pub fn source() -> &'static str {
    lines().next().expect("the table names its source")
}

impl Row {
    pub fn price(&self) -> &Price {
        self.price.get_or_init(|| {
            let StoredPrice(rates, tiers, multipliers) = serde_json::from_str(self.text).expect("a price is JSON");
            let tier = |StoredTier(above_input_tokens, service_tier, hours_of_week, rates)| Tier {
                above_input_tokens,
                service_tier,
                hours_of_week,
                rates,
            };
            Price { rates, tiers: tiers.into_iter().map(tier).collect(), multipliers }
        })
    }
}

/// `asked` is an arm's model, with any route. The host says best who bills, then the route, then the name alone.
/// The name in the answer serves where the one that was asked for is a deployment's or an alias.
pub fn find(asked: &str, host: &str, answered: Option<&str>) -> Option<&'static Row> {
    let names = Vec::from_iter([Some(asked), answered].into_iter().flatten().map(str::to_lowercase));
    let route = route_of(&names[0]);
    if route.is_some_and(|route| OWN_SERVERS.contains(&route)) {
        return None;
    }
    let of_host = provider_at(host);
    // Azure serves OpenAI's models at the hosts of its others, too.
    let sibling = (of_host == Some("azure_ai")).then_some("azure");
    let providers = [of_host, sibling, route].into_iter().flatten().chain(KNOWN_BY_NAME);
    let region = aws_region(host);
    providers.filter_map(|provider| ROWS.get(provider)).find_map(|models| {
        let regional = |name: &str| models.get(&format!("{}/{name}", region?));
        names.iter().flat_map(|name| endings(name)).find_map(|name| regional(name).or_else(|| models.get(name)))
    })
}

pub fn reports_costs(asked: &str, host: &str) -> bool {
    provider_at(host).or(route_of(asked)).is_some_and(|provider| REPORT_COSTS.contains(&provider))
}

fn route_of(name: &str) -> Option<&str> {
    name.split_once('/').map(|(route, _)| route)
}

fn provider_at(host: &str) -> Option<&'static str> {
    let is_at = |domain: &str| host.strip_suffix(domain).is_some_and(|start| start.is_empty() || start.ends_with('.'));
    let provider = HOSTS.into_iter().find(|(domain, _)| is_at(domain))?.1;
    // Anybody can rent a host of Amazon's.
    if provider.starts_with("bedrock") && aws_region(host).is_none() {
        return None;
    }
    Some(provider)
}

fn aws_region(host: &str) -> Option<&str> {
    host.strip_prefix("bedrock-")?.split('.').nth(1)
}

/// The name, and what follows each of its slashes.
fn endings(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| name.split_once('/').map(|(_, rest)| rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_a_price_and_is_found_by_its_own_name() {
        let rows = Vec::from_iter(ROWS.values().flat_map(HashMap::values));
        assert!(rows.len() > 1000);
        for row in rows {
            assert!(row.price().highest_rate() < 1e4, "{}", row.name);
            assert_eq!(find(row.name, "proxy.example", None).map(|found| found.name), Some(row.name));
        }
    }

    #[test]
    fn the_table_is_that_of_the_pinned_litellm() {
        let version = source().split(' ').nth(1).unwrap();
        assert!(include_str!("../fetch/wheels.txt").contains(&format!("\nlitellm-{version}-")));
    }

    #[test]
    fn the_host_says_who_bills_and_open_weights_have_no_price_by_name_alone() {
        for (asked, host, answered, row) in [
            ("gpt-5.6-sol", "proxy.example", None, Some("openai/gpt-5.6-sol")),
            ("litellm_proxy/Claude-Opus-5", "proxy.example", None, Some("anthropic/claude-opus-5")),
            ("openrouter/anthropic/claude-opus-5", "openrouter.ai", None, Some("anthropic/claude-opus-5")),
            ("openai/grok-4.5", "proxy.example", None, Some("xai/grok-4.5")),
            ("openai/gpt-5.6-sol", "mine.openai.azure.com", None, Some("azure/gpt-5.6-sol")),
            ("azure/my-deployment", "proxy.example", Some("gpt-5.6-sol"), Some("azure/gpt-5.6-sol")),
            ("azure/my-deployment", "proxy.example", None, None),
            ("openai/gpt-oss-120b", "api.groq.com", None, Some("groq/openai/gpt-oss-120b")),
            ("openai/gpt-oss-120b", "api.groq.com.example", None, None),
            ("openai/deepseek-v4-pro", "api.deepseek.com", None, Some("deepseek/deepseek-v4-pro")),
            ("openai/deepseek-v4-pro", "localhost", None, None),
            ("hosted_vllm/gpt-5.6-sol", "localhost", None, None),
            ("openai/zai.glm-5", "bedrock-runtime.us-west-2.amazonaws.com", None, Some("bedrock/us-west-2/zai.glm-5")),
        ] {
            assert_eq!(find(asked, host, answered).map(|row| row.name), row, "{asked} at {host}");
        }
    }
}
