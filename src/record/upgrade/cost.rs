//! The cost of a trial that kept only its totals, and had its dollars worked out as it ran.

use crate::config::{Price, Rates};
use crate::record::{ModelRequest, Spend};

/// Whether `spend` was booked at `price`, which was then four rates, with writes to the cache as plain input by default.
pub fn was_booked_at(spend: Spend, price: &Price) -> bool {
    let rates = price.rates;
    let then = Price::from(Rates { cache_write: rates.cache_write.or(Some(rates.input)), ..rates });
    let usd = then.of(&ModelRequest { metering: spend.usage.into(), ..ModelRequest::default() });
    spend.cost_usd.is_some_and(|booked| (booked - usd).abs() <= usd * 1e-9)
}
