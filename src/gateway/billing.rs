//! Books a request: by what the provider reported, or else by an estimate from its size.

use std::path::PathBuf;

use crate::config::{Pricing, host_of};
use crate::record::{Metering, ModelRequest, Spend, TrialDir};

/// About right for English and code.
const BYTES_PER_TOKEN: usize = 4;
/// About what an image costs, however large its file is.
const MAX_TOKENS_OF_DATA: usize = 1600;

#[derive(Clone, Default)]
pub struct Billing {
    pricing: Pricing,
    host: String,
    /// Gets a line for each request.
    log: Option<PathBuf>,
}

/// What is known of a request that has not been charged.
#[derive(Clone, Debug, Default)]
pub(super) struct Unbilled {
    input_bytes: usize,
    pub output_bytes: usize,
    /// What the provider has said before the final counts.
    pub so_far: Metering,
    /// From the answer's headers.
    pub reported_cost_usd: Option<f64>,
}

impl Unbilled {
    /// Base64 is no text, so a long run of it counts as one image.
    pub fn new(body: &[u8]) -> Self {
        let runs = body.split_inclusive(|byte| !byte.is_ascii_alphanumeric() && !b"+/=-_\\".contains(byte));
        let input_bytes = runs.map(|run| run.len().min(MAX_TOKENS_OF_DATA * BYTES_PER_TOKEN)).sum();
        Self { input_bytes, ..Self::default() }
    }

    /// Without the provider's count no input is taken to be cached, so that a cap errs on the safe side.
    fn estimate(&self) -> Metering {
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        // A cost so far is not the whole.
        let mut metering = Metering { reported_cost_usd: None, ..self.so_far.clone() };
        if metering.usage.input_tokens == 0 {
            metering.usage.input_tokens = tokens(self.input_bytes);
        }
        metering.usage.output_tokens = metering.usage.output_tokens.max(tokens(self.output_bytes));
        metering
    }
}

impl Billing {
    /// `address` is the provider's.
    pub fn new(pricing: Pricing, address: &str, trial: &TrialDir) -> Self {
        Self { pricing, host: host_of(address), log: Some(trial.requests_path()) }
    }

    /// At these dollars for each token.
    #[cfg(test)]
    pub(super) fn at(input: f64, cached_input: f64, output: f64) -> Self {
        let [input, cached_input, output] = [input, cached_input, output].map(|usd| usd * 1e6);
        let mut billing = Self::default();
        billing.pricing.of_job =
            Some(crate::config::Rates { input, cached_input, output, ..Default::default() }.into());
        billing
    }

    /// What the request would be charged if it were cut off now.
    pub(super) fn estimate(&self, unbilled: &Unbilled) -> Spend {
        self.pricing.charge(&self.request(unbilled, None)).spend
    }

    pub(super) fn book(&self, request: &ModelRequest) -> Spend {
        if let Some(log) = &self.log
            && let Err(error) = request.append_to(log)
        {
            // The trial's record keeps the totals, and its next save reports a full disk.
            tracing::debug!(%error, "a request was not written down");
        }
        self.pricing.charge(request).spend
    }

    pub(super) fn request(&self, unbilled: &Unbilled, reported: Option<Metering>) -> ModelRequest {
        let unmetered = reported.is_none();
        let mut metering = reported.unwrap_or_else(|| unbilled.estimate());
        metering.reported_cost_usd = metering.reported_cost_usd.or(unbilled.reported_cost_usd);
        ModelRequest { at: chrono::Utc::now(), host: self.host.clone(), metering, unmetered }
    }
}
