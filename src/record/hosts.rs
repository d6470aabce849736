//! The hosts that a trial asked an allowlist's proxy for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Further hosts that are refused count under `OTHERS`.
const MAX_HOSTS: usize = 1000;
const OTHERS: &str = "(others)";

/// By the host's name or address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Hosts(pub BTreeMap<String, Requests>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub allowed: u64,
    pub refused: u64,
}

impl Hosts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, host: &str, more: Requests) {
        // A wildcard allows endless names too, but those say more about a score, so they get room of their own.
        let room = if more.allowed > 0 { 2 * MAX_HOSTS } else { MAX_HOSTS };
        let fits = self.0.len() < room || self.0.contains_key(host);
        let counts = self.0.entry(if fits { host } else { OTHERS }.to_owned()).or_default();
        counts.allowed += more.allowed;
        counts.refused += more.refused;
    }

    pub fn add_all(&mut self, more: Self) {
        for (host, requests) in more.0 {
            self.add(&host, requests);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_refused_names_is_bounded_counted_and_hides_no_allowed_one() {
        let mut hosts = Hosts::default();
        (0..5000).for_each(|number| hosts.add(&format!("{number}.test"), Requests { allowed: 0, refused: 1 }));
        hosts.add("allowed.test", Requests { allowed: 1, refused: 0 });
        assert_eq!((hosts.0.len(), hosts.0[OTHERS].refused, hosts.0["allowed.test"].allowed), (1002, 4000, 1));
    }
}
