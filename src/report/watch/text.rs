//! Figures in a few columns.

use crate::record::Spend;
use crate::report::format::cost;
pub use crate::report::format::{count, printable, words};

pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn tokens(count: u64) -> String {
    scaled(count, 1000.0, ["", "k", "M", "B"])
}

/// The end of a list of figures; empty when no model was called.
pub fn spend(spend: Spend) -> String {
    let mut words = String::new();
    if spend.usage.total() > 0 {
        words += &format!(", {} tokens", tokens(spend.usage.total()));
    }
    if spend.cost_usd.is_some() {
        words += &format!(", {}", cost(spend.cost_usd));
    }
    if spend.unmetered.requests > 0 {
        words += &format!(", {} unmetered", spend.unmetered.requests);
    }
    words
}

/// The end of a list of figures.
pub fn time_left(seconds: Option<f64>) -> String {
    seconds.map(|seconds| format!(", about {} left", duration(seconds))).unwrap_or_default()
}

pub fn bytes(count: u64) -> String {
    scaled(count, 1024.0, ["B", "K", "M", "G"])
}

fn scaled(count: u64, base: f64, units: [&str; 4]) -> String {
    let mut value = count as f64;
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= base;
        unit += 1;
    }
    let decimals = usize::from(unit > 0 && value < 99.95);
    format!("{value:.decimals$}{}", units[unit])
}

/// Never rounds up to the full reward.
pub fn reward(value: f64) -> String {
    format!("{:.3}", if value < 1.0 { value.min(0.999) } else { value })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        assert_eq!([-3.0, 59.9, 61.0, 5400.0].map(duration), ["0s", "59s", "1m01s", "1h30m"]);
        assert_eq!([0, 999, 1000, 99_990, 999_999].map(tokens), ["0", "999", "1.0k", "100k", "1.0M"]);
        assert_eq!([300 << 20, 3 << 29].map(bytes), ["300M", "1.5G"]);
        assert_eq!([0.25, 0.9999, 1.0].map(reward), ["0.250", "0.999", "1.000"]);
    }
}
