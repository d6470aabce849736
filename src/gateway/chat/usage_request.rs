//! Has a stream say what it used.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use crate::gateway::json::{Object, items};
use crate::gateway::wire::UsageRequest;

/// The other fields keep their bytes: the order of a schema's keys reaches the model.
pub fn of(body: &[u8], request: &Object) -> Option<UsageRequest> {
    let mut options: Map<String, Value> = request.get("stream_options").unwrap_or_default();
    if options.insert("include_usage".to_owned(), true.into()) == Some(true.into()) {
        return None;
    }
    let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(body).ok()?;
    fields.insert("stream_options".to_owned(), to_raw_value(&options).expect("it was JSON"));
    let is_added = |event: &Value| event["usage"].is_object() && items(&event["choices"]).is_empty();
    Some(UsageRequest { body: serde_json::to_vec(&fields).expect("it was JSON"), is_added })
}
