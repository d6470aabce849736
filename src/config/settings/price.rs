//! Reads a model's price.

use crate::config::{Price, Rates, Tier};
use crate::error::Result;
use crate::syntax::{Field, Table};

const RATES: [&str; 7] =
    ["input", "cached_input", "output", "cache_write", "long_cache_write", "reasoning", "explicit_cached_input"];

pub(super) fn price(field: &Field) -> Result<Price> {
    let table = field.table(&[&RATES[..], &["tiers", "multipliers"]].concat())?;
    let multipliers = table.get("multipliers", |names| names.map(|factor| factor.within(0.0..=1000.0)))?;
    let multipliers = multipliers.into_iter().flatten().map(|(name, factor)| (name.to_lowercase(), factor));
    Ok(Price { rates: rates(&table)?, tiers: table.list("tiers", tier)?, multipliers: multipliers.collect() })
}

fn tier(field: &Field) -> Result<Tier> {
    let table = field.table(&[&RATES[..], &["above_input_tokens", "service_tier"]].concat())?;
    let above_input_tokens = table.get("above_input_tokens", |tokens| tokens.whole(0..=1_000_000_000))?.unwrap_or(0);
    let service_tier = table.get("service_tier", Field::word)?.map(|name| name.trim().to_lowercase());
    if above_input_tokens == 0 && service_tier.is_none() {
        return Err(field.error("has no condition").hint("give it `above_input_tokens`, `service_tier` or both"));
    }
    Ok(Tier { above_input_tokens, service_tier, hours_of_week: Vec::new(), rates: rates(&table)? })
}

fn rates(table: &Table) -> Result<Rates> {
    let dollars = |field: &Field| field.within(0.0..=1e9);
    Ok(Rates {
        input: table.require("input", dollars)?,
        cached_input: table.require("cached_input", dollars)?,
        output: table.require("output", dollars)?,
        cache_write: table.get("cache_write", dollars)?,
        long_cache_write: table.get("long_cache_write", dollars)?,
        reasoning: table.get("reasoning", dollars)?,
        explicit_cached_input: table.get("explicit_cached_input", dollars)?,
    })
}
