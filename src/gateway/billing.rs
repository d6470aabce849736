//! What a request costs: by its reported usage, or else by an estimate from its size.

use crate::config::Price;
use crate::record::{Spend, Unmetered, Usage};

/// About right for English and code.
const BYTES_PER_TOKEN: usize = 4;

/// What has passed between the gateway and the provider for one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub request_bytes: usize,
    pub output_bytes: usize,
}

pub fn reported(usage: Usage, price: Option<&Price>) -> Spend {
    Spend { usage, cost_usd: price.map(|price| price.of(usage)), ..Spend::default() }
}

/// No input is taken to be cached, so that a cap errs on the safe side.
pub fn estimated(size: Size, price: Option<&Price>) -> Spend {
    let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
    let usage = Usage {
        input_tokens: tokens(size.request_bytes),
        output_tokens: tokens(size.output_bytes),
        ..Usage::default()
    };
    let estimated_cost_usd = price.map(|price| price.of(usage));
    Spend {
        unmetered: Unmetered { requests: 1, estimated_tokens: usage.total(), estimated_cost_usd },
        ..Spend::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_input_token_has_one_price() {
        let usage = Usage {
            input_tokens: 111,
            cached_tokens: 10,
            cache_write_tokens: 100,
            output_tokens: 2,
            reasoning_tokens: 1,
        };
        let cost = |cache_write| {
            reported(usage, Some(&Price { input: 2e6, cached_input: 1e6, cache_write, output: 1e9 })).cost_usd
        };
        assert_eq!([cost(Some(3e6)), cost(None)], [Some(2312.0), Some(2212.0)]);
    }
}
