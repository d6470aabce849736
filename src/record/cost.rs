//! What a trial has cost, worked out from its requests at the prices that hold now.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::upgrade::was_booked_at;
use super::{Metering, ModelRequest, Spend, Time, TrialDir, TrialRecord, Usage};
use crate::config::{Charge, PriceSource, Pricing, host_of};
use crate::error::Result;

const FILE: &str = "requests.jsonl";

#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub spend: Spend,
    pub basis: CostBasis,
}

/// What a figure in dollars rests on.
#[derive(Clone, Debug, Default)]
pub struct CostBasis {
    pub sources: BTreeSet<PriceSource>,
    /// Reported tokens that have no price, and which the dollars leave out.
    pub unpriced_tokens: u64,
    /// Some tokens are known only as a total, so the tiers that their price has could not be applied.
    pub lacks_tiers: bool,
}

impl CostBasis {
    pub fn source_names(&self) -> BTreeSet<&'static str> {
        self.sources.iter().map(|source| source.name()).collect()
    }

    pub fn add(&mut self, other: &Self) {
        self.sources.extend(&other.sources);
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(other.unpriced_tokens);
        self.lacks_tiers |= other.lacks_tiers;
    }
}

impl Cost {
    /// With the dollars that `spend` has.
    pub(super) fn as_booked(spend: Spend, source: PriceSource) -> Self {
        let mut cost = Self::default();
        cost.add(Charge { spend, source: spend.cost_usd.map(|_| source) });
        cost
    }

    fn add(&mut self, Charge { spend, source }: Charge) {
        self.spend += spend;
        self.basis.sources.extend(source);
        if source.is_none() {
            self.basis.unpriced_tokens = self.basis.unpriced_tokens.saturating_add(spend.usage.total());
        }
    }

    /// Adds tokens that the record has and no request accounts for: an older release's, or those in flight at a crash.
    fn add_totals(&mut self, rest: Spend, record: &TrialRecord, pricing: &Pricing) {
        let provider = record.providers.first_key_value();
        let host = provider.map(|(address, _)| host_of(address)).unwrap_or_default();
        let model = provider.and_then(|(_, models)| models.first());
        let total = |usage: Usage, unmetered: bool| ModelRequest {
            at: record.started_at,
            host: host.clone(),
            metering: Metering { model: model.cloned(), ..usage.into() },
            unmetered,
        };
        if rest.usage.total() > 0 {
            self.add(pricing.charge_total(&total(rest.usage, false)));
            let price = pricing.price(&host, model.map(String::as_str));
            self.basis.lacks_tiers |= price.is_some_and(|(price, _)| *price != price.flat());
        }
        if rest.unmetered.requests > 0 {
            // Nearly all of such an estimate is input.
            let usage = Usage { input_tokens: rest.unmetered.estimated_tokens, ..Usage::default() };
            let mut charge = pricing.charge_total(&total(usage, true));
            charge.spend.unmetered.requests = rest.unmetered.requests;
            self.add(charge);
        }
    }
}

impl TrialDir {
    pub fn requests_path(&self) -> PathBuf {
        self.0.join(FILE)
    }

    /// Those of the attempts that an amendment has moved aside too.
    fn requests(&self, record: &TrialRecord) -> impl Iterator<Item = ModelRequest> {
        let logs = record.earlier_folders().map(|folder| self.0.join(folder).join(FILE)).chain([self.requests_path()]);
        BTreeSet::from_iter(logs).into_iter().flat_map(|log| ModelRequest::read_all(&log))
    }

    /// Of all the attempts.
    pub fn cost(&self, record: &TrialRecord, pricing: &Pricing) -> Cost {
        let booked = record.total_spend();
        let mut cost = Cost::default();
        for request in self.requests(record) {
            cost.add(pricing.charge(&request));
        }
        if cost.spend == Spend::default() && booked.cost_usd.is_some() {
            match &pricing.of_job {
                None => return Cost::as_booked(booked, PriceSource::Result),
                Some(price) if was_booked_at(booked, price) => return Cost::as_booked(booked, PriceSource::Job),
                Some(_) => {}
            }
        }
        cost.add_totals(booked.since(cost.spend), record, pricing);
        cost
    }

    /// What had been paid by each of these times. `None` if the trial used tokens and has no log of requests.
    pub fn costs_by(&self, times: &[Time], record: &TrialRecord, pricing: &Pricing) -> Option<Vec<Cost>> {
        let mut costs = vec![Cost::default(); times.len()];
        let mut logged = Spend::default();
        for request in self.requests(record) {
            let charge = pricing.charge(&request);
            logged += charge.spend;
            for (time, cost) in times.iter().zip(&mut costs) {
                if request.at <= *time {
                    cost.add(charge);
                }
            }
        }
        (logged.usage.total() > 0 || record.total_spend().usage.total() == 0).then_some(costs)
    }

    /// For a runner that takes the trial up: a price may have been corrected, and a crash may have lost the last second.
    pub fn recount(&self, record: &mut TrialRecord, pricing: &Pricing) {
        if record.regrade.is_none() {
            record.spend = self.cost(record, pricing).spend.since(record.earlier_spend());
        }
    }

    /// Of the first request alone, which is quick to read while the trial runs.
    pub fn first_cost_basis(&self, pricing: &Pricing) -> CostBasis {
        let first = ModelRequest::read_all(&self.requests_path()).next();
        let sources = first.and_then(|request| pricing.charge(&request).source).into_iter().collect();
        CostBasis { sources, ..CostBasis::default() }
    }

    /// Gives another job's regrade the requests of the work that it grades.
    pub fn copy_requests(&self, record: &TrialRecord, until: Time, to: &Self) -> Result<()> {
        for request in self.requests(record).filter(|request| request.at <= until) {
            request.append_to(&to.requests_path())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Rates;
    use crate::record::{AsideReason, Exception, ExceptionType};

    #[test]
    fn a_runner_counts_each_request_once_at_the_present_price_whichever_file_lost_it() {
        let mut pricing = Pricing::default();
        pricing.of_job = Some(Rates { input: 2e6, ..Rates::default() }.into());
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..100 {
            let folder = tempfile::tempdir().unwrap();
            let dir = TrialDir(folder.path().to_owned());
            let mut record = TrialRecord::default();
            let mut tokens = 0;
            // A crash loses the record's last second, and a full disk some lines.
            let has_crashed = random.bool();
            for left in (0..random.u64(1..12)).rev() {
                let usage = Usage { input_tokens: random.u64(1..1000), ..Usage::default() };
                tokens += usage.total();
                if has_crashed || random.bool() {
                    let request = ModelRequest { metering: usage.into(), ..ModelRequest::default() };
                    request.append_to(&dir.requests_path()).unwrap();
                }
                if !has_crashed || left > 0 {
                    record.spend += Spend { usage, cost_usd: Some(usage.total() as f64), ..Spend::default() };
                }
                if random.u8(..4) == 0 {
                    let old = std::mem::take(&mut record);
                    record.follow(&old, Exception::new(ExceptionType::Api, ""), AsideReason::Retry);
                }
            }
            dir.recount(&mut record, &pricing);
            let spend = record.total_spend();
            assert_eq!((spend.usage.total(), spend.cost_usd), (tokens, Some(2.0 * tokens as f64)));
        }
    }
}
