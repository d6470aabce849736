//! What must be said beside a figure in dollars.

use super::format;
use crate::record::{CostBasis, Unmetered};

/// Such as `from the job's prices; 1.2M tokens have no price`. `None` if no model was paid.
pub fn basis(basis: &CostBasis) -> Option<String> {
    let mut parts = Vec::new();
    if !basis.sources.is_empty() {
        let sources = Vec::from_iter(basis.sources.iter().map(|source| source.words()));
        parts.push(format!("from {}", sources.join(" and ")));
    }
    if basis.lacks_tiers {
        parts.push("without the price's tiers where only totals were recorded".to_owned());
    }
    if basis.unpriced_tokens > 0 {
        let tokens = format::tokens(basis.unpriced_tokens);
        parts.push(format!("{tokens} tokens have no price, which `lhtb_docker.prices` can give"));
    }
    Some(parts.join("; ")).filter(|words| !words.is_empty())
}

/// Such as `3 requests, estimated at 40.0k tokens and $0.12`.
pub fn unmetered(Unmetered { requests, estimated_tokens, estimated_cost_usd }: Unmetered) -> Option<String> {
    let cost = estimated_cost_usd.map(|cost| format!(" and {}", format::cost(Some(cost)))).unwrap_or_default();
    let count = format::count(requests as usize, "request");
    let tokens = format::tokens(estimated_tokens);
    (requests > 0).then(|| format!("{count}, estimated at {tokens} tokens{cost}"))
}

/// Both, for a line below a table.
pub fn footnote(cost_basis: &CostBasis, not_metered: Unmetered) -> Option<String> {
    let left_out = unmetered(not_metered).map(|words| format!("unmetered and left out: {words}"));
    let parts = Vec::from_iter(basis(cost_basis).into_iter().chain(left_out));
    Some(parts.join("; ")).filter(|words| !words.is_empty())
}
