//! The one place where tokens become dollars: the provider's own figure, else the job's price, else the built-in one.

use super::price::Price;
use super::{Arm, Experiment, Host, price_table};
use crate::record::{ModelRequest, Spend, Unmetered};

/// Of one arm.
#[derive(Clone, Debug, Default)]
pub struct Pricing {
    model_name: String,
    pub of_job: Option<Price>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PriceSource {
    Provider,
    Job,
    /// With the row's name.
    Table(&'static str),
    /// The dollars are taken from the trial's result, which does not say how they came about.
    Result,
}

/// What some tokens come to. It has no source where no price is known.
#[derive(Clone, Copy)]
pub struct Charge {
    pub spend: Spend,
    pub source: Option<PriceSource>,
}

impl Pricing {
    pub fn new(experiment: &Experiment, arm: &Arm) -> Self {
        let of_job = Self::names(arm).find_map(|name| experiment.prices.get(name)).cloned();
        Self { model_name: without_note(arm.model_name.as_deref().unwrap_or_default()).to_owned(), of_job }
    }

    /// The keys under which a job file may give the arm's price.
    pub fn names(arm: &Arm) -> impl Iterator<Item = &str> {
        arm.model_names().flat_map(|name| [name, without_note(name)])
    }

    /// `answered` is the model as the provider names it.
    pub fn price(&self, host: &str, answered: Option<&str>) -> Option<(&Price, PriceSource)> {
        match &self.of_job {
            Some(price) => Some((price, PriceSource::Job)),
            None => self.built_in(host, answered),
        }
    }

    pub fn built_in(&self, host: &str, answered: Option<&str>) -> Option<(&'static Price, PriceSource)> {
        price_table::find(&self.model_name, host, answered).map(|row| (row.price(), PriceSource::Table(row.name)))
    }

    /// Where the dollars will come from, as far as that is known before the first answer.
    pub fn likely_source(&self, host: &str) -> Option<PriceSource> {
        if price_table::reports_costs(&self.model_name, host) {
            return Some(PriceSource::Provider);
        }
        self.price(host, None).map(|(_, source)| source)
    }

    pub fn charge(&self, request: &ModelRequest) -> Charge {
        if let Some(usd) = request.metering.reported_cost_usd {
            return Charge::new(request, Some((usd, PriceSource::Provider)));
        }
        let price = self.price(&request.host, request.metering.model.as_deref());
        Charge::new(request, price.map(|(price, source)| (price.of(request), source)))
    }

    /// For the tokens of many requests together, of which nobody can say which tier they were in.
    pub fn charge_total(&self, total: &ModelRequest) -> Charge {
        let price = self.price(&total.host, total.metering.model.as_deref());
        Charge::new(total, price.map(|(price, source)| (price.flat().of(total), source)))
    }
}

impl Charge {
    fn new(request: &ModelRequest, cost: Option<(f64, PriceSource)>) -> Self {
        let usage = request.metering.usage;
        let (usd, source) = cost.unzip();
        let spend = if request.unmetered {
            let unmetered = Unmetered { requests: 1, estimated_tokens: usage.total(), estimated_cost_usd: usd };
            Spend { unmetered, ..Spend::default() }
        } else {
            Spend { usage, cost_usd: usd, ..Spend::default() }
        };
        Self { spend, source }
    }
}

impl PriceSource {
    /// To follow "from".
    pub fn words(self) -> String {
        match self {
            Self::Provider => "the provider's own figures".to_owned(),
            Self::Job => "the job's prices".to_owned(),
            Self::Table(row) => format!("the price of {row} in {}", price_table::source()),
            Self::Result => "the trials' results".to_owned(),
        }
    }

    /// For programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Job => "job",
            Self::Table(_) => "table",
            Self::Result => "result",
        }
    }
}

impl Arm {
    /// Empty while it has no address.
    pub fn provider_host(&self, host: &Host) -> String {
        self.address(host).map(|address| host_of(&address.base_url)).unwrap_or_default()
    }
}

/// A note such as `[1m]` is for the client.
fn without_note(name: &str) -> &str {
    name.split_once('[').map_or(name, |(model, _)| model)
}

/// Empty if the address is no URL.
pub fn host_of(address: &str) -> String {
    reqwest::Url::parse(address).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
}
