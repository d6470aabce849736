//! A trial's calls of its model, one line each.

use serde_json::{Value, json};

use super::lines::Lines;
use super::{export, format};
use crate::config::Pricing;
use crate::record::{Call, TrialDir, TrialRecord};

pub struct CallList(Vec<Value>);

impl CallList {
    pub fn read(dir: &TrialDir, record: &TrialRecord, pricing: &Pricing) -> Self {
        let describe = |call: Call| {
            let spend = call.billed().map(|request| pricing.charge(request).spend).unwrap_or_default();
            let end = call.end.as_ref();
            json!({
                "call": call.number,
                "wake": call.start.wake,
                "put_aside": call.wake_in(record).is_none(),
                "path": call.start.path,
                "started_at": call.start.at,
                "first_byte_at": end.and_then(|end| end.first_byte_at),
                "duration_sec": call.seconds(),
                "status": end.and_then(|end| end.status),
                "failure": call.failure(),
                "request_bytes": call.request.len(),
                "answer_bytes": call.answer.len(),
                "model": call.billed().map(|request| &request.metering.model),
                "usage": spend.usage,
                "cost_usd": spend.cost_usd,
                "unmetered": spend.unmetered.requests > 0,
            })
        };
        Self(dir.calls().map(describe).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn json(&self, trial: &str) -> String {
        export::pretty(&json!({"format": export::FORMAT, "trial": trial, "calls": self.0}))
    }

    pub fn text(&self) -> String {
        let row = |call: &Value| {
            let tokens = |kind: &str| format::tokens(call["usage"][kind].as_u64().unwrap_or_default());
            let aside = if call["put_aside"] == true { " (put aside)" } else { "" };
            [
                call["call"].to_string(),
                format!("{}{aside}", call["wake"].as_str().unwrap_or_default()),
                format::duration(call["duration_sec"].as_f64()),
                format::bytes(call["request_bytes"].as_u64().unwrap_or_default()),
                tokens("input_tokens"),
                tokens("cached_tokens"),
                tokens("output_tokens"),
                format::small_cost(call["cost_usd"].as_f64()),
                format::or_none(call["failure"].as_str().map(|failure| format::shortened(failure, 80))),
            ]
        };
        let mut lines = Lines::default();
        let header = ["Call", "Wake", "Time", "Request", "Input", "Cached", "Output", "Cost", "Failure"];
        lines.table(header, &[1, 8], &Vec::from_iter(self.0.iter().map(row)));
        lines.finish()
    }
}
